/*
 * Records a workload on gVisor, from the points of pkg/sentry/seccheck. gVisor silently drops a point with a text that
 * is not UTF-8. So what happened is taken from raw points, which hold numbers alone, and the others only add names.
 */
#include "protobuf.h"
#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { CLONE = 2, EXEC = 3, RAW = 6, OPEN = 7, CONNECT = 10 };
enum { CONTEXT = 1, THREAD_ID = 2, GROUP_ID = 4, CWD = 8 };
/* gVisor's highest id. */
enum { TASKS = 1 << 16 };

static struct task {
  struct lineage lineage;
  /* For the call that the thread is in: the file that it opens, and whether its exec has been reported. */
  char *path;
  bool named;
} tasks[TASKS + 1];

static struct task *task_at(uint64_t id) { return &tasks[id <= TASKS ? id : 0]; }

static char *text_of(struct bytes message, unsigned tag, char *text) {
  struct bytes bytes = field_of(message, tag).bytes;
  *(char *)mempcpy(text, bytes.data, bytes.size < PATH_MAX ? bytes.size : PATH_MAX - 1) = 0;
  return text;
}

static void take_exec(struct actor *actor, struct bytes point) {
  enum { BINARY = 2, ARGUMENT = 3 };
  char cwd[PATH_MAX], path[PATH_MAX];
  text_of(field_of(point, CONTEXT).bytes, CWD, cwd);
  actor->program = *text_of(point, BINARY, path) ? absolute_path(cwd, path) : "";
  report_begin(STARTED, actor, task_at(actor->pid)->lineage.image = next_image());
  report_text(cwd, PATH_MAX);
  struct field field;
  for (int count = 0; count <= MOST_ARGUMENTS && next_field(&point, &field); count += field.tag == ARGUMENT)
    if (field.tag == ARGUMENT && !report_text((const char *)field.bytes.data, field.bytes.size)) break;
  report_end();
}

static void take_open(const struct actor *actor, struct task *thread, struct bytes point) {
  enum { DIRECTORY = 4, DIRECTORY_PATH = 5, PATH = 6, FLAGS = 7 };
  char base[PATH_MAX], path[PATH_MAX];
  uint64_t flags = field_of(point, FLAGS).number;
  if (flags & (O_PATH | O_DIRECTORY) || !(may_be_listed(text_of(point, PATH, path)) || opens_to_write(flags))) return;
  if ((int)field_of(point, DIRECTORY).number == AT_FDCWD) text_of(field_of(point, CONTEXT).bytes, CWD, base);
  else text_of(point, DIRECTORY_PATH, base);
  free(thread->path);
  thread->path = format("%s", absolute_path(base, path));
  if (is_watched(thread->path) && (flags & O_ACCMODE) != O_WRONLY) report(OPENED, actor, 0, thread->path, NULL);
}

static void take_file_result(const struct actor *actor, const char *path, const struct seccomp_data *call, int error) {
  const struct file_call *kind = file_call_of(call->nr);
  bool writes = kind->flags < 0 || (call->nr != SYS_openat2 && opens_to_write(call->args[kind->flags]));
  if (writes && (error == EROFS || error == EACCES || (error == EPERM && kind->effect == CHANGES)))
    report(REFUSED_WRITE, actor, error, path, kind->name);
  else if (path && (!error || error == ENOENT) && is_hidden(path) && !is_watched(path))
    report(SOUGHT, actor, error, path, NULL);
}

static void take_raw(struct actor *actor, struct task *thread, struct bytes point) {
  enum { EXIT = 2, ERROR = 2, NUMBER = 4, FIRST_ARGUMENT = 5 };
  struct field exit = field_of(point, EXIT);
  if (!exit.tag) return;
  struct seccomp_data call = {field_of(point, NUMBER).number, ARCHITECTURE, 0, {0}};
  for (int index = 0; index < 6; index++) call.args[index] = field_of(point, FIRST_ARGUMENT + index).number;
  int error = field_of(exit.bytes, ERROR).number;
  if (actor->pid == 1) {
    if (call.nr == SYS_announce) tasks[1].lineage = (struct lineage){call.args[0], 0};
  } else if (call.nr == SYS_execve || call.nr == SYS_execveat) {
    if (!error && !thread->named) take_exec(actor, (struct bytes){0});
  } else if (file_call_of(call.nr)) {
    take_file_result(actor, thread->path, &call, error);
  } else if (refusal_of(&call) || installs_filter(&call) || (call.nr == SYS_clone && error == EAGAIN)) {
    report_call(actor, &call, error);
  }
  free(thread->path);
  thread->path = NULL;
  thread->named = false;
}

void traced_take(const unsigned char *message, size_t size) {
  enum { CREATED_GROUP = 4, ADDRESS = 6 };
  static uint32_t dropped;
  struct {
    uint16_t size, type;
    uint32_t dropped;
  } header;
  if (size < sizeof header) return;
  memcpy(&header, message, sizeof header);
  if (header.size > size) return;
  /* A sandbox that has been restored counts from nought again. */
  if (header.dropped > dropped) report(LOST, NULL, header.dropped - dropped, NULL, NULL);
  dropped = header.dropped;
  struct bytes point = {message + header.size, size - header.size}, context = field_of(point, CONTEXT).bytes;
  uint32_t pid = field_of(context, GROUP_ID).number;
  struct task *thread = task_at(field_of(context, THREAD_ID).number);
  struct actor actor = {pid, task_at(pid)->lineage, ""};
  if (header.type == RAW) {
    take_raw(&actor, thread, point);
  } else if (header.type == CLONE) {
    task_at(field_of(point, CREATED_GROUP).number)->lineage = actor.lineage;
  } else if (header.type == EXEC && pid != 1) {
    take_exec(&actor, point);
    thread->named = true;
  } else if (header.type == OPEN && pid != 1) {
    take_open(&actor, thread, point);
  } else if (header.type == CONNECT) {
    struct bytes address = field_of(point, ADDRESS).bytes;
    report_connection(&actor, address.data, address.size);
  }
}
