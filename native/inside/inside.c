#include "inside.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MOST_HELD = 16 << 20 };

static int copy(int from, int to) {
  static char buffer[1 << 16];
  for (ssize_t size; (size = read(from, buffer, sizeof buffer)) != 0;)
    if (size < 0 || write_all(to, buffer, size) < 0) return -1;
  return 0;
}

/* The first refusal is the cause. What follows from it would only say that something is missing. */
static int make_parents(char *path) {
  struct stat status;
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    bool is_there = stat(path, &status) == 0 || mkdir(path, 0777) == 0 || errno == EEXIST;
    *slash = '/';
    if (!is_there) return -1;
  }
  return 0;
}

/* A pipe or a device might never answer, or never end. */
static int open_regular(const char *path, int flags) {
  struct stat status;
  int fd = open(path, flags | O_NONBLOCK | O_NOCTTY, 0666);
  if (fd < 0 || fstat(fd, &status) < 0) return -1;
  if (S_ISREG(status.st_mode)) return fd;
  errno = S_ISDIR(status.st_mode) ? EISDIR : ENXIO;
  return -1;
}

static int read_file(const char *path) {
  int fd = open_regular(path, O_RDONLY);
  return fd < 0 ? -1 : copy(fd, STDOUT_FILENO);
}

/* `pairs` are names and values in turn. They replace what the file had. */
static int set_metadata(int fd, char **pairs) {
  static char names[XATTR_LIST_MAX];
  ssize_t size = flistxattr(fd, names, sizeof names);
  for (char *name = names; size > 0 && name < names + size; name += strlen(name) + 1)
    if (!strncmp(name, METADATA_PREFIX, strlen(METADATA_PREFIX))) fremovexattr(fd, name);
  for (; pairs[0] && pairs[1]; pairs += 2)
    if (fsetxattr(fd, format(METADATA_PREFIX "%s", pairs[0]), pairs[1], strlen(pairs[1]), 0) < 0) return -1;
  return 0;
}

/* The old content goes only once the metadata has been accepted, and the new has arrived or is too large to hold. */
static int write_content(char *path, char **pairs) {
  if (make_parents(path) < 0) return -1;
  bool is_new = access(path, F_OK) < 0;
  int fd = open_regular(path, O_WRONLY | O_CREAT);
  if (fd < 0) return -1;
  char *held = is_new ? NULL : reallocate(NULL, MOST_HELD);
  size_t size = 0;
  for (ssize_t got = 1; held && got && size < MOST_HELD; size += got)
    if ((got = read(STDIN_FILENO, held + size, MOST_HELD - size)) < 0) return -1;
  if (set_metadata(fd, pairs) < 0) {
    int cause = errno;
    if (is_new) unlink(path);
    return errno = cause, -1;
  }
  if (held && (ftruncate(fd, 0) < 0 || write_all(fd, held, size) < 0)) return -1;
  if (copy(STDIN_FILENO, fd) < 0 || close(fd) < 0) return -1;
  return print_entry("", path);
}

/* Only `path` itself may be a link. */
static int list(const char *path, unsigned long depth) {
  struct dirent **entries;
  struct stat status;
  int count = scandir(path, &entries, NULL, alphasort);
  if (count < 0) return -1;
  for (int index = 0; index < count; free(entries[index++])) {
    const char *name = entries[index]->d_name;
    if (!strcmp(name, ".") || !strcmp(name, "..")) continue;
    char *child = join_path(path, name);
    print_entry("", child);
    bool descends = depth > 1 && lstat(child, &status) == 0 && S_ISDIR(status.st_mode);
    if (descends && list(child, depth - 1) < 0 && errno != ENOENT && errno != EACCES) return -1;
    free(child);
  }
  free(entries);
  return 0;
}

static int require_directory(const char *path) {
  struct stat status;
  if (stat(path, &status) < 0) return -1;
  return S_ISDIR(status.st_mode) ? 0 : (errno = ENOTDIR, -1);
}

static int make_directory(char *path) {
  if (require_directory(path) == 0) return errno = EEXIST, -1;
  if (errno == ENOTDIR || make_parents(path) < 0 || mkdir(path, 0777) < 0) return -1;
  return print_entry("", path);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
  (void)status, (void)kind, (void)position;
  return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

static int remove_tree(const char *path) {
  return nftw(path, remove_entry, 64, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT ? -1 : 0;
}

static int move(const char *from, char *to) {
  struct stat status;
  if (lstat(from, &status) < 0 || make_parents(to) < 0 || rename(from, to) < 0) return -1;
  return print_entry("", to);
}

static int operate(const char *operation, char *path, char **more) {
  if (!strcmp(operation, "read")) return read_file(path);
  if (!strcmp(operation, "write")) return write_content(path, more);
  if (!strcmp(operation, "stat")) return print_entry("", path);
  if (!strcmp(operation, "enter")) return chdir(path);
  if (!strcmp(operation, "mkdir")) return make_directory(path);
  if (!strcmp(operation, "remove")) return remove_tree(path);
  errno = EINVAL;
  if (!*more) return -1;
  if (!strcmp(operation, "rename")) return move(path, *more);
  if (!strcmp(operation, "list")) return list(path, strtoul(*more, NULL, 10));
  if (strcmp(operation, "watch") || require_directory(path) < 0) return -1;
  return watch_directory(path, strchr(*more, 'r'), strchr(*more, 'e'));
}

/* inside OPERATION PATH [WORD]... The path is absolute, and the exit code is the errno. */
int inside_main(int argc, char **argv) {
  if (argc < 3 || *argv[2] != '/') return EINVAL;
  int cause = operate(argv[1], argv[2], argv + 3) < 0 ? errno : 0;
  return fflush(stdout) && !cause ? errno : cause;
}
