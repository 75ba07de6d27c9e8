/* gVisor enforces the limit on processes, but tells the host nothing of it. So the guest counts, for the log alone. */
#include "guest.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

unsigned long census_limit;

static unsigned long count_tasks(void) {
  unsigned long tasks = 0;
  DIR *processes = opendir("/proc");
  for (struct dirent *entry; processes && (entry = readdir(processes));) {
    char path[32];
    struct stat status;
    snprintf(path, sizeof path, "%d/task", atoi(entry->d_name));
    /* The directory has a link for each thread, beside the usual two. */
    if (fstatat(dirfd(processes), path, &status, 0) == 0) tasks += status.st_nlink - 2;
  }
  if (processes) closedir(processes);
  return tasks;
}

bool is_full(unsigned long limit) {
  static uint64_t due;
  uint64_t began = now_ms();
  if (!due) due = began + CENSUS_PERIOD_MS;
  if (began < due) return false;
  bool full = count_tasks() >= limit;
  due = began + CENSUS_PERIOD_MS + 20 * (now_ms() - began);
  return full;
}
