/* Has each process that may be waiting for TCP with epoll take its sockets out. native/preload/epoll.c says why. */
#include "snapshot.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_PARKED = 4096, ASKINGS = 10, STOP_WAIT_MS = 300 };

static pid_t parked[MOST_PARKED];
static size_t parked_count;

static bool is_listed(const char *path, unsigned long inode) {
  FILE *table = fopen(path, "re");
  unsigned long listed = 0;
  for (char line[512]; table && listed != inode && fgets(line, sizeof line, table);)
    sscanf(line, "%*d: %*s %*s %*s %*s %*s %*s %*s %*s %lu", &listed);
  if (table) fclose(table);
  return listed == inode;
}

static bool may_wait_for_tcp(pid_t pid) {
  char *path = format("/proc/%d/fd", pid);
  DIR *descriptors = opendir(path);
  bool has_set = false, has_tcp = false;
  for (struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
    char target[64] = {0};
    unsigned long inode;
    if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) < 0) continue;
    has_set |= !strcmp(target, "anon_inode:[eventpoll]");
    if (!has_tcp && sscanf(target, "socket:[%lu]", &inode) == 1)
      has_tcp = is_listed("/proc/net/tcp", inode) || is_listed("/proc/net/tcp6", inode);
  }
  if (descriptors) closedir(descriptors);
  free(path);
  return has_set && has_tcp;
}

/* It is let run until it stops itself, which is its answer. */
static bool park(pid_t pid) {
  for (int asking = 0; asking < ASKINGS; asking++) {
    if (kill(pid, SIGURG) < 0 || (!asking && kill(pid, SIGCONT) < 0)) return true;
    for (uint64_t end = now_ms() + STOP_WAIT_MS; now_ms() < end;) {
      usleep(2000);
      const char *status = status_of(pid);
      if (!*status || strstr(status, "\nState:\tT") || strstr(status, "\nState:\tZ")) return true;
    }
  }
  return false;
}

static bool is_parked(pid_t pid) {
  for (size_t index = 0; index < parked_count; index++)
    if (parked[index] == pid) return true;
  return false;
}

char *park_servers(void) {
  /* A process that is let run may start another, so this goes on until it finds nothing to do. */
  for (size_t before = SIZE_MAX; before != parked_count;) {
    before = parked_count;
    pid_t *pids = list_processes(), stubborn = 0;
    for (pid_t *pid = pids; *pid && !stubborn; pid++) {
      if (is_parked(*pid) || !may_wait_for_tcp(*pid)) continue;
      if (parked_count < MOST_PARKED && park(*pid)) parked[parked_count++] = *pid;
      else stubborn = *pid;
    }
    free(pids);
    halt_processes(LONGEST_HALT_MS);
    if (stubborn) return format("process %d waits for TCP with epoll, which needs a runsc of November 2023 or later", stubborn);
  }
  return NULL;
}

void forget_servers(void) { parked_count = 0; }
