/* The server's half of a snapshot: every node, then every name. A file that has no name is saved with its content. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

struct saved_node {
  uint64_t id, lookups, number, type, shared, is_orphan, size;
};

struct saved_name {
  uint64_t node, parent, size;
};

static char content[1 << 16];

static void put(FILE *file, const void *data, size_t size) {
  if (fwrite(data, 1, size, file) != size) die("microvm: save the table of files");
}

static void require(bool condition) {
  errno = 0;
  if (!condition) die("microvm: the snapshot's table of files is damaged");
}

static void get(FILE *file, void *data, size_t size) { require(fread(data, 1, size, file) == size); }

static size_t part_of(uint64_t left) { return left < sizeof content ? left : sizeof content; }

static void save_node(FILE *file, struct node *node) {
  struct stat status = {0};
  int fd = node->names || node->orphan < 0 ? -1 : node_file(node, false);
  if (fd >= 0) MUST(fstat(fd, &status), "microvm: save a deleted file");
  struct saved_node saved = {node->id, node->lookups, node->number, node->type, node->shared, fd >= 0, status.st_size};
  put(file, &saved, sizeof saved);
  for (uint64_t at = 0; at < saved.size; at += sizeof content) {
    MUST(pread(fd, content, sizeof content, at), "microvm: save a deleted file");
    put(file, content, part_of(saved.size - at));
  }
}

void nodes_save(FILE *file) {
  for (uint64_t id = FUSE_ROOT_ID + 1; id < node_count; id++)
    if (node_by_id(id)) save_node(file, node_by_id(id));
  put(file, &(struct saved_node){0}, sizeof(struct saved_node));
  for (uint64_t id = FUSE_ROOT_ID + 1; id < node_count; id++) {
    for (struct name *name = node_by_id(id) ? node_by_id(id)->names : NULL; name; name = name->alias) {
      put(file, &(struct saved_name){id, name->parent->id, strlen(name->text)}, sizeof(struct saved_name));
      put(file, name->text, strlen(name->text));
    }
  }
  put(file, &(struct saved_name){0}, sizeof(struct saved_name));
  if (fclose(file)) die("microvm: save the table of files");
}

static void load_node(FILE *file, const struct saved_node *saved) {
  require(!node_by_id(saved->id));
  struct node *node = node_create(saved->id);
  node->lookups = saved->lookups;
  node->number = saved->number;
  node->type = saved->type;
  node->shared = saved->shared;
  if (!saved->is_orphan) return;
  node->orphan = MUST(open("/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), "microvm: restore a deleted file");
  for (uint64_t at = 0; at < saved->size; at += sizeof content) {
    get(file, content, part_of(saved->size - at));
    MUST(write_all(node->orphan, content, part_of(saved->size - at)), "microvm: restore a deleted file");
  }
}

void nodes_load(FILE *file) {
  for (struct saved_node saved; get(file, &saved, sizeof saved), saved.id;) load_node(file, &saved);
  for (struct saved_name saved; get(file, &saved, sizeof saved), saved.node;) {
    char text[NAME_MAX + 1] = {0};
    require(saved.size <= NAME_MAX && node_by_id(saved.node) && node_by_id(saved.parent));
    get(file, text, saved.size);
    name_add(node_by_id(saved.parent), text, node_by_id(saved.node));
  }
  fclose(file);
}
