/* The one walk at the start of a run. It stats directories only, so it costs no more than `find`. */
#include "workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_PATTERNS 64

/* As manifest.ts reads it. A directory has its whole mode, anything else only its type. */
struct entry {
  struct key key;
  uint32_t parent_inode, mode;
};

struct walk {
  struct entry *entries;
  struct file *files;
  size_t entry_count, file_count;
  char **patterns, **uncopied;
  /* Bit N is set where pattern N allows that first or last byte, which rules out nearly every name at once. */
  uint64_t first[256], last[256];
};

static uint8_t lower(char byte) { return byte >= 'A' && byte <= 'Z' ? byte + 32 : byte; }

static bool glob_matches(const char *pattern, const char *name) {
  for (; *pattern != '*'; pattern++, name++) {
    if ((uint8_t)*pattern != lower(*name)) return false;
    if (!*name) return true;
  }
  for (;; name++) {
    if (glob_matches(pattern + 1, name)) return true;
    if (!*name) return false;
  }
}

static void index_patterns(struct walk *walk) {
  for (int n = 0; walk->patterns[n]; n++) {
    if (n == MAX_PATTERNS) die("more than %d name patterns", MAX_PATTERNS);
    uint8_t first = walk->patterns[n][0], last = strchr(walk->patterns[n], 0)[-1];
    for (int byte = 0; byte < 256; byte++) {
      if (first == '*' || first == byte) walk->first[byte] |= 1ull << n;
      if (last == '*' || last == byte) walk->last[byte] |= 1ull << n;
    }
  }
}

static bool is_wanted(const struct walk *walk, const char *name) {
  uint64_t possible = walk->first[lower(name[0])] & walk->last[lower(strchr(name, 0)[-1])];
  for (; possible; possible &= possible - 1)
    if (glob_matches(walk->patterns[__builtin_ctzll(possible)], name)) return true;
  return false;
}

/* An `uncopied` pattern names a directory, alone or with its parent. */
static bool is_uncopied(const struct walk *walk, const char *path) {
  const char *name = strrchr(path, '/'), *parent = memrchr(path, '/', name - path);
  for (char **pattern = walk->uncopied; *pattern; pattern++)
    if (glob_matches(*pattern, (parent && strchr(*pattern, '/') ? parent : name) + 1)) return true;
  return false;
}

static void report(char kind, const char *directory, const char *name) {
  printf("%c%s%s%s%c", kind, directory, *name ? "/" : "", name, 0);
}

/* Arrays double when their length reaches a power of two. */
static void *grow(void *array, size_t count, size_t size) {
  return count & (count - 1) ? array : reallocate(array, (count ? count * 2 : 1) * size);
}

static size_t add_entry(struct walk *walk, struct entry entry) {
  walk->entries = grow(walk->entries, walk->entry_count, sizeof entry);
  walk->entries[walk->entry_count] = entry;
  return walk->entry_count++;
}

static uint8_t type_of(int directory, const struct name *name) {
  struct stat status;
  if (name->type != DT_UNKNOWN) return name->type;
  return fstatat(directory, name->text, &status, AT_SYMLINK_NOFOLLOW) ? DT_UNKNOWN : IFTODT(status.st_mode);
}

/* Paths and listings are never freed: `files` points into them. */
static void visit(struct walk *walk, int parent, const char *own_name, const char *path, size_t self, bool copied) {
  struct stat status;
  struct listing listing;
  int fd = openat(parent, own_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (fd < 0 && (errno == ENOENT || errno == ENOTDIR)) return;
  if (fd < 0 && errno == EACCES) return report('!', path, "");
  if (fd < 0 || fstat(fd, &status)) die("open %s", path);
  if (list_directory(fd, &listing) && errno != ENOENT) die("list %s", path);
  walk->entries[self].mode = status.st_mode;
  struct key prefix = extend_key(walk->entries[self].key, "/");
  size_t room = PATH_MAX - strlen(path) - 2;

  for (struct name *name; (name = next_name(&listing));) {
    uint8_t type = type_of(fd, name);
    struct key key = extend_key(prefix, name->text);
    size_t entry = add_entry(walk, (struct entry){key, status.st_ino, DTTOIF(type)});
    if (type == DT_SOCK) report('s', path, name->text);
    if (type != DT_DIR && type != DT_REG && type != DT_LNK) continue;
    if (is_wanted(walk, name->text)) report(type == DT_DIR ? 'd' : type == DT_REG ? 'f' : 'l', path, name->text);
    if (type == DT_DIR && strlen(name->text) + NAME_MAX * 2 > room) {
      report('!', path, name->text);
    } else if (type == DT_DIR) {
      char *child = allocate(strlen(path) + strlen(name->text) + 2);
      stpcpy(stpcpy(stpcpy(child, path), "/"), name->text);
      visit(walk, fd, name->text, child, entry, copied && !is_uncopied(walk, child));
    } else if (copied) {
      walk->files = grow(walk->files, walk->file_count, sizeof *walk->files);
      walk->files[walk->file_count++] = (struct file){key, path, name->text};
    }
  }
  close(fd);
}

/* A hash table: the number of buckets, where each one starts and the last ends, then the entries. */
static void write_manifest(const struct walk *walk, const char *path) {
  uint32_t buckets = walk->entry_count / 64 + 1;
  uint32_t *header = allocate((buckets + 2) * sizeof *header), *starts = header + 1;
  struct entry *sorted = allocate(walk->entry_count * sizeof *sorted);
  header[0] = buckets;
  for (size_t n = 0; n < walk->entry_count; n++) starts[walk->entries[n].key.b % buckets]++;
  for (size_t n = 0; n < buckets; n++) starts[n + 1] += starts[n];
  for (size_t n = 0; n < walk->entry_count; n++) sorted[--starts[walk->entries[n].key.b % buckets]] = walk->entries[n];
  int fd = MUST(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create %s", path);
  MUST(write_all(fd, header, (buckets + 2) * sizeof *header), "write %s", path);
  MUST(write_all(fd, sorted, walk->entry_count * sizeof *sorted), "write %s", path);
  MUST(close(fd), "write %s", path);
  free(sorted);
}

/* File times come from the coarse clock. Once that has passed the stamp, every later edit is dated after it. */
static void await_stamp(int64_t stamp) {
  for (int tries = 0; tries < 200; tries++) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (now.tv_sec * 1000000000ll + now.tv_nsec >= stamp) return;
    usleep(250);
  }
}

/* Splits the arguments at the next `--`, and returns what follows it. */
static char **next_group(char **arguments) {
  while (*arguments && strcmp(*arguments, "--")) arguments++;
  if (!*arguments) die("an argument group is missing");
  *arguments = NULL;
  return arguments + 1;
}

/*
 * walk STAMP DIRECTORY ROOT... -- PATTERN... -- UNCOPIED...
 * Prints a kind and a path for each name that matches a pattern, each socket (`s`) and each directory that it could
 * not enter (`!`), then an empty record. With a STAMP other than 0 it records the baseline in DIRECTORY.
 */
int walk_main(int argc, char **argv) {
  if (argc < 4) die("walk: too few arguments");
  int64_t stamp = atoll(argv[1]);
  struct walk *walk = allocate(sizeof *walk);
  walk->patterns = next_group(argv + 3);
  walk->uncopied = next_group(walk->patterns);
  index_patterns(walk);
  /* Where no overlay will be mounted, the caller has put a stand-in there. */
  if (mknod(format("%s/whiteout", argv[2]), S_IFCHR, 0) && errno != EEXIST) die("make a whiteout in %s", argv[2]);
  for (char **root = argv + 3; *root; root++)
    visit(walk, AT_FDCWD, *root, *root, add_entry(walk, (struct entry){key_of(*root), 0, S_IFDIR}), stamp);

  int early = -1;
  if (stamp) {
    write_manifest(walk, format("%s/manifest", argv[2]));
    early = MUST(open(format("%s/early", argv[2]), O_WRONLY | O_CREAT | O_EXCL, 0600), "write in %s", argv[2]);
    await_stamp(stamp);
  }
  putchar(0);
  if (fclose(stdout)) die("report the walk");
  if (stamp) copy_early(early, walk->files, walk->file_count, stamp);
  return 0;
}
