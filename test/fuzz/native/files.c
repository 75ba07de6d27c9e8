/*
 * A microVM's file requests, over a tree that may answer anything. No call may name more than one entry, follow a link
 * or make a device; each answer is a whole message; and no descriptor outlives the files that the guest knows.
 */
#include "harness.h"
#include "vm/files.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

enum { DISK = 1 << 20 };

static int on_handle(int directory, const char *path) {
  assert(directory == proc_directory && !strncmp(path, "self/fd/", 8));
  return require_open(atoi(path + 8)), -fails();
}

static int on_entry(int directory, const char *name) { return require_entry(directory, name), -fails(); }

static int on_itself(int fd, const char *path) { return require_open(fd), assert(!*path), -fails(); }

static int on_range(int fd, uint64_t offset, uint64_t size) {
  assert(offset <= DISK && size <= DISK - offset);
  return require_open(fd), -fails();
}

long fake_syscall(long number, int root, const char *path, const struct open_how *how) {
  assert(number == SYS_openat2 && how->resolve == (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS) && how->flags & O_PATH);
  return require_open(root), touch(path, strlen(path) + 1), new_fd();
}

int fake_openat(int directory, const char *name, int flags) {
  assert(directory == proc_directory || (flags & O_PATH && flags & O_NOFOLLOW));
  return (directory == proc_directory ? on_handle : on_entry)(directory, name) ?: new_fd();
}

int fake_fstat(int fd, struct stat *status) {
  static const mode_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO};
  *status = (struct stat){.st_mode = types[choose(4)], .st_ino = choose(4)};
  return require_open(fd), -fails();
}

int fake_fstatat(int directory, const char *name, struct stat *status, int flags) {
  assert(flags & AT_SYMLINK_NOFOLLOW);
  return on_entry(directory, name) ?: fake_fstat(directory, status);
}

int fake_scandirat(int directory, const char *path, struct dirent ***entries) {
  static const char *const names[] = {".", "..", "a", "b", "a-longer-name"};
  assert(!strcmp(path, "."));
  if (on_entry(directory, path)) return -1;
  int count = choose(6);
  *entries = allocate(count * sizeof **entries);
  for (int at = 0; at < count; at++) strcpy(((*entries)[at] = allocate(sizeof(struct dirent)))->d_name, names[at]);
  return count;
}

int fake_mknodat(int directory, const char *name, mode_t mode) {
  assert(!S_ISCHR(mode) && !S_ISBLK(mode));
  return on_entry(directory, name);
}

int fake_mkdirat(int directory, const char *name) { return on_entry(directory, name); }
int fake_unlinkat(int directory, const char *name) { return on_entry(directory, name); }
int fake_symlinkat(const char *target, int directory, const char *name) { return on_entry(directory, name); }
int fake_linkat(int from, const char *old, int to, const char *new) { return on_handle(from, old) ?: on_entry(to, new); }
int fake_renameat2(int from, const char *old, int to, const char *new) { return on_entry(from, old) ?: on_entry(to, new); }
int fake_fchmodat(int directory, const char *path) { return on_handle(directory, path); }
int fake_fchownat(int fd, const char *path) { return on_itself(fd, path); }
int fake_utimensat(int fd, const char *path) { return on_itself(fd, path); }
int fake_fstatfs(int fd, struct statfs *system) { return *system = (struct statfs){0}, on_itself(fd, ""); }
int fake_ftruncate(int fd, off_t size) { return on_range(fd, 0, size); }
int fake_fallocate(int fd, int mode, off_t offset, off_t size) { return on_range(fd, offset, size); }
ssize_t fake_readlinkat(int fd, const char *path, char *to, size_t most) { return touch(to, most), on_itself(fd, path) ?: (ssize_t)most; }
ssize_t fake_pread(int fd, void *to, size_t most) { return touch(to, most), on_itself(fd, "") ?: (ssize_t)most; }
ssize_t fake_pwrite(int fd, const void *data, size_t size, off_t at) { return touch(data, size), on_range(fd, at, size) ?: (ssize_t)size; }
ssize_t fake_getrandom(void *to, size_t size) { return memset(to, 1, size), size; }
uint64_t fake_plan_number(const char *verb) { return DISK; }
struct words *fake_plan_next(const char *verb, struct words *previous) { return NULL; }
ssize_t fake_read(int fd, void *to, size_t most) { return take_sent(to, choose(256) ?: most); }
ssize_t fake_write() { abort(); }
int fake_fcntl() { abort(); }

static void add_request(void) {
  static const struct {
    uint32_t opcode, fixed;
  } usual[] = {{FUSE_LOOKUP, 0},   {FUSE_FORGET, 8},     {FUSE_GETATTR, 0},      {FUSE_SETATTR, 88}, {FUSE_READLINK, 0},
               {FUSE_SYMLINK, 0},  {FUSE_MKNOD, 16},     {FUSE_MKDIR, 8},        {FUSE_CREATE, 16},  {FUSE_LINK, 8},
               {FUSE_UNLINK, 0},   {FUSE_RMDIR, 0},      {FUSE_RENAME, 8},       {FUSE_RENAME2, 16}, {FUSE_READ, 40},
               {FUSE_READDIR, 40}, {FUSE_WRITE, 40},     {FUSE_READDIRPLUS, 40}, {FUSE_INIT, 16},    {FUSE_STATFS, 0},
               {FUSE_FALLOCATE, 32}, {FUSE_BATCH_FORGET, 40}};
  unsigned which = choose(sizeof usual / sizeof *usual);
  struct fuse_in_header header = {.opcode = fails() ? choose_number() : usual[which].opcode, .nodeid = choose(8)};
  add(&(struct message){LINK_FILE, 0}, sizeof(struct message));
  add(&header, sizeof header);
  for (unsigned at = 0; at < usual[which].fixed; at += 8) ADD(uint64_t, choose_number());
  for (unsigned texts = choose(3); texts > 0; texts--) add_text(), add("", 1);
  size_t size = sent.end - sizeof(struct message);
  memcpy(sent.data, &(struct message){LINK_FILE, fails() ? choose_number() : size}, sizeof(struct message));
}

static void serve(struct queue *requests, struct queue *answers) {
  struct message message;
  for (char *payload; (payload = link_next(requests, &message));) {
    char *exact = memcpy(malloc(message.size), payload, message.size);
    serve_file_request(answers, exact, message.size);
    free(exact);
    if (!(payload = link_next(answers, &message))) continue;
    struct fuse_out_header header;
    memcpy(&header, payload, sizeof header);
    assert(!queued(answers) && header.len == message.size && header.len <= sizeof header + LARGEST_TRANSFER);
    assert(header.error <= 0 && (!header.error || header.len == sizeof header));
  }
}

void play(void) {
  struct queue requests = {0}, answers = {0};
  nodes_open(MUST(new_fd(), "open /proc"));
  while (!is_spent()) {
    add_request();
    while (sent.end && queue_fill(&requests, STDIN_FILENO)) serve(&requests, &answers);
  }
  size_t held = 0;
  for (uint64_t id = 0; id < node_count; id++)
    if (node_by_id(id)) held += (node_by_id(id)->fd >= 0) + (node_by_id(id)->orphan >= 0);
  /* The root and /proc. */
  assert(open_count() == held + 2);
}
