/* Reads and removes an overlay's upper layer. The workload chose every name and mode in it, and may still be writing. */
#include "workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_DEPTH 128
#define MAX_PATH_BYTES 2048
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* In a user namespace that maps only ourselves, we may pass over the modes of our own files, and no one else's. */
void override_own_modes(void) {
  char *users = format("0 %d 1", geteuid()), *groups = format("0 %d 1", getegid());
  if (!geteuid() || unshare(CLONE_NEWUSER)) return;
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/uid_map", users);
  write_file("/proc/self/gid_map", groups);
}

static void attribute(int fd, const char *name, char *value, size_t size) {
  ssize_t length = fgetxattr(fd, name, value, size - 1);
  if (length < 0 && errno != ENODATA && errno != ENOTSUP) die("read %s", name);
  value[length < 0 ? 0 : length] = 0;
}

struct scan {
  const char *opaque, *redirect;
};

static void scan_directory(const struct scan *scan, int directory, int depth, size_t path_bytes) {
  static char text[PATH_MAX + 1];
  struct listing listing;
  if (list_directory(directory, &listing) && errno != ENOENT) die("list a directory");
  for (struct name *name; (name = next_name(&listing));) {
    struct stat status;
    size_t bytes = path_bytes + strlen(name->text) + 1;
    int fd = -1;
    char kind = 's';
    text[0] = 0;
    if (fstatat(directory, name->text, &status, AT_SYMLINK_NOFOLLOW)) {
      if (errno == ENOENT) continue;
      die("examine a file");
    }
    if (S_ISCHR(status.st_mode) && !status.st_rdev) {
      kind = 'w';
    } else if (depth >= MAX_DEPTH || bytes > MAX_PATH_BYTES) {
      kind = 's';
    } else if (S_ISREG(status.st_mode)) {
      kind = 'f';
    } else if (S_ISLNK(status.st_mode)) {
      ssize_t length = readlinkat(directory, name->text, text, PATH_MAX);
      if (length < 0) continue;
      text[length] = 0;
      kind = 'l';
    } else if (S_ISDIR(status.st_mode)) {
      fd = openat(directory, name->text, DIRECTORY_FLAGS);
      if (fd < 0 && (errno == ENOENT || errno == ENOTDIR)) continue;
      if (fd < 0) die("open a directory");
      attribute(fd, scan->opaque, text, sizeof text);
      kind = strcmp(text, "y") ? 'd' : 'o';
      attribute(fd, scan->redirect, text, sizeof text);
    }
    printf("%c %d %u %lld%c%s%c%s%c", kind, depth, status.st_mode, (long long)status.st_size, 0, name->text, 0, text, 0);
    if (fd < 0) continue;
    scan_directory(scan, fd, depth + 1, bytes);
    close(fd);
  }
  free(listing.data);
}

/*
 * Prints three fields for each entry, parents first: "KIND DEPTH MODE SIZE", the name, and a link's target or a
 * directory's redirect. KIND is f(ile), l(ink), d(irectory), o(paque directory), w(hiteout) or s(omething else).
 */
int scan_main(const char *upper, const char *namespace) {
  struct scan scan = {format("%s.overlay.opaque", namespace), format("%s.overlay.redirect", namespace)};
  override_own_modes();
  scan_directory(&scan, MUST(open(upper, DIRECTORY_FLAGS), "open %s", upper), 0, 0);
  if (fclose(stdout)) die("report the scan");
  return 0;
}

int read_main(const char *path) {
  struct stat status;
  override_own_modes();
  int fd = MUST(open_exactly(path, O_RDONLY | O_NONBLOCK), "open the file");
  if (fstat(fd, &status) || !S_ISREG(status.st_mode)) die("it is no longer a file");
  for (off_t left = status.st_size, count = 1; left > 0 && count > 0; left -= count)
    count = MUST(sendfile(STDOUT_FILENO, fd, NULL, left), "copy the file");
  return 0;
}

/* What lies too deep moves to the top for a later pass, so that no depth exhausts the stack or the descriptors. */
static bool empty_directory(int top, int directory, int depth) {
  struct listing listing;
  bool moved = false;
  MUST(lseek(directory, 0, SEEK_SET), "rewind a directory");
  if (list_directory(directory, &listing) && errno != ENOENT) die("list a directory");
  for (struct name *name; (name = next_name(&listing));) {
    if (!unlinkat(directory, name->text, 0) || errno == ENOENT) continue;
    if (errno != EISDIR) die("remove a file");
    if (depth == MAX_DEPTH) {
      char *place = format("deep-%llu", (unsigned long long)name->inode);
      MUST(renameat(directory, name->text, top, place), "move a directory");
      free(place);
      moved = true;
      continue;
    }
    int fd = openat(directory, name->text, DIRECTORY_FLAGS);
    if (fd < 0 && errno == ENOENT) continue;
    moved |= empty_directory(top, MUST(fd, "open a directory"), depth + 1);
    close(fd);
    if (unlinkat(directory, name->text, AT_REMOVEDIR) && errno != ENOENT) die("remove a directory");
  }
  free(listing.data);
  return moved;
}

int remove_main(const char *path) {
  override_own_modes();
  int top = open(path, DIRECTORY_FLAGS);
  if (top < 0 && errno == ENOENT) return 0;
  MUST(top, "open %s", path);
  while (empty_directory(top, top, 0)) continue;
  if (rmdir(path) && errno != ENOENT) die("remove %s", path);
  return 0;
}
