/* The limits that Kubernetes holds only loosely. The kubelet measures about once a minute, and misses deleted files. */
#include "launch/launch.h"
#include "pod.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD_MS = 250 };

static struct {
  int peer;
  char **directories;
  uint64_t limit;
} disk;

static void *measure(void *unused) {
  while (!over_disk(*disk.directories, disk.directories, disk.limit, false)) usleep(PERIOD_MS * 1000);
  /* src/isolation/kubernetes/session.ts has the same byte. */
  _exit(write(disk.peer, "d", 1) != 1);
  return unused;
}

/* On a thread of the workload's PID 1, which alone sees its open files, and whose exit ends it. */
void watch_disk(int peer, char **directories, uint64_t limit) {
  disk = (typeof(disk)){peer, directories, limit};
  if ((errno = pthread_create(&(pthread_t){0}, NULL, measure, NULL))) die("start a thread");
}

/* Holds the timeout while the supervisor is stopped. Of the helper's programs, only `join` heeds the signal. */
int pod_expire(uint64_t milliseconds) {
  struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  while (nanosleep(&left, &left)) continue;
  return MUST(kill(-1, SIGURG), "end the workload");
}
