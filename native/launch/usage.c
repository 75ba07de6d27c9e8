/* Measures the sandbox from outside it. The keeper's /proc shows every process of the sandbox and no other. */
#include "launch.h"
#include "snapshot/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A tree too deep to measure counts as over any limit. An empty file still costs the host an inode. */
enum { DEEPEST = 900, INODE_COST = 256 };
#define UNMEASURABLE (UINT64_MAX / 4)

static int is_process(const struct dirent *entry) { return atoi(entry->d_name) > 1; }

pid_t *list_processes(void) {
  struct dirent **entries;
  int count = MUST(scandir("/proc", &entries, is_process, NULL), "list processes");
  pid_t *pids = allocate((count + 1) * sizeof *pids);
  for (int index = 0; index < count; index++) {
    pids[index] = atoi(entries[index]->d_name);
    free(entries[index]);
  }
  free(entries);
  return pids;
}

static int open_entry(pid_t pid, const char *name) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
  return open(path, O_RDONLY | O_CLOEXEC);
}

/* Empty when the process has gone. Valid until the next call. */
static const char *read_entry(pid_t pid, const char *name) {
  static char text[4096];
  int fd = open_entry(pid, name);
  ssize_t size = read(fd, text, sizeof text - 1);
  close(fd);
  text[size > 0 ? size : 0] = 0;
  return text;
}

struct process {
  char state;
  unsigned long long own[2], reaped[2], threads;
};

static struct process read_process(pid_t pid) {
  struct process process = {0};
  /* The name before the last parenthesis is the workload's to choose. */
  const char *fields = strrchr(read_entry(pid, "stat"), ')');
  if (fields)
    sscanf(fields, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu %llu %llu %llu %*s %*s %llu",
           &process.state, process.own, process.own + 1, process.reaped, process.reaped + 1, &process.threads);
  return process;
}

const char *status_of(pid_t thread) {
  char name[32];
  snprintf(name, sizeof name, "task/%d/status", thread);
  return read_entry(thread, name);
}

struct usage measure_processes(void) {
  struct usage usage = {0};
  pid_t *pids = list_processes();
  for (pid_t *pid = pids; *pid; pid++) {
    struct process process = read_process(*pid);
    usage.tasks += process.threads;
    usage.cpu_ms += (process.own[0] + process.own[1] + process.reaped[0] + process.reaped[1]) * 1000 / sysconf(_SC_CLK_TCK);
  }
  free(pids);
  return usage;
}

static int by_identity(const void *left, const void *right) { return memcmp(left, right, 2 * sizeof(uint64_t)); }

/* The size of files that are open but have no name, on disk or in memory. No walk would find them. */
static uint64_t measure_nameless(const pid_t *pids, bool in_memory) {
  uint64_t (*files)[3] = NULL, total = 0;
  size_t count = 0;
  for (const pid_t *pid = pids; *pid; pid++) {
    DIR *descriptors = fdopendir(open_entry(*pid, "fd"));
    for (struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
      struct stat status;
      struct statfs system;
      if (fstatat(dirfd(descriptors), entry->d_name, &status, 0) < 0 || !S_ISREG(status.st_mode) || status.st_nlink) continue;
      int file = openat(dirfd(descriptors), entry->d_name, O_PATH | O_CLOEXEC);
      bool is_memory = fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC;
      close(file);
      if (is_memory != in_memory) continue;
      if (count % 256 == 0) files = reallocate(files, (count + 256) * sizeof *files);
      memcpy(files[count++], (uint64_t[]){status.st_dev, status.st_ino, status.st_blocks * 512}, sizeof *files);
    }
    if (descriptors) closedir(descriptors);
  }
  if (count) qsort(files, count, sizeof *files, by_identity);
  for (size_t index = 0; index < count; index++)
    if (index == 0 || by_identity(files[index - 1], files[index])) total += files[index][2];
  free(files);
  return total;
}

static uint64_t kilobytes(const char *text, const char *label) {
  const char *line = strstr(text, label);
  return line ? strtoull(line + strlen(label), NULL, 10) * 1024 : 0;
}

/* A process whose first thread has exited shows its memory only under the threads that are left. */
static const char *read_memory(pid_t pid, const char *name, const char *label) {
  const char *text = read_entry(pid, name);
  if (strstr(text, label)) return text;
  DIR *threads = fdopendir(open_entry(pid, "task"));
  for (struct dirent *entry; threads && !strstr(text, label) && (entry = readdir(threads));)
    if (is_process(entry)) text = read_entry(atoi(entry->d_name), name);
  if (threads) closedir(threads);
  return text;
}

/* The quick measure counts a page once for each process that shares it; the exact one walks page tables. */
uint64_t measure_memory(bool exact) {
  const char *private_label = exact ? "\nPss_Anon:" : "\nRssAnon:";
  uint64_t private = 0, mapped = 0;
  pid_t *pids = list_processes();
  for (pid_t *pid = pids; *pid; pid++) {
    const char *text = read_memory(*pid, exact ? "smaps_rollup" : "status", private_label);
    private += kilobytes(text, private_label) + kilobytes(text, exact ? "\nSwapPss:" : "\nVmSwap:");
    mapped += kilobytes(text, exact ? "\nPss_Shmem:" : "\nRssShmem:");
  }
  uint64_t stored = measure_nameless(pids, true);
  free(pids);
  struct statfs shared;
  if (statfs("/rootfs/dev/shm", &shared) == 0) stored += (shared.f_blocks - shared.f_bfree) * shared.f_bsize;
  struct shm_info segments;
  if (shmctl(0, SHM_INFO, (struct shmid_ds *)&segments) >= 0) stored += segments.shm_rss * sysconf(_SC_PAGESIZE);
  /* Shared memory that is both mapped and stored is the same pages. */
  return private + (mapped > stored ? mapped : stored);
}

static uint64_t measure_directory(int parent, const char *name, int depth) {
  if (depth > DEEPEST) return UNMEASURABLE;
  DIR *directory = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!directory) return 0;
  uint64_t total = 0;
  for (struct dirent *entry; total < UNMEASURABLE && (entry = readdir(directory));) {
    struct stat status;
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    if (fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) continue;
    uint64_t size = status.st_blocks * 512;
    if (S_ISDIR(status.st_mode)) total += size + measure_directory(dirfd(directory), entry->d_name, depth + 1);
    else total += INODE_COST + size / (status.st_nlink ? status.st_nlink : 1);
  }
  closedir(directory);
  return total;
}

uint64_t measure_disk(char *const *roots) {
  pid_t *pids = list_processes();
  uint64_t total = measure_nameless(pids, false);
  for (; *roots && total < UNMEASURABLE; roots++) total += measure_directory(AT_FDCWD, *roots, 0);
  free(pids);
  return total;
}

void pause_processes(unsigned milliseconds) {
  uint64_t end = now_ms() + milliseconds;
  halt_processes(milliseconds);
  uint64_t now = now_ms();
  if (now < end) usleep((end - now) * 1000);
  continue_processes();
}
