/*
 * The early copy. A three-way merge needs a file as it was at the start, and the host may overwrite it at any moment.
 * So while the sandbox runs, spare time goes to noting every file's size and time, and copying the likeliest to change.
 */
#include "workspace.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_LIMIT (1 << 20)
#define TOTAL_LIMIT (32 << 20)
#define TABLE_LIMIT (256 << 20)
#define REF_SIZE 128

/* As manifest.ts reads it. When `copied` is set, `size` bytes follow. A reader ignores a torn last record. */
struct record {
  struct key key;
  int64_t changed;
  uint64_t size;
  uint32_t mode, copied;
};

struct candidate {
  const struct file *file;
  struct record record;
  int64_t priority;
};

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000ll + time.tv_nsec; }

static int compare_keys(const void *left, const void *right) { return memcmp(left, right, sizeof(struct key)); }

static int compare_priorities(const void *left, const void *right) {
  int64_t a = ((const struct candidate *)left)->priority, b = ((const struct candidate *)right)->priority;
  return (a < b) - (a > b);
}

static const char *path_of(const struct file *file) {
  static char path[PATH_MAX + NAME_MAX + 2];
  stpcpy(stpcpy(stpcpy(path, file->directory), "/"), file->name);
  return path;
}

/* Git's own tables are needed whatever their size. */
static bool is_table(const struct file *file) { return !strcmp(file->name, "index") || !strcmp(file->name, "packed-refs"); }

/* The secrets' paths, ended by an empty one. Without that end the list may be partial, and nothing is copied. */
static struct key *read_secrets(size_t *count) {
  size_t size;
  char *input = read_input(&size), *path = input;
  struct key *keys = allocate(size * sizeof *keys);
  for (*count = 0; path < input + size && *path; path = strchr(path, 0) + 1) keys[(*count)++] = key_of(path);
  if (path >= input + size) exit(0);
  qsort(keys, *count, sizeof *keys, compare_keys);
  return keys;
}

/* A secret may be a whole directory. */
static bool is_secret(const char *path, const struct key *secrets, size_t count) {
  for (struct key key = key_of(""); count && *path; path++) {
    key = extend_key(key, (char[]){*path, 0});
    if ((!path[1] || path[1] == '/') && bsearch(&key, secrets, count, sizeof key, compare_keys)) return true;
  }
  return false;
}

static bool read_unchanged(const struct candidate *candidate, char *content) {
  const char *path = path_of(candidate->file);
  ssize_t size = candidate->record.size;
  struct stat status;
  if (S_ISLNK(candidate->record.mode)) {
    if (readlink(path, content, size) != size) return false;
  } else {
    int fd = open_exactly(path, O_RDONLY | O_NONBLOCK);
    if (fd < 0) return false;
    ssize_t count = read(fd, content, size);
    close(fd);
    if (count != size) return false;
  }
  return !lstat(path, &status) && nanoseconds(status.st_ctim) == candidate->record.changed;
}

void copy_early(int out, const struct file *files, size_t count, int64_t stamp) {
  size_t secret_count, kept = 0;
  struct key *secrets = read_secrets(&secret_count);
  struct candidate *candidates = allocate(count * sizeof *candidates);
  FILE *stream = fdopen(out, "w");
  if (!stream) die("write the early copy");
  /* The workload comes first, but an idle priority would leave a busy machine with no bases at all. */
  if (count > 2000) setpriority(PRIO_PROCESS, 0, 10);

  for (const struct file *file = files; file < files + count; file++) {
    struct stat status;
    if (is_secret(path_of(file), secrets, secret_count)) continue;
    if (lstat(path_of(file), &status) || nanoseconds(status.st_ctim) >= stamp) continue;
    struct record record = {file->key, nanoseconds(status.st_ctim), status.st_size, status.st_mode, false};
    fwrite(&record, sizeof record, 1, stream);
    if (status.st_size > (is_table(file) ? TABLE_LIMIT : FILE_LIMIT)) continue;
    /* Git can supply what was committed, so the newest files, which may not be, come first. */
    int64_t priority = is_table(file) ? INT64_MAX : status.st_size <= REF_SIZE ? stamp : record.changed;
    candidates[kept++] = (struct candidate){file, record, priority};
  }
  fflush(stream);

  qsort(candidates, kept, sizeof *candidates, compare_priorities);
  size_t total = 0;
  for (struct candidate *next = candidates; next < candidates + kept && total < TOTAL_LIMIT; next++) {
    char *content = allocate(next->record.size);
    if (read_unchanged(next, content)) {
      next->record.copied = true;
      fwrite(&next->record, sizeof next->record, 1, stream);
      fwrite(content, 1, next->record.size, stream);
      if (fflush(stream)) die("write the early copy");
    }
    if (!is_table(next->file)) total += next->record.size + REF_SIZE;
    free(content);
  }
}
