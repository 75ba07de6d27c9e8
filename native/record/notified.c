/*
 * Records a workload on a Linux kernel. The listener hears of a call before it is made, and never of its result: so
 * whether a write or an exec will fail is looked up here, while the call goes ahead whatever was found.
 */
#include "launch/launch.h"
#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

enum { PAGE = 4096, USUAL_TEXT = 256 };

static int proc;
static enum renames renames;
static struct seccomp_notif call;

static const char *entry(const char *name, int fd) {
  static char path[64];
  snprintf(path, sizeof path, fd < 0 ? "%u/%s" : "%u/%s/%d", call.pid, name, fd);
  return path;
}

static char *read_link(const char *name, int fd, char *text) {
  ssize_t size = readlinkat(proc, entry(name, fd), text, PATH_MAX - 1);
  text[size > 0 ? size : 0] = 0;
  return text;
}

/*
 * A process's lineage is kept in its limit on file locks, which Linux ignores, children inherit, and the filter keeps
 * the workload from setting. So it outlasts any ancestor, and needs no word of forks or exits.
 */
static void set_lineage(struct lineage lineage) {
  struct rlimit limit = {(uint64_t)lineage.request << 32 | lineage.image, RLIM_INFINITY};
  prlimit(call.pid, RLIMIT_LOCKS, &limit, NULL);
}

static struct actor *caller(void) {
  static char program[PATH_MAX];
  static struct actor actor;
  char status[2048] = {0};
  int fd = openat(proc, entry("status", -1), O_RDONLY | O_CLOEXEC);
  /* The kernel escapes line breaks in a process's name. The last id on this line is the innermost. */
  const char *line = read(fd, status, sizeof status - 1) > 0 ? strstr(status, "\nNStgid:") : NULL;
  const char *id = line ? memrchr(line, '\t', strcspn(line + 1, "\n") + 1) : NULL;
  close(fd);
  struct rlimit limit = {0};
  prlimit(call.pid, RLIMIT_LOCKS, NULL, &limit);
  uint64_t lineage = limit.rlim_cur == RLIM_INFINITY ? 0 : limit.rlim_cur;
  actor = (struct actor){id ? atoi(id) : 0, {lineage >> 32, lineage}, read_link("exe", -1, program)};
  return &actor;
}

static ssize_t read_memory(uint64_t address, void *data, size_t size) {
  ssize_t got = process_vm_readv(call.pid, &(struct iovec){data, size}, 1, &(struct iovec){(void *)address, size}, 1, 0);
  if (got < 0 && errno == EPERM) report(LOST, NULL, 1, NULL, NULL);
  return got;
}

/* Gives its first PATH_MAX - 1 bytes, or false. No read crosses a page, since the next may not be mapped. */
static bool read_text(uint64_t address, char *text) {
  for (size_t used = 0, size; used < PATH_MAX - 1; used += size) {
    size = PAGE - (address + used) % PAGE;
    size_t most = used ? PATH_MAX - 1 - used : USUAL_TEXT;
    if (size > most) size = most;
    if (read_memory(address + used, text + used, size) <= 0) return false;
    if (memchr(text + used, 0, size)) return true;
  }
  text[PATH_MAX - 1] = 0;
  return true;
}

static const char *spelled_out(int directory, const char *path) {
  char base[PATH_MAX] = "";
  if (*path != '/') read_link(directory == AT_FDCWD ? "cwd" : "fd", directory, base);
  return absolute_path(base, path);
}

/* Absolute paths need none: our root is the workload's, which it cannot change. */
static int open_base(int directory, const char *path) {
  return *path == '/' ? -1 : openat(proc, entry(directory == AT_FDCWD ? "cwd" : "fd", directory), O_PATH | O_CLOEXEC);
}

static bool exists(int base, const char *path, int flags) { return fstatat(base, path, &(struct stat){0}, flags) == 0; }

/* We pass over the modes of the workload's own files, so only the sandbox's walls give an error. */
static int access_error(int base, const char *path, int mode) {
  return syscall(SYS_faccessat2, base, path, mode, AT_EACCESS) < 0 ? errno : 0;
}

static int parent_error(int base, const char *path) {
  char *parent = strdupa(path), *end = strchr(parent, 0);
  while (end > parent + 1 && end[-1] == '/') end--;
  while (end > parent && end[-1] != '/') end--;
  *end = 0;
  return access_error(base, *parent ? parent : ".", W_OK);
}

static int write_error(int base, const char *path, enum effect effect, uint64_t flags) {
  int error = effect == OPENS || effect == CHANGES ? access_error(base, path, W_OK) : ENOENT;
  if (error == ENOENT && effect != CHANGES && (effect != OPENS || flags & O_CREAT)) error = parent_error(base, path);
  if (error != EROFS && error != EACCES) return 0;
  /* Making what is there, as `mkdir -p` does, and removing what is not, would fail anywhere. */
  if (effect == CREATES || effect == REMOVES) return exists(base, path, AT_SYMLINK_NOFOLLOW) == (effect == REMOVES) ? error : 0;
  return error;
}

static bool examine_file(const struct file_call *kind) {
  const __u64 *argument = call.data.args;
  char path[PATH_MAX];
  if (!read_text(argument[kind->path], path)) return false;
  uint64_t flags = kind->flags < 0 ? O_WRONLY | O_CREAT : argument[kind->flags];
  if (kind->number == SYS_openat2 && read_memory(flags, &flags, sizeof flags) < 0) return false;
  bool writes = opens_to_write(flags), listed = kind->effect == OPENS && may_be_listed(path);
  if (!writes && !listed) return false;
  int directory = kind->directory < 0 ? AT_FDCWD : (int)argument[kind->directory], base = open_base(directory, path);
  int error = writes ? write_error(base, path, kind->effect, flags) : 0;
  const char *whole = error || listed ? spelled_out(directory, path) : "";
  if (error) report(REFUSED_WRITE, caller(), error, whole, kind->name);
  else if (listed && is_watched(whole) && (flags & O_ACCMODE) != O_WRONLY) report(OPENED, caller(), 0, whole, NULL);
  else if (listed && is_hidden(whole)) report(SOUGHT, caller(), flags & O_CREAT || exists(base, path, 0) ? 0 : ENOENT, whole, NULL);
  if (base >= 0) close(base);
  return error;
}

/* A search of PATH tries many. But /proc/self leads nowhere for us, so a path through a dead link may well work. */
static bool cannot_run(int base, char *path) {
  struct stat status;
  if (fstatat(base, path, &status, AT_EMPTY_PATH) == 0) return !S_ISREG(status.st_mode) || !(status.st_mode & 0111);
  if (errno != ENOENT && errno != ENOTDIR) return false;
  for (char *slash; !exists(base, path, AT_SYMLINK_NOFOLLOW); *slash = 0)
    if (!(slash = strrchr(path, '/'))) return true;
  return exists(base, path, 0);
}

static void examine_exec(int directory, uint64_t name, uint64_t list) {
  char path[PATH_MAX], text[PATH_MAX];
  if (!read_text(name, path)) *path = 0;
  int base = open_base(directory, path);
  bool fails = *path && cannot_run(base, strcpy(text, path));
  if (base >= 0) close(base);
  struct actor *actor = fails ? NULL : caller();
  if (fails || actor->pid == 1) return;
  uint32_t image = next_image();
  set_lineage((struct lineage){actor->lineage.request, image});
  char *words[MOST_ARGUMENTS + 1];
  size_t count = 0;
  for (uint64_t address; list && count <= MOST_ARGUMENTS; list += sizeof address) {
    if (read_memory(list, &address, sizeof address) <= 0 || !address || !read_text(address, text)) break;
    words[count++] = format("%s", text);
  }
  actor->program = *path || directory != AT_FDCWD ? spelled_out(directory, path) : "";
  report_begin(STARTED, actor, image);
  bool fits = report_text(read_link("cwd", -1, text), PATH_MAX);
  for (size_t index = 0; index < count; index++) {
    fits = fits && report_text(words[index], PATH_MAX);
    free(words[index]);
  }
  report_end();
}

static void examine(void) {
  const __u64 *argument = call.data.args;
  char address[sizeof(struct sockaddr_in6)];
  size_t size = (uint32_t)argument[2] < sizeof address ? (uint32_t)argument[2] : sizeof address;
  if (call.data.nr == SYS_execve) examine_exec(AT_FDCWD, argument[0], argument[1]);
  else if (call.data.nr == SYS_execveat) examine_exec(argument[0], argument[1], argument[2]);
  else if (installs_filter(&call.data)) report_call(caller(), &call.data, 0);
  else if (call.data.nr == SYS_connect && read_memory(argument[1], address, size) > 0 && *address != AF_UNIX)
    report_connection(caller(), address, size);
  for (const struct file_call *kind = file_call_of(call.data.nr); kind && kind->number == call.data.nr; kind++)
    if (examine_file(kind)) break;
}

/* From Linux 6.12, a short time slice gets the processor sooner. Until it does, a signal can interrupt the caller. */
static void ask_for_short_slices(void) {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice, priority;
    uint64_t slice_ns, deadline, period;
  } wish = {sizeof wish, sched_getscheduler(0), .nice = getpriority(PRIO_PROCESS, 0), .slice_ns = 100000};
  syscall(SYS_sched_setattr, 0, &wish, 0);
}

void notified_open(int listener, enum renames wanted) {
  renames = wanted;
  proc = MUST(open("/proc", O_PATH | O_CLOEXEC), "open /proc");
  MUST(unshare(CLONE_FS), "give the recorder a root of its own");
  ask_for_short_slices();
  if (renames) prepare_renames();
  /* From Linux 6.6, the caller hands us its processor, which makes a round trip several times shorter. */
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
}

/* The first call is the guest's own, and comes after its root is in place. */
static void enter_root(void) {
  static bool entered;
  if (entered) return;
  int root = MUST(openat(proc, entry("root", -1), O_PATH | O_CLOEXEC), "open the workload's root");
  MUST(fchdir(root) | chroot("."), "enter the workload's root");
  close(root);
  entered = true;
}

void notified_serve(int listener) {
  call = (struct seccomp_notif){0};
  if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) return;
  enter_root();
  /* The verdict rests on the call's registers alone, which the caller can no longer change. */
  int error = refusal_of(&call.data), result = -1;
  if (!error) examine();
  else if (call.data.nr == SYS_announce && caller()->pid == 1) set_lineage((struct lineage){call.data.args[0], 0});
  else report_call(caller(), &call.data, error);
  const struct file_call *kind = error ? NULL : file_call_of(call.data.nr);
  if (renames && kind && kind[1].number == kind->number) result = serve_rename(&call, renames == PRIVILEGED_RENAMES);
  struct seccomp_notif_resp reply = {.id = call.id};
  if (error || result >= 0) reply.error = -(error ?: result);
  else reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}
