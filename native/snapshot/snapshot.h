/* Pausing and saving a sandbox. */
#ifndef COFFERDAM_SNAPSHOT_H
#define COFFERDAM_SNAPSHOT_H

#include "helper.h"

#include <stdbool.h>
#include <sys/types.h>

/* pause.c: every process that /proc shows, but the first. `stop_processes` gives whether it had to stop any. */
bool stop_processes(void);
/* Stops them, and waits for at most so long until no thread of theirs runs. */
enum { LONGEST_HALT_MS = 2000 };
void halt_processes(unsigned milliseconds);
void continue_processes(void);

/* launch/usage.c: process ids in ascending order, ended by 0; and a thread's status in /proc. */
pid_t *list_processes(void);
const char *status_of(pid_t thread);

/* launch/supervisor.c: carries out what the supervisor has said, and returns false if the sandbox is to end. */
bool obey_supervisor(pid_t engine);
bool is_paused(void);

/* runsc.c, in the engine's place. It answers the keeper with one of these; src/isolation/checkpoint.ts has the same. */
enum saving { SAVED, NO_ROOM, NOT_SAVED };
int runsc_main(int argc, char **argv);

/* obstacles.c: why gVisor could not save the processes as they are, or else their connections, each in hexadecimal. */
char *find_obstacle(void);

/* servers.c, for older gVisor releases: gives an obstacle, or NULL. They go on with `continue_processes`. */
char *park_servers(void);
void forget_servers(void);

/* connections.c: a connection is its outside address, its outside port and its inside port. Gives whether it was gone. */
bool reset_connection(uint64_t connection);
/* In the guest: listens on these ports, of two bytes each in the network's order, in place of those before. */
void listen_on(const char *ports, size_t size);

/* archive.c: `names` are in `directory`. With `bare`, only names and contents are written, for a checksum. */
int pack_main(const char *directory, char **names, bool bare);
int unpack_main(const char *directory);

#endif
