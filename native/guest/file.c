/* File operations for the library. They run inside, as the workload, so a path can reach only what it can. */
#include "helper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int copy(int from, int to) {
  static char buffer[1 << 16];
  if (from < 0 || to < 0) return -1;
  for (ssize_t size; (size = read(from, buffer, sizeof buffer)) != 0;)
    if (size < 0 || write_all(to, buffer, size) < 0) return -1;
  return 0;
}

static void make_parents(char *path) {
  for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(path, 0777);
    *slash = '/';
  }
}

static int make_directory(char *path) {
  struct stat status;
  make_parents(path);
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? 0 : mkdir(path, 0777);
}

/* One record: mode, size and modification time in milliseconds, then the name and a NUL. */
static int describe(int directory, const char *name) {
  struct stat status;
  if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0) return -1;
  long long modified = status.st_mtim.tv_sec * 1000LL + status.st_mtim.tv_nsec / 1000000;
  return printf("%u %lld %lld %s%c", status.st_mode, (long long)status.st_size, modified, name, 0);
}

static int list(const char *path) {
  DIR *directory = opendir(path);
  if (!directory) return -1;
  for (struct dirent *entry; (entry = readdir(directory));)
    if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) describe(dirfd(directory), entry->d_name);
  return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
  (void)status, (void)kind, (void)position;
  return remove(path);
}

static int operate(const char *operation, char *path, char *other) {
  if (!strcmp(operation, "read")) return copy(open(path, O_RDONLY), STDOUT_FILENO);
  if (!strcmp(operation, "stat")) return describe(AT_FDCWD, path);
  if (!strcmp(operation, "list")) return list(path);
  if (!strcmp(operation, "mkdir")) return make_directory(path);
  if (!strcmp(operation, "remove")) return nftw(path, remove_entry, 64, FTW_DEPTH | FTW_PHYS);
  if (!strcmp(operation, "rename") && other) return rename(path, other);
  errno = EINVAL;
  if (strcmp(operation, "write")) return -1;
  make_parents(path);
  return copy(STDIN_FILENO, open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
}

/* file OPERATION PATH [PATH]. The exit code is the errno. */
int file_main(int argc, char **argv) {
  if (argc < 3) return EINVAL;
  return operate(argv[1], argv[2], argv[3]) < 0 || fflush(stdout) ? errno : 0;
}
