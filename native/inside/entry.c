#include "inside.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

struct name {
  unsigned id;
  char text[64];
};

/* A static program cannot load the system's name services, so it reads their files. */
static const char *name_of(unsigned id, bool is_group) {
  static struct name last[2];
  struct name *name = &last[is_group];
  if (*name->text && name->id == id) return name->text;
  name->id = id;
  FILE *table = fopen(is_group ? "/etc/group" : "/etc/passwd", "re");
  const char *found = NULL;
  for (struct group *row; table && is_group && !found && (row = fgetgrent(table));)
    if (row->gr_gid == id) found = row->gr_name;
  for (struct passwd *row; table && !is_group && !found && (row = fgetpwent(table));)
    if (row->pw_uid == id) found = row->pw_name;
  if (found) snprintf(name->text, sizeof name->text, "%s", found);
  else snprintf(name->text, sizeof name->text, "%u", id);
  if (table) fclose(table);
  return name->text;
}

static void print_metadata(const char *path) {
  static char names[XATTR_LIST_MAX], value[4096];
  ssize_t size = llistxattr(path, names, sizeof names);
  for (char *name = names; size > 0 && name < names + size; name += strlen(name) + 1) {
    if (strncmp(name, METADATA_PREFIX, strlen(METADATA_PREFIX))) continue;
    ssize_t length = lgetxattr(path, name, value, sizeof value);
    if (length >= 0) printf("%s=%.*s\n", name + strlen(METADATA_PREFIX), (int)length, value);
  }
}

int print_entry(const char *tag, const char *path) {
  struct stat status;
  char target[PATH_MAX];
  if (lstat(path, &status) < 0) return -1;
  ssize_t size = S_ISLNK(status.st_mode) ? readlink(path, target, sizeof target) : 0;
  long long modified = status.st_mtim.tv_sec * 1000LL + status.st_mtim.tv_nsec / 1000000;
  printf("%s%c%u %lld %lld%c%s%c", tag, 0, status.st_mode, (long long)status.st_size, modified, 0, path, 0);
  printf("%s%c%s%c", name_of(status.st_uid, false), 0, name_of(status.st_gid, true), 0);
  printf("%.*s%c", size > 0 ? (int)size : 0, target, 0);
  if (S_ISREG(status.st_mode)) print_metadata(path);
  return putchar(0);
}

void print_bare(const char *tag, const char *path) { printf("%s%c%c%s%c%c%c%c%c", tag, 0, 0, path, 0, 0, 0, 0, 0); }

char *join_path(const char *directory, const char *name) {
  return format("%s/%s", strcmp(directory, "/") ? directory : "", name);
}
