/* The FUSE operations. Opening and closing are declined, which spares their round trips: the guest checks access itself. */
#include "files.h"
#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { PROTOCOL_MINOR = 31 };

/* A copy of the fixed part of a request, and what is left of the message after it. */
struct request {
  uint32_t opcode;
  struct node *node;
  union {
    struct fuse_init_in init;
    struct fuse_forget_in forget;
    struct fuse_batch_forget_in batch;
    struct fuse_setattr_in change;
    struct fuse_mknod_in mknod;
    struct fuse_mkdir_in mkdir;
    struct fuse_create_in create;
    struct fuse_rename2_in rename;
    struct fuse_link_in link;
    struct fuse_read_in read;
    struct fuse_write_in write;
    struct fuse_fallocate_in allocate;
  };
  const char *rest;
  size_t left;
};

static union {
  struct fuse_init_out init;
  struct fuse_attr_out attributes;
  struct fuse_write_out write;
  struct fuse_statfs_out system;
  struct {
    struct fuse_entry_out entry;
    struct fuse_open_out open;
  };
  char bytes[LARGEST_TRANSFER];
} reply;

static int fail(int code) {
  errno = code;
  return -1;
}

static const char *take_text(struct request *request) {
  const char *text = request->rest, *end = memchr(text, 0, request->left);
  errno = EINVAL;
  if (!end) return NULL;
  request->rest = end + 1;
  request->left -= request->rest - text;
  return text;
}

/* One entry's name, which cannot lead out of its directory. */
static const char *take_name(struct request *request) {
  const char *name = take_text(request);
  if (!name || !*name || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, "..")) return NULL;
  errno = ENAMETOOLONG;
  return strlen(name) > NAME_MAX ? NULL : name;
}

/* The watchdog looks now and then, and one call could fill the disk in between. */
static bool outgrows_disk(uint64_t offset, uint64_t size) {
  static uint64_t limit;
  if (!limit) limit = plan_number("watch-disk");
  errno = EFBIG;
  return offset > limit || size > limit - offset;
}

static ssize_t greet(struct request *request) {
  uint32_t wanted = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO |
                    FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS;
  reply.init = (struct fuse_init_out){.major = FUSE_KERNEL_VERSION,
                                      .minor = PROTOCOL_MINOR,
                                      .max_readahead = request->init.max_readahead,
                                      .flags = request->init.flags & wanted,
                                      .max_write = LARGEST_TRANSFER,
                                      .max_pages = LARGEST_TRANSFER / 4096,
                                      .time_gran = 1};
  return sizeof reply.init;
}

static ssize_t find(struct request *request) {
  const char *name = take_name(request);
  int directory = name ? node_handle(request->node) : -1;
  if (directory < 0) return -1;
  /* An entry with no node lets the guest remember that the name is not there. */
  if (look_up(request->node, directory, name, &reply.entry) < 0 && errno != ENOENT) return -1;
  return sizeof reply.entry;
}

static ssize_t get_attributes(struct request *request) {
  struct stat status;
  if (node_status(request->node, &status) < 0) return -1;
  reply.attributes = (struct fuse_attr_out){.attr_valid = cache_seconds(request->node)};
  describe(request->node, &status, &reply.attributes.attr);
  return sizeof reply.attributes;
}

static struct timespec time_to_set(bool given, bool now, uint64_t seconds, uint32_t nanoseconds) {
  return (struct timespec){seconds, now ? UTIME_NOW : given ? nanoseconds : UTIME_OMIT};
}

static ssize_t set_attributes(struct request *request) {
  const struct fuse_setattr_in *change = &request->change;
  uint32_t valid = change->valid;
  int handle = node_handle(request->node);
  if (handle < 0) return -1;
  uid_t uid = valid & FATTR_UID ? change->uid : -1u;
  gid_t gid = valid & FATTR_GID ? change->gid : -1u;
  if (valid & (FATTR_UID | FATTR_GID) && fchownat(handle, "", uid, gid, AT_EMPTY_PATH) < 0) return -1;
  if (valid & FATTR_MODE && fchmodat(proc_directory, handle_path(handle), change->mode & 07777, 0) < 0) return -1;
  if (valid & FATTR_SIZE) {
    int fd = outgrows_disk(0, change->size) ? -1 : node_file(request->node, true);
    if (fd < 0 || ftruncate(fd, change->size) < 0) return -1;
  }
  struct timespec times[] = {time_to_set(valid & FATTR_ATIME, valid & FATTR_ATIME_NOW, change->atime, change->atimensec),
                             time_to_set(valid & FATTR_MTIME, valid & FATTR_MTIME_NOW, change->mtime, change->mtimensec)};
  if (valid & (FATTR_ATIME | FATTR_MTIME) && utimensat(handle, "", times, AT_EMPTY_PATH) < 0) return -1;
  return get_attributes(request);
}

static ssize_t read_link(struct request *request) {
  int handle = node_handle(request->node);
  return handle < 0 ? -1 : readlinkat(handle, "", reply.bytes, PATH_MAX - 1);
}

static int make_link(struct request *request, int directory, const char *name) {
  struct node *original = node_by_id(request->link.oldnodeid);
  int handle = original ? node_handle(original) : fail(ESTALE);
  if (handle < 0 || linkat(proc_directory, handle_path(handle), directory, name, AT_SYMLINK_FOLLOW) < 0) return -1;
  name_add(request->node, name, original);
  return 0;
}

static int make_entry(struct request *request, int directory, const char *name) {
  if (request->opcode == FUSE_LINK) return make_link(request, directory, name);
  if (request->opcode == FUSE_MKDIR) return mkdirat(directory, name, request->mkdir.mode & 07777);
  if (request->opcode == FUSE_CREATE) return mknodat(directory, name, S_IFREG | (request->create.mode & 07777), 0);
  if (request->opcode == FUSE_SYMLINK) {
    const char *target = take_text(request);
    return target ? symlinkat(target, directory, name) : -1;
  }
  mode_t mode = request->mknod.mode;
  return S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ? mknodat(directory, name, mode, 0) : fail(EPERM);
}

static ssize_t make(struct request *request) {
  const char *name = take_name(request);
  int directory = name ? node_handle(request->node) : -1;
  if (directory < 0 || make_entry(request, directory, name) < 0) return -1;
  if (request->opcode != FUSE_LINK) name_remove(request->node, name, -1);
  if (look_up(request->node, directory, name, &reply.entry) < 0) return -1;
  reply.open = (struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE};
  return sizeof reply.entry + (request->opcode == FUSE_CREATE ? sizeof reply.open : 0);
}

/* The guest may still have it open, so it is held until the guest forgets it. */
static int hold(int directory, const char *name) { return openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC); }

static int let_go(int held) {
  int cause = errno;
  close(held);
  return fail(cause);
}

static ssize_t remove_entry(struct request *request) {
  const char *name = take_name(request);
  int directory = name ? node_handle(request->node) : -1;
  if (directory < 0) return -1;
  int held = hold(directory, name);
  if (unlinkat(directory, name, request->opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0) < 0) return let_go(held);
  name_remove(request->node, name, held);
  return 0;
}

static ssize_t move(struct request *request) {
  unsigned flags = request->rename.flags;
  struct node *from = request->node, *to = node_by_id(request->rename.newdir);
  const char *old = take_name(request), *new = old ? take_name(request) : NULL;
  if (!new) return -1;
  if (!to || flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) return fail(EINVAL);
  int source = node_handle(from), target = source < 0 ? -1 : node_handle(to);
  if (target < 0) return -1;
  int held = hold(target, new);
  if (renameat2(source, old, target, new, flags) < 0) return let_go(held);
  struct node *moved = node_by_name(from, old), *replaced = node_by_name(to, new);
  name_remove(to, new, held);
  name_remove(from, old, -1);
  if (moved) name_add(to, new, moved);
  if (replaced && flags & RENAME_EXCHANGE) name_add(from, old, replaced);
  return 0;
}

static ssize_t read_content(struct request *request) {
  if (request->read.size > sizeof reply.bytes) return fail(EINVAL);
  if (request->opcode != FUSE_READ)
    return list_entries(request->node, &request->read, request->opcode == FUSE_READDIRPLUS, reply.bytes);
  int fd = node_file(request->node, false);
  return fd < 0 ? -1 : pread(fd, reply.bytes, request->read.size, request->read.offset);
}

static ssize_t write_content(struct request *request) {
  if (request->write.size > request->left) return fail(EINVAL);
  int fd = outgrows_disk(request->write.offset, request->write.size) ? -1 : node_file(request->node, true);
  ssize_t written = fd < 0 ? -1 : pwrite(fd, request->rest, request->write.size, request->write.offset);
  reply.write = (struct fuse_write_out){.size = written};
  return written < 0 ? -1 : (ssize_t)sizeof reply.write;
}

static ssize_t allocate_content(struct request *request) {
  const struct fuse_fallocate_in *range = &request->allocate;
  int fd = outgrows_disk(range->offset, range->length) ? -1 : node_file(request->node, true);
  return fd < 0 ? -1 : fallocate(fd, range->mode, range->offset, range->length);
}

static ssize_t describe_system(struct request *request) {
  struct statfs system;
  int handle = node_handle(request->node);
  if (handle < 0 || fstatfs(handle, &system) < 0) return -1;
  reply.system.st = (struct fuse_kstatfs){system.f_blocks, system.f_bfree, system.f_bavail, system.f_files, system.f_ffree,
                                          system.f_bsize,  NAME_MAX,       .frsize = system.f_frsize};
  return sizeof reply.system;
}

static ssize_t forget(struct request *request) {
  node_forget(request->node, request->forget.nlookup);
  return 0;
}

static ssize_t forget_many(struct request *request) {
  struct fuse_forget_one one;
  for (size_t index = 0; index < request->batch.count && index < request->left / sizeof one; index++) {
    memcpy(&one, request->rest + index * sizeof one, sizeof one);
    if (node_by_id(one.nodeid)) node_forget(node_by_id(one.nodeid), one.nlookup);
  }
  return 0;
}

static const struct operation {
  ssize_t (*serve)(struct request *request);
  size_t fixed;
  bool needs_no_node, silent;
} operations[] = {
    [FUSE_INIT] = {greet, 4 * sizeof(uint32_t), .needs_no_node = true},
    [FUSE_LOOKUP] = {find},
    [FUSE_FORGET] = {forget, sizeof(struct fuse_forget_in), .silent = true},
    [FUSE_BATCH_FORGET] = {forget_many, sizeof(struct fuse_batch_forget_in), true, true},
    [FUSE_INTERRUPT] = {.silent = true},
    [FUSE_GETATTR] = {get_attributes},
    [FUSE_SETATTR] = {set_attributes, sizeof(struct fuse_setattr_in)},
    [FUSE_READLINK] = {read_link},
    [FUSE_SYMLINK] = {make},
    [FUSE_MKNOD] = {make, sizeof(struct fuse_mknod_in)},
    [FUSE_MKDIR] = {make, sizeof(struct fuse_mkdir_in)},
    [FUSE_CREATE] = {make, sizeof(struct fuse_create_in)},
    [FUSE_LINK] = {make, sizeof(struct fuse_link_in)},
    [FUSE_UNLINK] = {remove_entry},
    [FUSE_RMDIR] = {remove_entry},
    [FUSE_RENAME] = {move, sizeof(struct fuse_rename_in)},
    [FUSE_RENAME2] = {move, sizeof(struct fuse_rename2_in)},
    [FUSE_READ] = {read_content, sizeof(struct fuse_read_in)},
    [FUSE_READDIR] = {read_content, sizeof(struct fuse_read_in)},
    [FUSE_READDIRPLUS] = {read_content, sizeof(struct fuse_read_in)},
    [FUSE_WRITE] = {write_content, sizeof(struct fuse_write_in)},
    [FUSE_FALLOCATE] = {allocate_content, sizeof(struct fuse_fallocate_in)},
    [FUSE_STATFS] = {describe_system},
};

static void send_reply(struct queue *link, uint64_t unique, int error, const void *data, size_t size) {
  struct fuse_out_header header = {sizeof header + size, error, unique};
  char *room = link_room(link, header.len);
  memcpy(mempcpy(room, &header, sizeof header), data, size);
  link_commit(link, LINK_FILE, header.len);
}

void serve_file_request(struct queue *link, const char *message, size_t size) {
  struct fuse_in_header header;
  errno = EPROTO;
  if (size < sizeof header) die("microvm: read a file request");
  memcpy(&header, message, sizeof header);
  struct operation operation = {0};
  if (header.opcode < sizeof operations / sizeof *operations) operation = operations[header.opcode];
  if (size - sizeof header < operation.fixed) die("microvm: read a file request");
  struct request request = {.opcode = header.opcode, .node = node_by_id(header.nodeid)};
  memset(&request.init, 0, offsetof(struct request, rest) - offsetof(struct request, init));
  memcpy(&request.init, message + sizeof header, operation.fixed);
  request.rest = message + sizeof header + operation.fixed;
  request.left = size - sizeof header - operation.fixed;
  ssize_t result = !operation.serve                          ? fail(ENOSYS)
                   : request.node || operation.needs_no_node ? operation.serve(&request)
                                                             : fail(ESTALE);
  if (!operation.silent) send_reply(link, header.unique, result < 0 ? -errno : 0, &reply, result < 0 ? 0 : result);
  release_handles();
}

/* Its attributes alone, which cannot block. The guest drops the content when it sees the new time. */
static void expire(struct queue *link, const char *path) {
  struct node *node = node_at(path);
  if (!node) return;
  struct fuse_notify_inval_inode_out notice = {node->id, -1, 0};
  send_reply(link, 0, FUSE_NOTIFY_INVAL_INODE, &notice, sizeof notice);
}

void expire_planned_files(struct queue *link) {
  static const char top[] = "/rootfs/";
  expire(link, "");
  EACH_STEP(step, "file")
    if (!strncmp(step->word[1], top, strlen(top))) expire(link, step->word[1] + strlen(top));
}
