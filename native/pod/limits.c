/* The limits that Kubernetes holds only loosely. The kubelet measures about once a minute, and misses deleted files. */
#include "launch/launch.h"
#include "pod.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD_MS = 250 };

static struct {
  int peer;
  char **directories;
  uint64_t disk_limit;
} watched;

/* src/isolation/kubernetes/session.ts has the same bytes. */
static void end_for(const char *limit) { _exit(write(watched.peer, limit, 1) != 1); }

/* On cgroup v1, and on v2 if the kubelet is told to, the kernel kills one process and the container goes on. */
void check_memory(void) {
  static const char *const COUNTERS[] = {"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"}, KEY[] = "\noom_kill ";
  for (size_t n = 0; n < sizeof COUNTERS / sizeof *COUNTERS; n++) {
    char text[512] = {0};
    int fd = open(COUNTERS[n], O_RDONLY | O_CLOEXEC);
    if (fd < 0) continue;
    const char *line = read(fd, text, sizeof text - 1) > 0 ? strstr(text, KEY) : NULL;
    close(fd);
    if (line && line[strlen(KEY)] != '0') end_for("m");
  }
}

static void *measure(void *unused) {
  for (;; usleep(PERIOD_MS * 1000)) {
    check_memory();
    if (over_disk(*watched.directories, watched.directories, watched.disk_limit, false)) end_for("d");
  }
  return unused;
}

/* On a thread of the workload's PID 1, which alone sees its open files, and whose exit ends it. */
void watch_limits(int peer, char **directories, uint64_t disk_limit) {
  watched = (typeof(watched)){peer, directories, disk_limit};
  if ((errno = pthread_create(&(pthread_t){0}, NULL, measure, NULL))) die("start a thread");
}

/* Holds the timeout while the supervisor is stopped. Of the helper's programs, only `join` heeds the signal. */
int pod_expire(uint64_t milliseconds) {
  struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  while (nanosleep(&left, &left)) continue;
  return MUST(kill(-1, SIGURG), "end the workload");
}
