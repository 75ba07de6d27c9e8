/*
 * The helper in a Kubernetes pod, where it has no privilege. The pod has two containers, which share a network and
 * some directories, and no processes:
 *
 *   helper     `hold` is PID 1. The supervisor's one exec stream runs `serve`, a guest, through which it runs the rest.
 *   workload   `init` is PID 1. It becomes the sandbox's guest once `join` has handed it a channel.
 */
#ifndef COFFERDAM_POD_H
#define COFFERDAM_POD_H

#include "helper.h"

#include <stdbool.h>

int pod_main(int argc, char **argv);

/* life.c */
int pod_install(const char *directory, int files);
int pod_hold(int seconds);
int pod_serve(void);
int pod_init(int seconds, int argc, char **argv);
int pod_join(void);

/* limits.c */
void watch_limits(int peer, char **directories, uint64_t disk_limit);
void check_memory(void);
int pod_expire(uint64_t milliseconds);

/* dial.c. The socket does not block, and is writable once the attempt is over. Returns -1 if that failed at once. */
int start_dial(const char *address, int port);
int pod_probe(const char *address, int gateway, int canary);

/* relay.c */
int pod_relay(const char *address, int port);

/* transfer.c */
int pod_receive(const char *root);
int pod_send(const char *root, uint64_t budget);
int pod_watch(char **roots);

#endif
