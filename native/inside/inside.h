/* What the server's file API runs inside a sandbox, as the workload. src/server/e2b/files/helper.ts reads the output. */
#ifndef COFFERDAM_INSIDE_H
#define COFFERDAM_INSIDE_H

#include "helper.h"

#include <stdbool.h>

#define METADATA_PREFIX "user.e2b."

/*
 * entry.c: prints one record, if `path` exists. Each of its seven fields ends with a NUL: `tag`; the mode, size and
 * modification time; the path; the owner; the group; a link's target; and the metadata, as lines of NAME=VALUE.
 */
int print_entry(const char *tag, const char *path);
/* A record with a tag and a path alone. */
void print_bare(const char *tag, const char *path);
char *join_path(const char *directory, const char *name);

/* watch.c: returns 0 once the directory is gone, and otherwise only on failure. */
int watch_directory(const char *path, bool recursive, bool with_entries);

int inside_main(int argc, char **argv);

#endif
