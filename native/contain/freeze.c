/*
 * On the host's kernel SIGSTOP is no freeze: a timer or a sibling can send SIGCONT. Nothing but SIGKILL wakes a thread
 * that a tracer has interrupted. The tracer is a process of its own, whose death lets all go with their signals intact.
 */
#include "contain.h"
#include "launch/launch.h"
#include "snapshot/snapshot.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { GENTLE_PASSES = 4, PATIENCE_MS = 200 };

static volatile sig_atomic_t ordered;
static bool frozen, swept;
static pid_t tracer;

/* An interrupted thread first finishes its system call, which may be a fork. A vfork's parent waits for good. */
static bool has_yet_to_stop(pid_t thread, bool patient) {
  const char *status = status_of(thread), *traced = strstr(status, "\nTracerPid:\t");
  if (!traced || atoi(strchr(traced, '\t')) != getpid()) return false;
  return strstr(status, "\nState:\tR") || (patient && strstr(status, "\nState:\tD"));
}

struct pass {
  /* Of the threads that it met. */
  uint64_t digest;
  bool is_still;
};

/* A thread that cannot be traced is left to SIGSTOP. */
static struct pass interrupt_all(bool patient) {
  struct pass pass = {1, true};
  pid_t *pids = list_processes();
  for (pid_t *pid = pids; *pid; pid++) {
    char *path = format("/proc/%d/task", *pid);
    DIR *threads = *pid == getpid() ? NULL : opendir(path);
    pass.digest = pass.digest * 1000003 + *pid;
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
      pid_t thread = atoi(entry->d_name);
      if (!thread) continue;
      if (ptrace(PTRACE_SEIZE, thread, 0, 0) == 0) ptrace(PTRACE_INTERRUPT, thread, 0, 0);
      pass.is_still = pass.is_still && !has_yet_to_stop(thread, patient);
      pass.digest = pass.digest * 1000003 + thread;
    }
    if (threads) closedir(threads);
    free(path);
  }
  free(pids);
  return pass;
}

static _Noreturn void hold(int report) {
  MUST(dup2(report, STDIN_FILENO), "keep the pipe");
  close_from(SUPERVISOR_FD);
  uint64_t began = now_ms();
  unsigned changes = 0;
  for (struct pass last = {0}, pass;; last = pass) {
    pass = interrupt_all(now_ms() - began < PATIENCE_MS);
    if (pass.digest == last.digest && last.is_still) break;
    if (pass.digest == last.digest) usleep(500);
    /* A process that forks and exits faster than /proc can be read does not outrun a signal to all. */
    else if (++changes > GENTLE_PASSES) kill(-1, SIGSTOP);
  }
  MUST(write_all(STDIN_FILENO, &(bool){changes > GENTLE_PASSES}, sizeof(bool)), "report the freeze");
  for (;;) pause();
}

static void start_tracer(void) {
  int report[2];
  if (pipe2(report, O_CLOEXEC) < 0) return;
  if ((tracer = fork()) == 0) hold(report[1]);
  close(report[1]);
  struct pollfd answer = {report[0], POLLIN, 0};
  uint64_t end = now_ms() + LONGEST_HALT_MS;
  while (poll(&answer, 1, 100) <= 0 && now_ms() < end) continue;
  if (!answer.revents || read(report[0], &swept, sizeof swept) != sizeof swept) swept = true;
  close(report[0]);
}

void freeze(void) {
  if (!frozen && plan_next("container", NULL)) start_tracer();
  frozen = true;
  halt_processes(LONGEST_HALT_MS);
}

void thaw(void) {
  if (ordered) return;
  continue_processes();
  if (tracer > 0 && waitpid(tracer, NULL, WNOHANG) == 0) kill(tracer, SIGKILL), waitpid(tracer, NULL, 0);
  if (swept) kill(-1, SIGCONT);
  frozen = swept = false;
  tracer = 0;
}

bool is_frozen(void) { return frozen; }

static void take_order(int number) { ordered = number; }

void heed_kill_switch(void) {
  static bool listening;
  if (!listening) listening = !sigaction(SIGTSTP, &(struct sigaction){.sa_handler = take_order, .sa_flags = SA_RESTART}, NULL);
  if (ordered && !frozen) freeze();
}
