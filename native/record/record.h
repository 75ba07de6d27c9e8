/*
 * The recorder: a thread of the keeper, or of a VM's init, and so out of the workload's reach. It turns what a kernel
 * says of the workload into records for src/isolation/records.ts. It waits for a slow reader and the workload waits
 * for it, so nothing is dropped. What it reads from a workload's memory is evidence only, and decides nothing.
 */
#ifndef COFFERDAM_RECORD_H
#define COFFERDAM_RECORD_H

#include "helper.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <sys/types.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "Cofferdam runs on x86-64 and arm64"
#endif

/* Those before TOUCHED may come from a VM's guest. src/isolation/records.ts has the same order, and each one's texts. */
enum record_kind { STARTED, CALLED, REFUSED_WRITE, SOUGHT, OPENED, CONNECTING, LOST, TOUCHED, MARK, UNWATCHED };
enum { LARGEST_RECORD = 1 << 15, LONGEST_TEXT = 4096, MOST_ARGUMENTS = 256 };

/* A frame whose payload is the last three numbers, and then texts that each end in a NUL. The first is the program. */
struct record {
  uint32_t kind, pid, size, request, image, number;
};

/* Inherited over fork: the guest's request that a process descends from, and the last exec since, or 0. */
struct lineage {
  uint32_t request, image;
};

struct actor {
  uint32_t pid;
  struct lineage lineage;
  const char *program;
};

/* No kernel implements it. The guest, as process 1, makes it to say which request its next child is for. */
#define SYS_announce SYS_nfsservctl

/* report.c: one record at a time, from the recorder's thread alone. */
void report_to(int fd);
void report_begin(enum record_kind kind, const struct actor *actor, uint32_t number);
/* Cuts a long text. Returns false once the record is full. */
bool report_text(const char *text, size_t size);
void report_end(void);
void report(enum record_kind kind, const struct actor *actor, uint32_t number, const char *first, const char *second);
void report_connection(const struct actor *actor, const void *address, size_t size);
/* Passes on a record that a VM's guest made. */
void report_for_guest(const char *data, size_t size);
uint32_t next_image(void);

/* paths.c: `pairs` are a path and "hidden" or "watched". Others are passed over. */
void set_paths(char **pairs, size_t count);
/* A quick test that spares most calls any more work. */
bool may_be_listed(const char *path);
/* Joins the two and removes dots. The result is valid until the next call. */
const char *absolute_path(const char *base, const char *path);
bool is_hidden(const char *absolute);
bool is_watched(const char *absolute);

/* calls.c: the calls that name a file. A call with two names has two entries in a row. */
enum effect { OPENS, CREATES, REMOVES, REPLACES, CHANGES };
struct file_call {
  int number;
  const char *name;
  enum effect effect;
  /* Positions among the arguments, or -1. */
  int directory, path, flags;
};
extern const struct file_call file_calls[];
const struct file_call *file_call_of(int number);
bool opens_to_write(uint64_t flags);
/* Reports a call that is not on the allowlist, or that installs a filter. `error` is 0 if it was carried out. */
void report_call(const struct actor *actor, const struct seccomp_data *call, int error);
bool installs_filter(const struct seccomp_data *call);

/* launch/seccomp.c. `refusal_of` gives the errno that the allowlist has for a call, or 0. */
int refusal_of(const struct seccomp_data *call);
/* Installs the allowlist so that refusals and what is recorded go to a listener, and sends that on the socket. */
void restrict_and_notify(int socket);

/* notified.c: on a Linux kernel, by seccomp notification. */
enum renames { NO_RENAMES, PLAIN_RENAMES, PRIVILEGED_RENAMES };
void notified_open(int listener, enum renames renames);
void notified_serve(int listener);

/* session.c and traced.c: on gVisor, by its trace points. */
#define TRACE_SOCKET "/run/trace"
/* Writes the session's configuration beside the socket, and returns that, listening. */
int traced_listen(void);
void traced_greet(int fd);
void traced_take(const unsigned char *message, size_t size);

/* recorder.c */
struct recorder {
  /* Where records go. Each byte that comes back is answered with a MARK, once all before it has been reported. */
  int output;
  /* `source` brings the seccomp listener if `listens`, and else a VM guest's records. Both are -1 where unused. */
  int source, sink;
  bool listens;
  enum renames renames;
  /* Files to watch from outside, as pairs like those of `set_paths`, and inotify's event for that. */
  char **pairs;
  size_t count;
  uint32_t touch;
};
void recorder_start(struct recorder settings);
/* Reports what is left, once the workload has ended. Returns false if nobody would take it in time. */
bool recorder_finish(void);

#endif
