#include "workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int list_directory(int fd, struct listing *listing) {
  static char buffer[1 << 17];
  *listing = (struct listing){0};
  for (;;) {
    long size = syscall(SYS_getdents64, fd, buffer, sizeof buffer);
    if (size <= 0) return size;
    listing->data = reallocate(listing->data, listing->size + size);
    memcpy(listing->data + listing->size, buffer, size);
    listing->size += size;
  }
}

struct name *next_name(struct listing *listing) {
  while (listing->position < listing->size) {
    struct name *name = (struct name *)(listing->data + listing->position);
    listing->position += name->length;
    if (name->text[0] != '.' || (strcmp(name->text, ".") && strcmp(name->text, ".."))) return name;
  }
  return NULL;
}

int open_exactly(const char *path, int flags) {
  struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  return syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
}

char *read_input(size_t *size) {
  char *data = NULL;
  size_t capacity = 0;
  for (*size = 0;;) {
    if (*size + 1 >= capacity) data = reallocate(data, capacity = capacity * 2 + 4096);
    ssize_t count = MUST(read(STDIN_FILENO, data + *size, capacity - *size - 1), "read standard input");
    *size += count;
    data[*size] = 0;
    if (!count) return data;
  }
}
