/*
 * A snapshot's files as one stream, with what an overlay's layer needs: whiteouts, extended attributes, owners, holes
 * and hard links. A workload chose every name and mode, so no link is followed, and depth is bounded.
 */
#include "snapshot.h"
#include "workspace/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { DEEPEST = 256, BLOCK = 1 << 16 };
#define OPEN_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

/*
 * An entry is its name, this header, and the path of an earlier name for the same file, if there is one. If not, a
 * link's target follows; or a directory's entries or a file's blocks, and then its attributes. Empty text ends a list.
 */
struct header {
  uint32_t mode, uid, gid, nanoseconds;
  int64_t seconds, size;
};

static char block[BLOCK];
static bool is_bare;
static int top;

static void put(const void *data, size_t size) {
  if (fwrite(data, 1, size, stdout) != size) die("write");
}

static void put_sized(const void *data, uint32_t size) { put(&size, sizeof size), put(data, size); }
static void put_text(const char *text) { put_sized(text, strlen(text)); }

/* Blocks of zeros are left out whether or not they are holes, so that equal contents give equal streams. */
static void pack_blocks(int fd) {
  static const char zeros[BLOCK];
  for (int64_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += BLOCK) {
    at -= at % BLOCK;
    ssize_t size = MUST(pread(fd, block, BLOCK, at), "read a file");
    if (memcmp(block, zeros, size)) put_sized(block, size), put(&at, sizeof at);
  }
  if (errno != ENXIO) die("read a file");
  put_text("");
}

/* These tie a layer to the mount that wrote it, or are the host's own labels. */
static bool is_local(const char *name) {
  return strstr(name, ".overlay.origin") || strstr(name, ".overlay.uuid") || !strncmp(name, "security.", 9);
}

static void pack_attributes(int fd) {
  static char names[XATTR_LIST_MAX];
  ssize_t size = is_bare ? 0 : flistxattr(fd, names, sizeof names);
  if (size < 0 && errno != ENOTSUP) die("list attributes");
  for (char *name = names; name < names + size; name = strchr(name, 0) + 1) {
    if (is_local(name)) continue;
    put_text(name);
    put_sized(block, MUST(fgetxattr(fd, name, block, BLOCK), "read %s", name));
  }
  put_text("");
}

struct linked {
  ino_t inode;
  char *path;
};

static int by_inode(const void *left, const void *right) { return memcmp(left, right, sizeof(ino_t)); }

/* Empty the first time that a file is met. */
static const char *earlier_name(const struct stat *status, const char *path) {
  static void *seen;
  if (is_bare || !S_ISREG(status->st_mode) || status->st_nlink < 2 || strlen(path) >= PATH_MAX) return "";
  struct linked *own = allocate(sizeof *own);
  *own = (struct linked){status->st_ino, format("%s", path)};
  struct linked **first = tsearch(own, &seen, by_inode);
  if (!first) die("remember a link");
  return *first == own ? "" : (*first)->path;
}

static int is_entry(const struct dirent *entry) { return strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."); }

static void pack_entry(int parent, const char *name, const char *path, int depth) {
  struct stat status;
  errno = 0;
  if (depth > DEEPEST) die("directories are nested more than %d deep", DEEPEST);
  MUST(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW), "examine %s", path);
  mode_t type = status.st_mode & S_IFMT;
  if (type == S_IFBLK || (type == S_IFCHR && status.st_rdev)) return;
  struct header header = {status.st_mode, status.st_uid, status.st_gid, status.st_mtim.tv_nsec, status.st_mtime, 0};
  if (is_bare) header = (struct header){.mode = type};
  if (type == S_IFREG) header.size = status.st_size;
  const char *earlier = earlier_name(&status, path);
  put_text(name), put(&header, sizeof header), put_text(earlier);
  if (type == S_IFLNK) put_sized(block, MUST(readlinkat(parent, name, block, PATH_MAX), "read %s", path));
  if (*earlier || (type != S_IFREG && type != S_IFDIR)) return;

  int fd = MUST(openat(parent, name, O_RDONLY | OPEN_FLAGS), "open %s", path);
  if (type == S_IFREG) {
    pack_blocks(fd);
  } else {
    struct dirent **entries;
    int count = MUST(scandirat(fd, ".", &entries, is_entry, alphasort), "list %s", path);
    for (int index = 0; index < count; index++) {
      char *below = format("%s/%s", path, entries[index]->d_name);
      pack_entry(fd, entries[index]->d_name, below, depth + 1);
      free(below);
      free(entries[index]);
    }
    free(entries);
    put_text("");
  }
  pack_attributes(fd);
  close(fd);
}

int pack_main(const char *directory, char **names, bool bare) {
  is_bare = bare;
  override_own_modes();
  setvbuf(stdout, allocate(4 * BLOCK), _IOFBF, 4 * BLOCK);
  top = MUST(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open %s", directory);
  for (; *names; names++) pack_entry(top, *names, *names, 0);
  put_text("");
  if (fclose(stdout)) die("write");
  return 0;
}

static _Noreturn void damaged(void) { errno = 0, die("the archive is damaged"); }

static void take(void *data, size_t size) {
  if (fread(data, 1, size, stdin) != size) damaged();
}

static uint32_t take_sized(void *data, size_t most) {
  uint32_t size;
  take(&size, sizeof size);
  if (size > most) damaged();
  return take(data, size), size;
}

static bool take_text(char *text, size_t room) { return text[take_sized(text, room - 1)] = 0, *text; }

static void unpack_blocks(int fd, int64_t size) {
  MUST(ftruncate(fd, size), "write");
  for (int64_t at, length; (length = take_sized(block, BLOCK));) {
    take(&at, sizeof at);
    MUST(lseek(fd, at, SEEK_SET), "write");
    MUST(write_all(fd, block, length), "write");
  }
}

/* The earlier name is followed a part at a time, so that it cannot be that of a file outside. */
static void unpack_link(char *earlier, int parent, const char *name) {
  int directory = top;
  for (char *part; part = strsep(&earlier, "/"), *part && strcmp(part, "..");) {
    int next = earlier ? openat(directory, part, O_PATH | O_DIRECTORY | OPEN_FLAGS) : -1;
    if (!earlier) MUST(linkat(directory, part, parent, name, 0), "link %s", name);
    if (directory != top) close(directory);
    if (!earlier) return;
    if ((directory = next) < 0) break;
  }
  damaged();
}

static void unpack_entries(int parent, int depth);

static void unpack_entry(int parent, const char *name, int depth) {
  struct header header;
  take(&header, sizeof header);
  if (take_text(block, PATH_MAX)) return unpack_link(block, parent, name);
  mode_t type = header.mode & S_IFMT;
  int fd = -1;
  if (type == S_IFDIR) {
    MUST(mkdirat(parent, name, 0700), "make %s", name);
    unpack_entries(fd = MUST(openat(parent, name, O_RDONLY | OPEN_FLAGS), "open %s", name), depth + 1);
  } else if (type == S_IFREG) {
    fd = MUST(openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | OPEN_FLAGS, 0600), "make %s", name);
    unpack_blocks(fd, header.size);
  } else if (type == S_IFLNK) {
    take_text(block, PATH_MAX + 1);
    MUST(symlinkat(block, parent, name), "make %s", name);
  } else {
    if (type == S_IFBLK) damaged();
    MUST(mknodat(parent, name, type, 0), "make %s", name);
  }
  /* Without root there is one owner, and an id that our namespace lacks stands for it. */
  if (fchownat(parent, name, header.uid, header.gid, AT_SYMLINK_NOFOLLOW) < 0 && errno != EINVAL) die("own %s", name);
  for (char attribute[XATTR_NAME_MAX + 1]; fd >= 0 && take_text(attribute, sizeof attribute);) {
    if (is_local(attribute)) damaged();
    MUST(fsetxattr(fd, attribute, block, take_sized(block, BLOCK), 0), "set %s of %s", attribute, name);
  }
  if (fd >= 0) MUST(close(fd), "write");
  if (type != S_IFLNK) MUST(fchmodat(parent, name, header.mode & 07777, 0), "set the mode of %s", name);
  struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {header.seconds, header.nanoseconds}};
  MUST(utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW), "set the time of %s", name);
}

static void unpack_entries(int parent, int depth) {
  for (char name[NAME_MAX + 1]; take_text(name, sizeof name);) {
    if (depth > DEEPEST || strchr(name, '/')) damaged();
    unpack_entry(parent, name, depth);
  }
}

int unpack_main(const char *directory) {
  override_own_modes();
  unpack_entries(top = MUST(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open %s", directory), 0);
  return 0;
}
