/* The files that the guest knows, by their names. Each use resolves a path afresh, below the root and through no link. */
#include "files.h"
#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { OPEN_FILES = 128, MOST_HANDLES = 4, MOST_NODES = 1 << 24 };

int proc_directory;
uint64_t node_count = FUSE_ROOT_ID;
static struct node **nodes;
static uint64_t capacity, *spare_ids, spare_count, salt;
static void *names;
static int root, handles[MOST_HANDLES], handle_count;

struct node *node_create(uint64_t id) {
  errno = ENFILE;
  if (id >= MOST_NODES) die("microvm: the guest holds too many files");
  if (id >= capacity) {
    nodes = reallocate(nodes, 2 * id * sizeof *nodes);
    spare_ids = reallocate(spare_ids, 2 * id * sizeof *spare_ids);
    memset(nodes + capacity, 0, (2 * id - capacity) * sizeof *nodes);
    capacity = 2 * id;
  }
  if (id >= node_count) node_count = id + 1;
  nodes[id] = allocate(sizeof **nodes);
  *nodes[id] = (struct node){.id = id, .orphan = -1, .fd = -1};
  return nodes[id];
}

void nodes_open(int proc) {
  proc_directory = proc;
  root = MUST(open("/", O_PATH | O_CLOEXEC), "microvm: open the root");
  MUST(getrandom(&salt, sizeof salt, 0), "microvm: get random bytes");
  struct node *top = node_create(FUSE_ROOT_ID);
  top->type = S_IFDIR;
  top->number = FUSE_ROOT_ID;
}

struct node *node_by_id(uint64_t id) { return id < node_count ? nodes[id] : NULL; }

/* The guest sees one device, so ours go into the high bits. The salt keeps clear of the numbers in a restored guest. */
uint64_t number_of(dev_t device, ino_t inode) { return inode ^ ((device + salt) * 0x9e3779b97f4a7c15u >> 41 << 40); }

static int by_place(const void *left, const void *right) {
  const struct name *one = left, *other = right;
  return one->parent == other->parent ? strcmp(one->text, other->text) : one->parent->id < other->parent->id ? -1 : 1;
}

static struct name *find_name(struct node *parent, const char *text) {
  struct name **found = tfind(&(struct name){.parent = parent, .text = text}, &names, by_place);
  return found ? *found : NULL;
}

struct node *node_by_name(struct node *parent, const char *text) {
  struct name *name = find_name(parent, text);
  return name ? name->node : NULL;
}

struct node *node_at(const char *path) {
  struct node *node = nodes[FUSE_ROOT_ID];
  char *copy = format("%s", path), *rest = copy;
  for (char *part; node && (part = strsep(&rest, "/"));)
    if (*part) node = node_by_name(node, part);
  free(copy);
  return node;
}

void name_add(struct node *parent, const char *text, struct node *node) {
  name_remove(parent, text, -1);
  struct name *name = allocate(sizeof *name + strlen(text) + 1);
  *name = (struct name){parent, node, node->names, strcpy((char *)(name + 1), text)};
  if (!tsearch(name, &names, by_place)) die("microvm: remember a name");
  node->names = name;
  parent->children++;
}

static void drop_name(struct name *name) {
  struct name **link = &name->node->names;
  while (*link != name) link = &(*link)->alias;
  *link = name->alias;
  tdelete(name, &names, by_place);
  name->parent->children--;
  free(name);
}

static void close_fd(int *fd) {
  if (*fd >= 0) close(*fd);
  *fd = -1;
}

void name_remove(struct node *parent, const char *text, int orphan) {
  struct name *name = find_name(parent, text);
  struct node *node = name ? name->node : NULL;
  if (name) drop_name(name);
  if (node && !node->names && node->orphan < 0) node->orphan = orphan;
  else close_fd(&orphan);
}

/* A directory that the guest has forgotten stays while a name lies in it, and then until its next lookup is forgotten. */
void node_forget(struct node *node, uint64_t lookups) {
  node->lookups -= lookups < node->lookups ? lookups : node->lookups;
  if (node->lookups || node->children || node->id == FUSE_ROOT_ID) return;
  while (node->names) drop_name(node->names);
  close_fd(&node->fd);
  close_fd(&node->orphan);
  nodes[spare_ids[spare_count++] = node->id] = NULL;
  free(node);
}

/* The path below the root, valid until the next call. */
static const char *path_of(const struct node *node) {
  static char path[PATH_MAX];
  char *start = path + sizeof path - 1;
  for (; node->id != FUSE_ROOT_ID; node = node->names->parent) {
    size_t size = node->names ? strlen(node->names->text) : 0;
    errno = size ? ENAMETOOLONG : ENOENT;
    if (!size || size >= (size_t)(start - path)) return NULL;
    start = memcpy(start - size, node->names->text, size);
    *--start = '/';
  }
  return *start ? start + 1 : ".";
}

static bool is_shared(const struct node *node) {
  const char *path = path_of(node);
  EACH_STEP(step, "vm-shared")
    if (path && !strcmp(step->word[1] + 1, path)) return true;
  return false;
}

/* The host may have put another file in its place. */
static void notice(struct node *node, const struct stat *status) {
  if (node->opened != status->st_ino) close_fd(&node->fd);
}

struct node *node_found(struct node *parent, const char *text, const struct stat *status) {
  struct node *node = node_by_name(parent, text);
  if (!node || node->type != (status->st_mode & S_IFMT)) {
    node = node_create(spare_count ? spare_ids[--spare_count] : node_count);
    node->type = status->st_mode & S_IFMT;
    node->number = number_of(status->st_dev, status->st_ino);
    name_add(parent, text, node);
    node->shared = parent->shared || is_shared(node);
  }
  notice(node, status);
  return node;
}

int node_handle(struct node *node) {
  if (!node->names && node->orphan >= 0) return node->orphan;
  const char *path = path_of(node);
  if (!path) return -1;
  errno = EMFILE;
  if (handle_count == MOST_HANDLES) return -1;
  struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
  int fd = syscall(SYS_openat2, root, path, &how, sizeof how);
  if (fd >= 0) handles[handle_count++] = fd;
  return fd;
}

void release_handles(void) {
  while (handle_count > 0) close(handles[--handle_count]);
}

const char *handle_path(int handle) {
  static char path[32];
  snprintf(path, sizeof path, "self/fd/%d", handle);
  return path;
}

int node_status(struct node *node, struct stat *status) {
  int handle = node_handle(node);
  if (handle < 0 || fstat(handle, status) < 0) return -1;
  notice(node, status);
  errno = ESTALE;
  return node->type == (status->st_mode & S_IFMT) ? handle : -1;
}

int node_file(struct node *node, bool writable) {
  static uint64_t recent[OPEN_FILES], turn;
  if (node->fd >= 0 && (node->writable || !writable)) return node->fd;
  struct stat status;
  int handle = node_status(node, &status);
  if (handle < 0) return -1;
  /* Opening a pipe would block, and a device is not ours to open. */
  errno = EINVAL;
  if (!S_ISREG(status.st_mode)) return -1;
  int fd = openat(proc_directory, handle_path(handle), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
  if (fd < 0) return -1;
  struct node *oldest = node_by_id(recent[++turn % OPEN_FILES]);
  if (oldest) close_fd(&oldest->fd);
  recent[turn % OPEN_FILES] = node->id;
  close_fd(&node->fd);
  node->writable = writable;
  node->opened = status.st_ino;
  return node->fd = fd;
}
