/* Reports what changes in a directory. inotify sees one level, so a recursive watch follows directories as they come and go. */
#include "inside.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

enum { CHANGES = IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE_SELF | IN_MOVE_SELF };

static int events;
static bool is_recursive, has_entries;
/* By watch descriptor. */
static char **paths;
static int known;

static void report(const char *change, const char *path, bool may_exist) {
  if (!has_entries || !may_exist || print_entry(change, path) < 0) print_bare(change, path);
}

/* With `is_new`, what the directory gained before its watch began is reported as created. */
static int watch(const char *path, bool is_top, bool is_new) {
  int descriptor = inotify_add_watch(events, path, CHANGES | IN_ONLYDIR | (is_top ? 0 : IN_DONT_FOLLOW));
  /* One below may have gone already, or be closed to us. Running out of watches would lose events unseen. */
  if (descriptor < 0) return is_top || errno == ENOSPC || errno == ENOMEM ? -1 : 0;
  if (descriptor >= known) {
    paths = reallocate(paths, 2 * (descriptor + 1) * sizeof *paths);
    while (known < 2 * (descriptor + 1)) paths[known++] = NULL;
  }
  bool is_watched = paths[descriptor] && !strcmp(paths[descriptor], path);
  free(paths[descriptor]);
  paths[descriptor] = format("%s", path);
  struct dirent **entries = NULL;
  int count = is_recursive && !is_watched ? scandir(path, &entries, NULL, alphasort) : 0, result = descriptor;
  for (int index = 0; index < count; free(entries[index++])) {
    const struct dirent *entry = entries[index];
    if (result < 0 || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    char *child = join_path(path, entry->d_name);
    if (is_new) report("CREATE", child, true);
    if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && watch(child, false, is_new) < 0) result = -1;
    free(child);
  }
  free(entries);
  return result;
}

static void forget(int descriptor) {
  free(paths[descriptor]);
  paths[descriptor] = NULL;
}

static void forget_below(const char *path) {
  size_t size = strlen(path);
  for (int descriptor = 0; descriptor < known; descriptor++) {
    const char *other = paths[descriptor];
    if (!other || strncmp(other, path, size) || (other[size] && other[size] != '/')) continue;
    inotify_rm_watch(events, descriptor);
    forget(descriptor);
  }
}

static int take(const struct inotify_event *event) {
  if (event->wd >= known || !paths[event->wd]) return 0;
  if (event->mask & IN_IGNORED) forget(event->wd);
  if (!event->len || !*event->name) return 0;
  char *path = join_path(paths[event->wd], event->name);
  bool comes = event->mask & (IN_CREATE | IN_MOVED_TO), is_directory = event->mask & IN_ISDIR;
  if (comes) report("CREATE", path, true);
  if (event->mask & IN_MODIFY) report("WRITE", path, true);
  if (event->mask & IN_ATTRIB) report("CHMOD", path, true);
  if (event->mask & IN_DELETE) report("REMOVE", path, false);
  if (event->mask & IN_MOVED_FROM) report("RENAME", path, false);
  if (is_directory && event->mask & (IN_MOVED_FROM | IN_DELETE)) forget_below(path);
  int result = is_recursive && is_directory && comes ? watch(path, false, true) : 0;
  free(path);
  return result;
}

int watch_directory(const char *path, bool recursive, bool with_entries) {
  static char buffer[1 << 16] __attribute__((aligned(__alignof__(struct inotify_event))));
  is_recursive = recursive;
  has_entries = with_entries;
  int top = (events = inotify_init1(0)) < 0 ? -1 : watch(path, true, false);
  if (top < 0) return -1;
  print_bare("START", path);
  for (ssize_t size; fflush(stdout) == 0;) {
    if ((size = read(events, buffer, sizeof buffer)) < 0 && errno != EINTR) return -1;
    for (ssize_t at = 0; at < size;) {
      const struct inotify_event *event = (void *)(buffer + at);
      at += sizeof *event + event->len;
      if (event->mask & IN_Q_OVERFLOW) return errno = ENOBUFS, -1;
      if (event->wd == top && event->mask & (IN_DELETE_SELF | IN_MOVE_SELF)) {
        report(event->mask & IN_DELETE_SELF ? "REMOVE" : "RENAME", path, false);
        return 0;
      }
      if (take(event) < 0) return -1;
    }
  }
  return -1;
}
