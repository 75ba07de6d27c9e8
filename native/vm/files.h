/*
 * Serves the workload's file tree to the guest's kernel, in the FUSE protocol. Every request may be hostile. The server
 * is rooted in that tree, follows no link, and keeps no state but names: so another can take over after a restore.
 */
#ifndef COFFERDAM_FILES_H
#define COFFERDAM_FILES_H

#include "vm.h"

#include <linux/fuse.h>
#include <stdio.h>
#include <sys/stat.h>

struct name {
  struct node *parent, *node;
  /* The same file's next hard link. */
  struct name *alias;
  const char *text;
};

/* A file that the guest knows. */
struct node {
  uint64_t id, lookups, children;
  /* What the guest sees as st_ino, which must not change when a restore gives the file a new one. */
  uint64_t number;
  uint32_t type;
  /* The host may change it during a run, so the guest may cache it only briefly. */
  bool shared;
  struct name *names;
  /* `orphan` holds a file that has lost its last name. `fd` is a cache, for the file numbered `opened`. */
  int orphan, fd;
  bool writable;
  uint64_t opened;
};

/* nodes.c. Functions that return a descriptor or a size give -1 and set errno on failure. */
void nodes_open(int proc);
struct node *node_by_id(uint64_t id);
struct node *node_by_name(struct node *parent, const char *text);
struct node *node_at(const char *path);
/* The node for a name that exists, made if need be. */
struct node *node_found(struct node *parent, const char *text, const struct stat *status);
void node_forget(struct node *node, uint64_t lookups);
void name_add(struct node *parent, const char *text, struct node *node);
/* Takes over `orphan`, a descriptor of the file or -1. */
void name_remove(struct node *parent, const char *text, int orphan);
uint64_t number_of(dev_t device, ino_t inode);
/* An O_PATH descriptor, valid until `release_handles`. */
int node_handle(struct node *node);
void release_handles(void);
/* A handle's path below `proc_directory`, for calls that take no O_PATH descriptor. */
extern int proc_directory;
const char *handle_path(int handle);
int node_status(struct node *node, struct stat *status);
/* A regular file's descriptor, which stays the node's. */
int node_file(struct node *node, bool writable);

/* saved.c */
void nodes_save(FILE *file);
void nodes_load(FILE *file);
/* For saved.c: every id is below `node_count`. */
extern uint64_t node_count;
struct node *node_create(uint64_t id);

/* entries.c */
void describe(struct node *node, const struct stat *status, struct fuse_attr *attributes);
uint64_t cache_seconds(const struct node *node);
/* Fills in `entry`, and counts one lookup. */
int look_up(struct node *parent, int directory, const char *text, struct fuse_entry_out *entry);
ssize_t list_entries(struct node *node, const struct fuse_read_in *request, bool with_entries, char *reply);

/* files.c */
void serve_file_request(struct queue *link, const char *message, size_t size);
/* Has the guest look again at the files that the plan wrote, which differ from one run to the next. */
void expire_planned_files(struct queue *link);

#endif
