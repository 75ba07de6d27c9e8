/*
 * The host side of a sandbox. Three processes, each the parent of the next:
 *   launcher  in the caller's namespaces; maps ids and, as root, builds the tree; then only waits
 *   keeper    PID 1 of the outer namespaces, in the gateway's network; watches limits and refused packets, and records
 *   engine    the container's init, or runsc; in the workload's network and cgroup
 */
#ifndef COFFERDAM_LAUNCH_H
#define COFFERDAM_LAUNCH_H

#include "helper.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { SUPERVISOR_FD = 3, PLAN_FD = 4, RECORDS_FD = 5 };

/* The workload's uid and gid inside. src/isolation/ids.ts has the same number. */
enum { WORKLOAD_ID = 1000 };

/* Made-up addresses come from 198.18.0.0/15, and its first one is the resolver. */
#define NAMES_NETWORK 0xc6120000u
#define NAMES_MASK 0xfffe0000u
#define RESOLVER_ADDRESS 0xc6120001u

/*
 * plan.c: the supervisor's instructions, as steps whose first word is a verb. They come in two parts, so that the
 * namespaces and the network are built while the supervisor still plans the tree. Reading a part moves the earlier steps.
 */
void plan_read(int fd);
/* Writes the last part that was read. */
void plan_pass_on(int fd);
/* The next step with this verb after `previous` (NULL for the first). A NULL verb matches every step. */
struct words *plan_next(const char *verb, struct words *previous);
/* A step's only argument as a number, or 0 when the plan has no such step. */
uint64_t plan_number(const char *verb);
#define EACH_STEP(step, verb) for (struct words *step = NULL; (step = plan_next(verb, step));)

/* supervisor.c: one JSON line on Node's IPC channel, with a socket of the given Node type if `fd` is not -1. */
void tell(const char *json, ...) __attribute__((format(printf, 1, 2)));
/* Whether a short message would go out at once. The watchdog must never wait for a supervisor that is not reading. */
bool supervisor_keeps_up(void);
int send_descriptor(int socket, int fd, const char *text, size_t size);
void hand_over(int fd, const char *node_type, const char *name);

/* ids.c */
void map_ids(pid_t keeper);
void become(uid_t uid, gid_t gid, bool drop_groups);
int idmap_namespace(uid_t uid, gid_t gid);
void set_capabilities(uint64_t effective, uint64_t permitted);
/* Gives up, for good, every capability but those in `kept`. */
void keep_capabilities(uint64_t kept);
/* Makes the caller root of a user namespace of its own, which holds the caller's id alone. */
void become_mapped_root(void);
/* as-root ROLE ARG...: runs the helper again in that role, as a mapped root. */
int as_root_main(char **argv);

/* mounts.c: makes an empty working directory in memory, builds the plan's tree there, and makes that the root. */
void open_stage(void);
void build_tree(void);
void enter_tree(void);

/* network.c: returns the workload's network namespace. */
int build_network(void);

/* refusals.c */
int watch_packets(void);
void report_packets(int fd, bool last);

/* seccomp.c */
void restrict_syscalls(void);
void skip_barrier_registration(void);
void pretend_ids(void);
int intercept_renames(void);

/* rename.c: a process of its own, or the recorder, since there can be only one listener. */
struct seccomp_notif;
void prepare_renames(void);
/* Gives 0 or an errno, or -1 for a rename that is left to the kernel. */
int serve_rename(const struct seccomp_notif *call, bool privileged_caller);
_Noreturn void serve_renames(int listener, bool privileged_caller);

/* engine.c */
void open_cgroups(void);
pid_t start_engine(int network);

/* usage.c: what the sandbox's processes hold, as /proc shows it. */
struct usage {
  uint64_t tasks, cpu_ms;
};
struct usage measure_processes(void);
uint64_t measure_memory(bool exact);
uint64_t measure_disk(char *const *roots);
void pause_processes(unsigned milliseconds);

/* watchdog.c */
enum { WATCHDOG_PERIOD_MS = 50 };
void watchdog_open(void);
/* Counted from now, where 0 is no limit. */
void watchdog_limit_time(uint64_t milliseconds);
/* Whether the directories, which are on the file system of `volume`, hold `limit` bytes. A pod asks this too. */
bool over_disk(const char *volume, char *const *roots, uint64_t limit, bool last);
/* What the sandbox had written at the last walk. */
uint64_t watchdog_disk(void);
/* Sees to the limits that slow or refuse a workload. `last` is set once it has ended. */
void watchdog_check(bool last);
/* The name of a limit that ends the sandbox, or NULL. */
const char *watchdog_verdict(bool last);

#endif
