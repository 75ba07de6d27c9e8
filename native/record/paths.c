/* The hidden and the watched paths. They are matched by spelling, since a hidden file is not there to be looked up. */
#include "record.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct list {
  const char **text;
  size_t count;
};

/* Replaced whole when a VM is restored, while the recorder may be reading it. */
static struct lists {
  struct list hidden, watched, names;
} none, *_Atomic lists = &none;

static int by_text(const void *left, const void *right) { return strcmp(*(char **)left, *(char **)right); }

static bool holds(const struct list *list, const char *text) {
  return list->count && bsearch(&text, list->text, list->count, sizeof text, by_text);
}

void set_paths(char **pairs, size_t count) {
  struct lists *made = allocate(sizeof *made);
  struct list *all[] = {&made->hidden, &made->watched, &made->names};
  for (int index = 0; index < 3; index++) all[index]->text = allocate(count * sizeof(char *));
  for (size_t at = 0; at + 1 < count; at += 2) {
    struct list *list = !strcmp(pairs[at + 1], "hidden") ? all[0] : !strcmp(pairs[at + 1], "watched") ? all[1] : NULL;
    if (!list) continue;
    char *path = format("%s", pairs[at]);
    list->text[list->count++] = path;
    made->names.text[made->names.count++] = basename(path);
  }
  for (int index = 0; index < 3; index++) qsort(all[index]->text, all[index]->count, sizeof(char *), by_text);
  lists = made;
}

bool may_be_listed(const char *path) {
  char name[NAME_MAX + 1];
  for (size_t size; *path; path += size + (path[size] == '/')) {
    if ((size = strcspn(path, "/")) > NAME_MAX) return false;
    *(char *)mempcpy(name, path, size) = 0;
    if (holds(&lists->names, name)) return true;
  }
  return false;
}

const char *absolute_path(const char *base, const char *path) {
  static char result[2 * PATH_MAX + 4];
  size_t used = 0;
  const char *parts[] = {*path == '/' ? "" : base, path};
  for (int index = 0; index < 2; index++) {
    const char *next = parts[index];
    for (size_t size; *next; next += size + (next[size] == '/')) {
      size = strcspn(next, "/");
      if (size == 2 && !strncmp(next, "..", 2)) {
        while (used > 0 && result[--used] != '/') continue;
      } else if (size > (*next == '.') && used + size + 2 < sizeof result) {
        result[used++] = '/';
        memcpy(result + used, next, size);
        used += size;
      }
    }
  }
  result[used] = 0;
  return used ? result : "/";
}

bool is_hidden(const char *absolute) {
  char *path = strdupa(absolute);
  for (char *slash; !holds(&lists->hidden, path); *slash = 0)
    if (!(slash = strrchr(path, '/'))) return false;
  return true;
}

bool is_watched(const char *absolute) { return holds(&lists->watched, absolute); }
