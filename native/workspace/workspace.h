/* The workspace's file access that Node lacks: a fast walk, extended attributes, whiteouts and locks. */
#ifndef COFFERDAM_WORKSPACE_H
#define COFFERDAM_WORKSPACE_H

#include "helper.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A hash of an absolute path. manifest.ts computes the same. */
struct key {
  uint32_t a, b;
};

static inline struct key extend_key(struct key key, const char *text) {
  for (; *text; text++) {
    key.a = (key.a ^ (uint8_t)*text) * 0x01000193u;
    key.b = (key.b + (uint8_t)*text) * 0x9e3779b1u;
    key.b ^= key.b >> 15;
  }
  return key;
}

static inline struct key key_of(const char *path) { return extend_key((struct key){0x811c9dc5u, 0}, path); }

/* A directory's entries, without `.` and `..`, read in full so that the caller may recurse or delete. */
struct listing {
  char *data;
  size_t size, position;
};

struct name {
  uint64_t inode;
  int64_t offset;
  uint16_t length;
  uint8_t type;
  char text[];
};

/* Returns -1 with errno set. The caller frees `data`. */
int list_directory(int fd, struct listing *listing);
struct name *next_name(struct listing *listing);

/* Opens a path in which no component is a symlink. */
int open_exactly(const char *path, int flags);

/* Standard input to its end, with a NUL added. */
char *read_input(size_t *size);

/* A file that the walk met, for the early copy. */
struct file {
  struct key key;
  const char *directory, *name;
};

void copy_early(int out, const struct file *files, size_t count, int64_t stamp);

void override_own_modes(void);

int walk_main(int argc, char **argv);
int scan_main(const char *upper, const char *namespace);
int read_main(const char *path);
int remove_main(const char *path);

#endif
