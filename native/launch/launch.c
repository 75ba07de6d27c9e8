#include "launch.h"
#include "contain/contain.h"
#include "record/record.h"
#include "snapshot/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static bool has_exited(pid_t engine, int children, int *status) {
  struct signalfd_siginfo signal;
  MUST(read(children, &signal, sizeof signal), "read a signal");
  for (pid_t child; (child = waitpid(-1, status, WNOHANG)) > 0;)
    if (child == engine) return true;
  return false;
}

static void *close_socket(void *fd) { return close(*(int *)fd), NULL; }

static _Noreturn void keep(pid_t engine, int children, int packets) {
  int status = SIGKILL;
  const char *limit = NULL;
  uint64_t next_check = now_ms() + WATCHDOG_PERIOD_MS;
  struct pollfd watched[] = {{SUPERVISOR_FD, POLLIN, 0}, {children, POLLIN, 0}};
  for (;;) {
    heed_kill_switch();
    uint64_t now = now_ms();
    if (now >= next_check) {
      if ((limit = watchdog_verdict(false))) break;
      watchdog_check(false);
      /* Read on the clock, not on arrival, so that a flood of packets cannot keep us busy. */
      report_packets(packets, false);
      now = now_ms();
      next_check = now + WATCHDOG_PERIOD_MS;
    }
    if (poll(watched, 2, next_check - now) <= 0) continue;
    if (watched[1].revents && has_exited(engine, children, &status)) break;
    if (watched[0].revents && !obey_supervisor(engine)) break;
  }
  kill(-1, SIGKILL);
  report_packets(packets, true);
  /* Closing a packet socket waits on the kernel for milliseconds, as gVisor's exit does, so the two wait together. */
  pthread_create(&(pthread_t){0}, NULL, close_socket, &packets);
  while (waitpid(-1, NULL, __WALL) > 0) continue;
  if (!recorder_finish()) tell("{\"type\":\"unheard\"}");
  watchdog_check(true);
  if (limit || (limit = watchdog_verdict(true))) tell("{\"type\":\"limit\",\"limit\":\"%s\"}", limit);
  /* Our exit waits on the kernel for milliseconds, and the supervisor can clean up meanwhile. */
  close(STDERR_FILENO);
  tell("{\"type\":\"stopped\",\"code\":%d}", exit_code(status));
  _exit(0);
}

static _Noreturn void run_keeper(int mapped, bool privileged) {
  char byte;
  if (read(mapped, &byte, 1) != 1) _exit(125);
  become(WORKLOAD_ID, WORKLOAD_ID, privileged);
  /* Changing ids clears both, so they come after. When we die, the kernel kills our whole PID namespace. */
  MUST(prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the launcher");
  MUST(prctl(PR_SET_DUMPABLE, 1), "own our /proc entries");
  if (poll(&(struct pollfd){mapped, 0, 0}, 1, 0) != 0) _exit(125);
  close(PLAN_FD);
  if (!privileged) open_stage();
  int network = build_network(), packets = watch_packets();
  plan_read(mapped);
  close(mapped);

  if (privileged) {
    /* The copy locks the launcher's mounts together, with their flags. */
    MUST(unshare(CLONE_NEWNS), "user namespace: create a mount namespace");
    /* A mount inherited from a more privileged namespace cannot become the root, but a bind of it can. */
    int copy = MUST(syscall(SYS_open_tree, AT_FDCWD, ".", OPEN_TREE_CLONE | AT_RECURSIVE | O_CLOEXEC), "clone the tree");
    MUST(syscall(SYS_move_mount, copy, "", AT_FDCWD, ".", MOVE_MOUNT_F_EMPTY_PATH), "attach the tree");
    MUST(fchdir(copy), "enter the tree");
    close(copy);
  } else {
    build_tree();
  }
  enter_tree();

  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_signal, NULL);
  int children = MUST(signalfd(-1, &child_signal, SFD_CLOEXEC), "watch children");
  umask(022);
  pid_t engine = start_engine(network);
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  keep(engine, children, packets);
}

int launch_main(void) {
  MUST(fcntl(SUPERVISOR_FD, F_SETFL, 0), "reach the supervisor");
  tell("{\"type\":\"hello\"}");
  plan_read(PLAN_FD);
  umask(0);
  /* A crash dump would go to the host's own handler, outside every limit. */
  MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), "turn off core dumps");
  open_cgroups();
  watchdog_open();

  /* Only real root can idmap layers and have directory renames recorded, so it builds the tree before it lets go. */
  uid_t host_id = plan_number("host-id");
  if (host_id) {
    MUST(unshare(CLONE_NEWNS), "user namespace: create a mount namespace");
    open_stage();
  }
  int mapped[2], status;
  MUST(pipe2(mapped, O_CLOEXEC), "make a pipe");
  int namespaces = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | (host_id ? 0 : CLONE_NEWNS);
  pid_t keeper = MUST(syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0), "user namespace: create");
  if (keeper == 0) {
    close(mapped[1]);
    run_keeper(mapped[0], host_id);
  }
  map_ids(keeper);
  /* When the host runs out of memory, the sandbox goes before its supervisor. */
  MUST(write_file(format("/proc/%d/oom_score_adj", keeper), "500"), "set the OOM score");
  MUST(write_all(mapped[1], "", 1), "release the keeper");
  plan_read(PLAN_FD);
  if (host_id) {
    build_tree();
    become(host_id, host_id, true);
  }
  plan_pass_on(mapped[1]);

  /* The keeper reads the end of this pipe as our death, so it is the one descriptor that we keep. */
  MUST(dup2(mapped[1], STDIN_FILENO), "keep the pipe");
  close_from(STDOUT_FILENO);
  return waitpid(keeper, &status, 0) < 0 ? 125 : exit_code(status);
}
