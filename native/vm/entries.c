/* What the guest is told of a file, and of a directory's entries. */
#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BRIEFLY = 1, FOR_GOOD = 1 << 24 };

uint64_t cache_seconds(const struct node *node) { return node->shared ? BRIEFLY : FOR_GOOD; }

void describe(struct node *node, const struct stat *status, struct fuse_attr *attributes) {
  *attributes = (struct fuse_attr){
      .ino = node->number,
      .size = status->st_size,
      .blocks = status->st_blocks,
      .atime = status->st_atim.tv_sec,
      .mtime = status->st_mtim.tv_sec,
      .ctime = status->st_ctim.tv_sec,
      .atimensec = status->st_atim.tv_nsec,
      .mtimensec = status->st_mtim.tv_nsec,
      .ctimensec = status->st_ctim.tv_nsec,
      .mode = status->st_mode,
      .nlink = status->st_nlink,
      .uid = status->st_uid,
      .gid = status->st_gid,
      /* Programs size their buffers by it, and each write is a round trip. */
      .blksize = 1 << 16,
  };
}

int look_up(struct node *parent, int directory, const char *text, struct fuse_entry_out *entry) {
  struct stat status;
  *entry = (struct fuse_entry_out){.entry_valid = cache_seconds(parent)};
  if (fstatat(directory, text, &status, AT_SYMLINK_NOFOLLOW) < 0) return -1;
  struct node *node = node_found(parent, text, &status);
  node->lookups++;
  entry->nodeid = node->id;
  entry->attr_valid = cache_seconds(node);
  describe(node, &status, &entry->attr);
  return 0;
}

/* A position in a directory is a hash of a name, so it holds whatever is added or removed, and after a restore. */
static uint64_t position_of(const char *name) {
  if (!strcmp(name, ".") || !strcmp(name, "..")) return strlen(name);
  uint64_t hash = 0xcbf29ce484222325u;
  for (; *name; name++) hash = (hash ^ (unsigned char)*name) * 0x100000001b3u;
  return (hash >> 2) + 3;
}

static int by_position(const void *left, const void *right) {
  off_t one = (*(struct dirent **)left)->d_off, other = (*(struct dirent **)right)->d_off;
  return (one > other) - (one < other);
}

/* The directory that was listed last. */
static struct {
  uint64_t number;
  struct dirent **entries;
  int count;
} listing;

static int read_listing(const struct node *node, int directory) {
  while (listing.count > 0) free(listing.entries[--listing.count]);
  free(listing.entries);
  listing.entries = NULL;
  listing.count = scandirat(directory, ".", &listing.entries, NULL, NULL);
  listing.number = listing.count < 0 ? 0 : node->number;
  for (int index = 0; index < listing.count; index++) listing.entries[index]->d_off = position_of(listing.entries[index]->d_name);
  if (listing.count > 0) qsort(listing.entries, listing.count, sizeof *listing.entries, by_position);
  return listing.count;
}

static int first_after(uint64_t position) {
  int low = 0, high = listing.count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if ((uint64_t)listing.entries[middle]->d_off <= position) low = middle + 1;
    else high = middle;
  }
  return low;
}

ssize_t list_entries(struct node *node, const struct fuse_read_in *request, bool with_entries, char *reply) {
  struct stat status;
  int directory = node_status(node, &status);
  if (directory < 0) return -1;
  if ((request->offset == 0 || listing.number != node->number) && read_listing(node, directory) < 0) return -1;
  size_t size = 0, before = with_entries ? sizeof(struct fuse_entry_out) : 0;
  for (int index = first_after(request->offset); index < listing.count; index++) {
    const struct dirent *found = listing.entries[index];
    struct fuse_dirent record = {0, found->d_off, strlen(found->d_name), found->d_type};
    size_t length = before + FUSE_DIRENT_SIZE(&record);
    if (size + length > request->size) break;
    struct fuse_entry_out entry = {0};
    if (with_entries && found->d_off > 2) look_up(node, directory, found->d_name, &entry);
    struct node *known = node_by_name(node, found->d_name);
    record.ino = known ? known->number : number_of(status.st_dev, found->d_ino);
    memset(reply + size, 0, length);
    memcpy(reply + size, &entry, before);
    memcpy(reply + size + before, &record, FUSE_NAME_OFFSET);
    memcpy(reply + size + before + FUSE_NAME_OFFSET, found->d_name, record.namelen);
    size += length;
  }
  return size;
}
