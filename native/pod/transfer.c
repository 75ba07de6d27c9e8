/* Takes a tree in, and sends it back. src/state/workspace/transfer/format.ts documents the stream. */
#include "pod.h"
#include "workspace/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { END = '.', DIRECTORY = 'd', REGULAR = 'f', LINK = 'l', SAME = '=', LEFT = '!' };
/* A layer's scan reports what lies at these bounds as unsupported, so nothing below that needs to travel. */
enum { LARGEST_PIECE = 1 << 16, MOST_DEPTH = 128, MOST_PATH_BYTES = 2048 };

struct record {
  uint16_t kind, mode;
  uint32_t path_size;
  uint64_t stamp;
  int64_t modified;
};

static char piece[LARGEST_PIECE + 1], path[PATH_MAX];

static void take(void *into, size_t size) {
  errno = 0;
  if (fread(into, 1, size, stdin) != size) die("the stream was cut");
}

static uint32_t take_piece(void) {
  uint32_t size;
  take(&size, sizeof size);
  if (size > LARGEST_PIECE) die("a piece is too large");
  take(piece, size);
  if (size) piece[size] = 0;
  return size;
}

static void make_parents(char *whole) {
  for (char *slash = whole; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    mkdir(whole, 0755);
  }
}

int pod_receive(const char *root) {
  umask(0);
  make_parents(format("%s/", root));
  MUST(chdir(root), "enter %s", root);
  for (struct record record; take(&record, sizeof record), record.kind != END;) {
    if (record.path_size >= sizeof path) die("a path is too long");
    take(path, record.path_size);
    path[record.path_size] = 0;
    struct timespec time = {record.modified / 1000000000, record.modified % 1000000000};
    if (record.kind == DIRECTORY) {
      if (mkdir(path, record.mode | 0700) && errno != EEXIST) die("make %s", path);
    } else if (record.kind == LINK) {
      while (take_piece()) MUST(symlink(piece, path), "make %s", path);
    } else {
      int fd = creat(path, record.mode);
      if (fd < 0) make_parents(path);
      if (fd < 0) fd = MUST(creat(path, record.mode), "make %s", path);
      for (uint32_t size; (size = take_piece());) MUST(write_all(fd, piece, size), "write %s", path);
      MUST(fchmod(fd, record.mode), "set the mode of %s", path);
      if (record.modified > 0) futimens(fd, (struct timespec[]){time, time});
      MUST(close(fd), "write %s", path);
    }
  }
  return 0;
}

static struct {
  uint64_t *known, budget;
  size_t count;
  time_t began;
  /* While it only watches, nothing is sent and the stamps are added up. */
  bool is_watching;
  uint64_t sum;
} sending;

static int by_value(const void *one, const void *other) {
  return (*(const uint64_t *)one > *(const uint64_t *)other) - (*(const uint64_t *)one < *(const uint64_t *)other);
}

static uint64_t stamp_of(const struct stat *status) {
  uint64_t facts[] = {status->st_ino,         status->st_mode,         status->st_size,        status->st_mtim.tv_sec,
                      status->st_mtim.tv_nsec, status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t n = 0; n < sizeof facts; n++) hash = (hash ^ ((uint8_t *)facts)[n]) * 0x100000001b3;
  for (char *next = path; *next; next++) hash = (hash ^ (uint8_t)*next) * 0x100000001b3;
  return hash ?: 1;
}

static void put(int kind, const struct stat *status, uint64_t stamp) {
  if (sending.is_watching) return (void)(sending.sum += stamp_of(status));
  int64_t modified = (uint64_t)status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec;
  fwrite(&(struct record){kind, status->st_mode & 0777, strlen(path), stamp, modified}, sizeof(struct record), 1, stdout);
  fputs(path, stdout);
}

static void put_piece(uint32_t size) {
  fwrite(&size, sizeof size, 1, stdout);
  fwrite(piece, 1, size, stdout);
}

static bool has_gone(void) { return errno == ENOENT || errno == ENOTDIR || errno == ELOOP; }

static void send_leaf(int directory, const char *name, const struct stat *status) {
  uint64_t stamp = stamp_of(status);
  if (!sending.budget || bsearch(&stamp, sending.known, sending.count, sizeof stamp, by_value)) return put(SAME, status, stamp);
  /* A second write within the clock's tick would leave the stamp as it is. */
  if (status->st_ctim.tv_sec + 1 >= sending.began) stamp = 0;
  if (S_ISLNK(status->st_mode)) {
    ssize_t size = readlinkat(directory, name, piece, PATH_MAX - 1);
    put(size > 0 ? LINK : LEFT, status, stamp);
    if (size > 0) put_piece(size), put_piece(0);
    return;
  }
  bool is_closed = !(status->st_mode & S_IRUSR);
  if (is_closed) fchmodat(directory, name, status->st_mode | S_IRUSR, 0);
  int fd = (uint64_t)status->st_size < sending.budget ? openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK) : -1;
  if (is_closed) fchmodat(directory, name, status->st_mode, 0);
  if (fd < 0) return put(LEFT, status, 0);
  put(REGULAR, status, stamp);
  sending.budget -= status->st_size;
  for (off_t left = status->st_size, got = 1; left > 0 && got > 0; left -= got) {
    got = MUST(read(fd, piece, left < LARGEST_PIECE ? left : LARGEST_PIECE), "read %s", path);
    if (got) put_piece(got);
  }
  put_piece(0);
  close(fd);
}

/* The owner may open what the owner has closed. */
static void send_directory(int parent, const char *name, mode_t mode, int depth) {
  bool is_closed = (mode & 0500) != 0500;
  if (is_closed && sending.is_watching) return;
  if (is_closed) fchmodat(parent, name, mode | 0500, 0);
  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  struct listing listing = {0};
  if ((fd < 0 || list_directory(fd, &listing)) && !has_gone()) die("list %s", path);
  size_t length = strlen(path);
  for (struct name *entry; (entry = next_name(&listing)); path[length] = 0) {
    struct stat status;
    snprintf(path + length, sizeof path - length, "%s%s", length ? "/" : "", entry->text);
    if (fstatat(fd, entry->text, &status, AT_SYMLINK_NOFOLLOW)) {
      if (!has_gone()) die("examine %s", path);
    } else if (S_ISDIR(status.st_mode)) {
      put(DIRECTORY, &status, 0);
      if (depth < MOST_DEPTH && strlen(path) < MOST_PATH_BYTES) send_directory(fd, entry->text, status.st_mode, depth + 1);
    } else if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) {
      send_leaf(fd, entry->text, &status);
    }
  }
  free(listing.data);
  close(fd);
  if (is_closed) fchmodat(parent, name, mode, 0);
}

/* Stdin has the stamps that the other side holds, in rising order. With a budget of 0 bytes, all count as held. */
int pod_send(const char *root, uint64_t budget) {
  struct stat status = {0};
  size_t size;
  sending.known = (uint64_t *)read_input(&size);
  sending.count = size / sizeof(uint64_t);
  sending.budget = budget;
  sending.began = time(NULL);
  setvbuf(stdout, NULL, _IOFBF, LARGEST_PIECE);
  if (lstat(root, &status) && !has_gone()) die("examine %s", root);
  if (S_ISDIR(status.st_mode)) send_directory(AT_FDCWD, root, status.st_mode, 0);
  put(END, &status, 0);
  return MUST(fclose(stdout), "send the tree");
}

/* Prints a byte whenever a tree looks changed, so that an idle sandbox sends nothing. It takes a twentieth of the time. */
int pod_watch(char **roots) {
  sending.is_watching = true;
  for (uint64_t before = 0, rest = 0;; before = sending.sum) {
    poll(NULL, 0, 1000 + rest);
    uint64_t began = now_ms();
    sending.sum = 0;
    for (char **root = roots; *root; root++) send_directory(AT_FDCWD, *root, 0500, 0);
    if (sending.sum != before) MUST(write_all(STDOUT_FILENO, "!", 1), "report a change");
    rest = 20 * (now_ms() - began);
  }
}
