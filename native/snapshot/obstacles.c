/* gVisor cannot save some things, and older releases end the sandbox when they meet one. So the guest looks first. */
#include "snapshot.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LISTED = 256, TCP_CLOSED = 7, TCP_LISTENING = 10 };

/* What lives in gVisor's own memory is saved with that. */
static bool is_lost(const char *path) {
  static const char *const in_memory[] = {"/dev/", "/memfd:", "/SYSV", "/proc/", "/[aio]"};
  for (size_t index = 0; index < sizeof in_memory / sizeof *in_memory; index++)
    if (!strncmp(path, in_memory[index], strlen(in_memory[index]))) return false;
  return *path == '/' && strstr(path, " (deleted)");
}

static bool leads_to_lost(char *link, char *path) {
  ssize_t size = readlink(link, path, PATH_MAX - 1);
  free(link);
  path[size > 0 ? size : 0] = 0;
  return is_lost(path);
}

static FILE *open_table(char *path) {
  FILE *table = fopen(path, "re");
  free(path);
  return table;
}

/* Leaves the file's name in `path`. */
static bool holds_lost_file(pid_t pid, char *path) {
  bool found = leads_to_lost(format("/proc/%d/cwd", pid), path);
  char *directory = format("/proc/%d/fd", pid);
  DIR *descriptors = opendir(directory);
  for (struct dirent *entry; !found && descriptors && (entry = readdir(descriptors));)
    found = leads_to_lost(format("%s/%s", directory, entry->d_name), path);
  if (descriptors) closedir(descriptors);
  free(directory);
  FILE *maps = open_table(format("/proc/%d/maps", pid));
  for (char line[PATH_MAX]; !found && maps && fgets(line, sizeof line, maps);)
    found = sscanf(line, "%*[^/]%[^\n]", path) == 1 && is_lost(path);
  if (maps) fclose(maps);
  return found;
}

/* Those to a made-up address. The last word of one is written with its first byte, 198, last. */
static void list_connections(const char *family, FILE *list, unsigned *count) {
  FILE *table = open_table(format("/proc/net/%s", family));
  unsigned own_port, port, state;
  for (char line[512], remote[33]; table && *count < MOST_LISTED && fgets(line, sizeof line, table);) {
    if (sscanf(line, "%*d: %*[0-9A-F]:%x %32[0-9A-F]:%x %x", &own_port, remote, &port, &state) != 4) continue;
    const char *end = strchr(remote, 0);
    if (state == TCP_CLOSED || state == TCP_LISTENING || end - remote < 8 || strcmp(end - 2, "C6")) continue;
    fprintf(list, "%s%04X%04X ", end - 8, port, own_port);
    ++*count;
  }
  if (table) fclose(table);
}

char *find_obstacle(void) {
  char path[PATH_MAX], *obstacle = NULL;
  pid_t *pids = list_processes();
  for (pid_t *pid = pids; *pid && !obstacle; pid++)
    if (holds_lost_file(*pid, path)) obstacle = format("process %d still uses a deleted file, %s", *pid, path);
  free(pids);
  if (obstacle) return obstacle;
  size_t size;
  unsigned count = 0;
  FILE *list = open_memstream(&obstacle, &size);
  if (!list) die("list connections");
  list_connections("tcp", list, &count);
  list_connections("tcp6", list, &count);
  fclose(list);
  return obstacle;
}
