/*
 * An unprivileged overlay refuses to rename a directory of its lower layer (EXDEV), and most programs do not expect
 * that. So directory renames come here, and such a directory is first rebuilt in the upper layer. This is a service,
 * not a guard: it sees the caller's own root, and renames with the caller's own rights.
 */
#include "launch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { NOT_OURS = -1, DEEPEST = 256 };
static const uint64_t needed = 1 << CAP_SYS_PTRACE | 1 << CAP_SYS_CHROOT | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER;
static int proc;
static struct stat root_status;

struct place {
  int directory;
  char *name, path[PATH_MAX];
};

static int rebuild(int parent, const char *name, int depth);

static int is_entry(const struct dirent *entry) { return strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."); }

static int move_entries(int from, int to, int depth) {
  struct dirent **entries;
  int count = scandirat(from, ".", &entries, is_entry, NULL), error = 0;
  if (count < 0) return errno;
  for (int index = 0; index < count; index++) {
    const char *name = entries[index]->d_name;
    if (!error && renameat(from, name, to, name) < 0) {
      error = errno == EXDEV ? rebuild(from, name, depth + 1) : errno;
      if (!error && renameat(from, name, to, name) < 0) error = errno;
    }
    free(entries[index]);
  }
  free(entries);
  return error;
}

/* Replaces a directory by a new one with the same entries, mode and times. Returns 0 or an errno. */
static int rebuild(int parent, const char *name, int depth) {
  if (depth > DEEPEST) return EXDEV;
  unsigned long long tag;
  char spare[40];
  if (getrandom(&tag, sizeof tag, 0) < 0) return errno;
  snprintf(spare, sizeof spare, ".cofferdam-%llx", tag);
  struct stat status;
  int old = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), new = -1, error = 0;
  if (old < 0 || fstat(old, &status) < 0 || mkdirat(parent, spare, 0700) < 0 ||
      (new = openat(parent, spare, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) < 0)
    error = errno;
  if (!error) error = move_entries(old, new, depth);
  if (!error && (fchmod(new, status.st_mode & 07777) < 0 ||
                 futimens(new, (struct timespec[]){status.st_atim, status.st_mtim}) < 0 ||
                 renameat(parent, spare, parent, name) < 0))
    error = errno;
  if (error && new >= 0) {
    move_entries(new, old, depth);
    unlinkat(parent, spare, AT_REMOVEDIR);
  }
  close(old);
  close(new);
  return error;
}

static int open_of(pid_t pid, const char *entry, int fd) {
  char path[64];
  snprintf(path, sizeof path, fd < 0 ? "%d/%s" : "%d/%s/%d", pid, entry, fd);
  return openat(proc, path, O_PATH | O_DIRECTORY);
}

static bool locate(struct place *place, pid_t pid, int base_fd, uint64_t address) {
  size_t first = 4096 - address % 4096;
  struct iovec remote[] = {{(void *)address, first}, {(void *)(address + first), PATH_MAX - first}};
  ssize_t size = process_vm_readv(pid, &(struct iovec){place->path, PATH_MAX}, 1, remote, 2, 0);
  char *end = size > 0 ? memchr(place->path, 0, size) : NULL;
  if (!end) return false;
  while (end > place->path + 1 && end[-1] == '/') *--end = 0;
  char *slash = strrchr(place->path, '/');
  place->name = slash ? slash + 1 : place->path;
  if (slash) *slash = 0;
  const char *parent = !slash ? "." : slash == place->path ? "/" : place->path;
  int base = base_fd == AT_FDCWD ? open_of(pid, "cwd", -1) : open_of(pid, "fd", base_fd);
  struct open_how how = {.flags = O_PATH | O_DIRECTORY, .resolve = RESOLVE_NO_MAGICLINKS};
  place->directory = syscall(SYS_openat2, base, parent, &how, sizeof how);
  close(base);
  return place->directory >= 0;
}

static bool is_directory(const struct place *place) {
  struct stat status;
  return fstatat(place->directory, place->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

/* An image's root is left out: gVisor caches it and would not see a rebuilt directory, and images expect EXDEV. */
static bool share_an_overlay(const struct place *from, const struct place *to) {
  struct statfs system;
  struct statx one, other;
  return fstatfs(from->directory, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC &&
         statx(from->directory, "", AT_EMPTY_PATH, STATX_MNT_ID, &one) == 0 &&
         statx(to->directory, "", AT_EMPTY_PATH, STATX_MNT_ID, &other) == 0 && one.stx_mnt_id == other.stx_mnt_id &&
         makedev(one.stx_dev_major, one.stx_dev_minor) != root_status.st_dev;
}

static int try_rename(const struct place *from, const struct place *to, unsigned flags, bool privileged) {
  if (!privileged) set_capabilities(0, needed);
  int error = renameat2(from->directory, from->name, to->directory, to->name, flags) < 0 ? errno : 0;
  set_capabilities(needed, needed);
  return error;
}

int serve_rename(const struct seccomp_notif *call, bool privileged) {
  const __u64 *argument = call->data.args;
  bool relative = call->data.nr == SYS_renameat || call->data.nr == SYS_renameat2;
  unsigned flags = call->data.nr == SYS_renameat2 ? argument[4] : 0;
  struct place from = {.directory = -1}, to = {.directory = -1};
  int result = NOT_OURS, root = open_of(call->pid, "root", -1);
  if (fchdir(root) == 0 && chroot(".") == 0 &&
      locate(&from, call->pid, relative ? (int)argument[0] : AT_FDCWD, argument[relative ? 1 : 0]) && is_directory(&from) &&
      locate(&to, call->pid, relative ? (int)argument[2] : AT_FDCWD, argument[relative ? 3 : 1]) &&
      share_an_overlay(&from, &to) && (result = try_rename(&from, &to, flags, privileged)) == EXDEV) {
    result = rebuild(from.directory, from.name, 0);
    if (!result && flags & RENAME_EXCHANGE && is_directory(&to)) result = rebuild(to.directory, to.name, 0);
    if (!result) result = try_rename(&from, &to, flags, privileged);
  }
  close(root);
  close(from.directory);
  close(to.directory);
  return result;
}

void prepare_renames(void) {
  proc = MUST(open("/proc", O_PATH), "open /proc");
  MUST(stat("/rootfs", &root_status), "examine the root");
  set_capabilities(needed, needed);
}

void serve_renames(int listener, bool privileged_caller) {
  prepare_renames();
  for (;;) {
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
      if (errno == EINTR || errno == ENOENT) continue;
      die("receive a rename");
    }
    int result = serve_rename(&call, privileged_caller);
    struct seccomp_notif_resp reply = {.id = call.id};
    if (result == NOT_OURS) reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else reply.error = -result;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
  }
}
