/* Carries out the plan's file system steps. Targets are relative to the tree; sources are host paths. */
#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MOUNT_ATTR_IDMAP
#include <linux/mount.h>
#endif

static int tree;
/* Of the last target. Many steps in a row share it, and one that mounts over it has another parent. */
static struct { char *path; int fd; } parent;

static char *path_of(int fd) { return format("/proc/self/fd/%d", fd); }

/* What we create in a directory that the workload can write must be the workload's too. */
static void inherit_owner(int directory, const char *name) {
  struct stat status;
  if (geteuid() == 0 && fstat(directory, &status) == 0 && status.st_uid != 0)
    MUST(fchownat(directory, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW), "chown %s", name);
}

/* After an attempt to make `name`. That it was there already is no failure, and other causes show when it is opened. */
static void settle_made(int result, int directory, const char *name, const char *target) {
  if (result == 0) inherit_owner(directory, name);
  else if (errno == ENOSPC || errno == EDQUOT) die("make %s", target);
}

/*
 * Opens the directory that holds `target`, creating what is missing. A persistent home was written by an earlier
 * workload, so no symlink is followed: one could aim a mount, or a file of ours, at the host.
 */
static int open_parent(const char *target, const char **name) {
  const char *last = strrchr(target, '/');
  *name = last ? last + 1 : target;
  char *rest = format("%.*s", (int)(*name - target), target);
  if (parent.path && !strcmp(parent.path, rest)) return parent.fd;
  if (parent.path) close(parent.fd);
  parent.path = format("%s", rest);
  int directory = MUST(fcntl(tree, F_DUPFD_CLOEXEC, 0), "open the tree");
  for (char *slash; (slash = strchr(rest, '/')); rest = slash + 1) {
    *slash = 0;
    if (!*rest) continue;
    settle_made(mkdirat(directory, rest, 0755), directory, rest, target);
    int next = MUST(openat(directory, rest, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), "open %s of %s", rest, target);
    close(directory);
    directory = next;
  }
  return parent.fd = directory;
}

static int open_target(const char *target, bool is_directory) {
  const char *name;
  int directory = open_parent(target, &name);
  settle_made(is_directory ? mkdirat(directory, name, 0755) : mknodat(directory, name, S_IFREG | 0644, 0), directory, name, target);
  int fd = MUST(openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), "open %s", target);
  struct stat status;
  MUST(fstat(fd, &status), "stat %s", target);
  errno = ELOOP;
  if (S_ISLNK(status.st_mode)) die("mount on %s", target);
  return fd;
}

static int set_attributes(int fd, unsigned flags, uint64_t set, int idmap) {
  struct mount_attr attributes = {.attr_set = set, .userns_fd = idmap};
  return syscall(SYS_mount_setattr, fd, "", AT_EMPTY_PATH | flags, &attributes, sizeof attributes);
}

static int clone_source(const char *source, unsigned flags, bool idmap) {
  int fd = MUST(syscall(SYS_open_tree, AT_FDCWD, source, OPEN_TREE_CLONE | O_CLOEXEC | flags), "bind %s", source);
  struct stat status;
  MUST(fstat(fd, &status), "stat %s", source);
  if (idmap)
    MUST(set_attributes(fd, 0, MOUNT_ATTR_IDMAP, idmap_namespace(status.st_uid, status.st_gid)), "idmap %s", source);
  return fd;
}

static void attach(int fd, const char *target) {
  struct stat status;
  MUST(fstat(fd, &status), "stat the source of %s", target);
  int place = open_target(target, S_ISDIR(status.st_mode));
  MUST(syscall(SYS_move_mount, fd, "", place, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH), "mount %s", target);
  close(place);
}

/* bind TARGET SOURCE MODE, where MODE is "ro", "rw", "device" or "ro,idmap" */
static void bind_step(char **word) {
  int fd = clone_source(word[2], AT_RECURSIVE, strstr(word[3], "idmap"));
  uint64_t set = MOUNT_ATTR_NOSUID;
  if (strcmp(word[3], "device")) set |= MOUNT_ATTR_NODEV;
  if (strcmp(word[3], "rw")) set |= MOUNT_ATTR_RDONLY;
  MUST(set_attributes(fd, AT_RECURSIVE, set, 0), "restrict %s", word[2]);
  attach(fd, word[1]);
  close(fd);
}

static void mount_new(const char *target, const char *type, unsigned long flags, const char *options, const char *what) {
  int place = open_target(target, true);
  MUST(mount(type, path_of(place), type, flags | MS_NOSUID, options), "mount %s for %s", type, what);
  close(place);
}

/*
 * overlay TARGET OPTIONS IDMAP UPPER WORK LOWER..., read-only when UPPER is empty. Layers are named by descriptor,
 * so that commas and colons in paths need no escaping and host paths do not show in the sandbox's mount table.
 */
static void overlay_step(struct words *step) {
  char **word = step->word;
  static unsigned layer_count;
  bool idmap = *word[3], writable = *word[4];
  int opened[step->count], count = 0;
  char *options = format("%s,lowerdir=", word[2]);
  for (size_t index = 6; index < step->count; index++) {
    int fd = idmap ? clone_source(word[index], 0, true)
                   : MUST(open(word[index], O_PATH | O_DIRECTORY | O_CLOEXEC), "open %s", word[index]);
    /* Kernels before 6.15 take only attached mounts as layers. */
    if (idmap) attach(fd, format("/layers/%u", layer_count++));
    options = format("%s%s%s", options, index > 6 ? ":" : "", path_of(opened[count++] = fd));
  }
  for (int index = 4; writable && index <= 5; index++) {
    opened[count] = MUST(open(word[index], O_PATH | O_DIRECTORY | O_CLOEXEC), "open %s", word[index]);
    options = format("%s,%s=%s", options, index == 4 ? "upperdir" : "workdir", path_of(opened[count++]));
  }
  mount_new(word[1], "overlay", MS_NODEV | (writable ? 0 : MS_RDONLY), options, word[step->count - 1]);
  while (count > 0) close(opened[--count]);
  /* The raw layers show what the overlay hides. */
  while (layer_count > 0) MUST(umount2(format("layers/%u", --layer_count), MNT_DETACH), "detach a layer");
}

/* file TARGET CONTENT MODE, and link TARGET DESTINATION. Both replace what an earlier workload left; seed keeps it. */
static void create_step(struct words *step, bool is_link) {
  const char *target = step->word[1], *name;
  int directory = open_parent(target, &name);
  if (!strcmp(step->word[0], "seed") && fstatat(directory, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0) return;
  unlinkat(directory, name, 0);
  if (is_link) {
    MUST(symlinkat(step->word[2], directory, name), "link %s", target);
  } else {
    mode_t mode = strtoul(step->word[3], NULL, 8);
    int fd = MUST(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), "create %s", target);
    MUST(write_all(fd, step->word[2], step->size[2]), "write %s", target);
    close(fd);
  }
  inherit_owner(directory, name);
}

void open_stage(void) {
  const char *stage = plan_next("stage", NULL)->word[1];
  MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "user namespace: make mounts private");
  MUST(mount("tmpfs", stage, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"), "mount tmpfs");
  MUST(chdir(stage), "enter %s", stage);
}

void build_tree(void) {
  tree = MUST(open(".", O_PATH | O_CLOEXEC), "open the tree");
  EACH_STEP(step, NULL) {
    char **word = step->word;
    if (!strcmp(word[0], "directory")) close(open_target(word[1], true));
    else if (!strcmp(word[0], "file") || !strcmp(word[0], "seed")) create_step(step, false);
    else if (!strcmp(word[0], "link")) create_step(step, true);
    else if (!strcmp(word[0], "bind")) bind_step(word);
    else if (!strcmp(word[0], "overlay")) overlay_step(step);
    else if (!strcmp(word[0], "mount")) mount_new(word[1], word[2], 0, word[3], word[1]);
    else if (!strcmp(word[0], "seal")) {
      int fd = open_target(word[1], true);
      MUST(set_attributes(fd, 0, MOUNT_ATTR_RDONLY, 0), "seal %s", word[1]);
      close(fd);
    }
  }
  if (parent.path) close(parent.fd);
  close(tree);
}

void enter_tree(void) {
  /* The kernel lets a namespace mount proc only while another proc is still in full view. */
  MUST(mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL), "mount proc");
  MUST(syscall(SYS_pivot_root, ".", "."), "pivot the root");
  MUST(umount2(".", MNT_DETACH), "detach the old root");
  MUST(chdir("/"), "enter the new root");
}
