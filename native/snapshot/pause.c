/* Parents stop first and go on last, so that no shell sees its job stop. What was stopped already stays so. */
#include "launch/launch.h"
#include "snapshot.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Below the keeper come our own process, runsc, and then gVisor's kernel and its file server. */
enum { STUB_DEPTH = 4 };

static pid_t *stopped;
static size_t count;

/* The kernel escapes line breaks in a process's name, so the workload cannot forge a field. */
static const char *field(const char *status, const char *label) {
  const char *line = strstr(status, label);
  return line ? line + strlen(label) : "";
}

static bool is_stub(pid_t pid) {
  if (!plan_next("traced-stubs", NULL)) return false;
  for (int depth = 1; depth < STUB_DEPTH && pid > 1; depth++) pid = atoi(field(status_of(pid), "\nPPid:\t"));
  return pid > 1;
}

static void remember(pid_t pid) {
  for (size_t index = 0; index < count; index++)
    if (stopped[index] == pid) return;
  if (count % 256 == 0) stopped = reallocate(stopped, (count + 256) * sizeof *stopped);
  stopped[count++] = pid;
}

/*
 * Gives whether a thread has yet to stop. One that waits in the kernel does so before it runs the workload's code.
 * gVisor's ptrace platform keeps the threads of its stubs stopped for its own ends, and SIGCONT would let them loose.
 * So a stub's running thread is only interrupted: it then waits for gVisor's kernel, which is stopped.
 */
static bool stop_process(pid_t pid) {
  char *path = format("/proc/%d/task", pid);
  DIR *threads = opendir(path);
  bool stub = is_stub(pid), runs = false, waits = false;
  for (struct dirent *entry; threads && (stub || !runs) && (entry = readdir(threads));) {
    pid_t thread = atoi(entry->d_name);
    const char *status = thread ? status_of(thread) : "";
    char state = *field(status, "\nState:\t");
    if (!stub) runs = state == 'R' || state == 'S', waits |= state == 'D';
    else if (state == 'R' && atoi(field(status, "\nTracerPid:\t"))) runs |= tgkill(pid, thread, SIGSTOP) == 0;
  }
  if (threads) closedir(threads);
  free(path);
  if (stub || !(runs || waits)) return runs;
  if (kill(pid, SIGSTOP) < 0) return false;
  remember(pid);
  return runs;
}

bool stop_processes(void) {
  bool any = false;
  pid_t *pids = list_processes();
  for (pid_t *pid = pids; *pid; pid++) any |= stop_process(*pid);
  free(pids);
  return any;
}

void halt_processes(unsigned milliseconds) {
  uint64_t end = now_ms() + milliseconds;
  for (unsigned wait = 200; stop_processes() && now_ms() < end; wait += 200) usleep(wait);
}

void continue_processes(void) {
  while (count > 0) kill(stopped[--count], SIGCONT);
}
