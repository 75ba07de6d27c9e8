/* A snapshot's archive, as it is unpacked. No call may lead out of the directory, or make what packing leaves out. */
#include "harness.h"
#include "snapshot/snapshot.h"

#include <stdlib.h>

void *fake_stdin, *fake_stdout;

size_t fake_fread(void *to, size_t unit, size_t count) { return take_sent(to, count); }

static int on_entry(int directory, const char *name) { return require_entry(directory, name), -fails(); }

/* No entry can be made under these names. */
static int make(int directory, const char *name) {
  return strcmp(name, ".") && strcmp(name, "..") ? on_entry(directory, name) : (errno = EEXIST, -1);
}

int fake_openat(int directory, const char *name, int flags) {
  assert(flags & O_NOFOLLOW);
  return (flags & O_EXCL ? make : on_entry)(directory, name) ?: new_fd();
}

int fake_linkat(int from, const char *old, int to, const char *new, int flags) {
  assert(!flags);
  return on_entry(from, old) ?: make(to, new);
}

int fake_mknodat(int directory, const char *name, mode_t mode, dev_t device) {
  assert(!S_ISBLK(mode) && !device);
  return make(directory, name);
}

int fake_fsetxattr(int fd, const char *name, const void *value, size_t size) {
  assert(strncmp(name, "security.", 9));
  return require_open(fd), touch(value, size), -fails();
}

int fake_mkdirat(int directory, const char *name) { return make(directory, name); }
int fake_symlinkat(const char *target, int directory, const char *name) { return touch(target, strlen(target) + 1), make(directory, name); }
int fake_fchownat(int directory, const char *name, uid_t uid, gid_t gid, int flags) { return assert(flags & AT_SYMLINK_NOFOLLOW), on_entry(directory, name); }
int fake_utimensat(int directory, const char *name, void *times, int flags) { return assert(flags & AT_SYMLINK_NOFOLLOW), on_entry(directory, name); }
int fake_fchmodat(int directory, const char *name) { return on_entry(directory, name); }
int fake_ftruncate(int fd) { return require_open(fd), -fails(); }
off_t fake_lseek(int fd, off_t at) { return require_open(fd), at < 0 ? errno = EINVAL, -1 : at; }
ssize_t fake_write(int fd, const void *data, size_t size) { return require_open(fd), touch(data, size), size; }
void fake_override_own_modes(void) {}

#define FOR_PACKING(name) long fake_##name() { abort(); }
FOR_PACKING(alphasort) FOR_PACKING(fclose) FOR_PACKING(fgetxattr) FOR_PACKING(flistxattr) FOR_PACKING(fstatat)
FOR_PACKING(fwrite) FOR_PACKING(pread) FOR_PACKING(readlinkat) FOR_PACKING(scandirat) FOR_PACKING(setvbuf) FOR_PACKING(syscall)

static void add_entries(void) {
  static const uint32_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFCHR, S_IFIFO, S_IFBLK, 0};
  for (unsigned count = choose(4); count > 0; count--) {
    uint32_t type = types[choose(sizeof types / sizeof *types)];
    add_sized_text();
    add((uint32_t[]){type | 0644, 0, 0, 0}, 16), ADD(int64_t, 0), ADD(int64_t, choose_number());
    if (choose(4) == 3) {
      add_sized_text();
      continue;
    }
    ADD(uint32_t, 0);
    if (type == S_IFLNK) add_sized_text();
    if (type == S_IFDIR) add_entries();
    if (type != S_IFDIR && type != S_IFREG) continue;
    for (unsigned blocks = type == S_IFREG ? choose(3) : 0; blocks > 0; blocks--) add_sized_text(), ADD(int64_t, choose_number());
    if (type == S_IFREG) ADD(uint32_t, 0);
    for (unsigned attributes = choose(3); attributes > 0; attributes--) add_sized_text(), add_sized_text();
    ADD(uint32_t, 0);
  }
  ADD(uint32_t, 0);
}

void play(void) {
  add_entries();
  for (unsigned changes = choose(4); changes > 0; changes--) sent.data[(choose(256) << 8 | choose(256)) % sent.end] = choose(256);
  unpack_main("scratch");
  assert(open_count() == 1);
}
