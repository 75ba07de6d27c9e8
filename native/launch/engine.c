/* Starts what provides the tier: the container's own init, or a program such as runsc. */
#include "launch.h"
#include "record/record.h"
#include "vm/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int cgroups[8], cgroup_count;

void open_cgroups(void) {
  EACH_STEP(step, "cgroup") {
    errno = E2BIG;
    if (cgroup_count == sizeof cgroups / sizeof *cgroups) die("open cgroups");
    cgroups[cgroup_count++] = MUST(open(step->word[1], O_WRONLY | O_CLOEXEC), "open %s", step->word[1]);
  }
}

static void cover(void) {
  EACH_STEP(step, "cover") MUST(mount("tmpfs", step->word[1], "tmpfs", MS_RDONLY, NULL), "cover %s", step->word[1]);
}

static void confine(int recorder) {
  MUST(unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  MUST(sethostname("cofferdam", strlen("cofferdam")), "set the host name");
  /* A mount that came from a more privileged namespace cannot become the root, but a bind of it can. */
  MUST(mount("/rootfs", "/rootfs", NULL, MS_BIND | MS_REC, NULL), "bind the root file system");
  MUST(chdir("/rootfs"), "enter the root file system");
  enter_tree();
  EACH_STEP(step, "mask") {
    if (mount("/dev/null", step->word[1], NULL, MS_BIND, NULL) < 0 && errno != ENOENT) die("mask %s", step->word[1]);
  }
  cover();
  if (plan_next("mapped-root", NULL)) become_mapped_root();
  else keep_capabilities(0);
  if (recorder < 0) restrict_syscalls();
  else restrict_and_notify(recorder);
}

/* The listener can only be made by the filtered process, and the server must be outside the filter: it is fetched. */
static void start_rename_server(pid_t engine, int report, bool privileged_caller) {
  int number;
  if (read(report, &number, sizeof number) != sizeof number) return;
  int process = MUST(syscall(SYS_pidfd_open, engine, 0), "open the engine");
  int listener = MUST(syscall(SYS_pidfd_getfd, process, number, 0), "fetch the rename listener");
  if (MUST(fork(), "start the rename server") == 0) {
    MUST(dup2(listener, STDIN_FILENO), "keep the rename listener");
    close(STDOUT_FILENO);
    close_from(SUPERVISOR_FD);
    serve_renames(STDIN_FILENO, privileged_caller);
  }
  close(listener);
  close(process);
}

/*
 * Starting runsc waits four times for the kernel's RCU, some 15 ms each. Each of its programs registers for a memory
 * barrier that only its KVM platform uses, and its kernel grows its descriptor table, unless it inherits a large one.
 */
static void hasten_runsc(void) {
  enum { HIGH_DESCRIPTOR = 1000 };
  skip_barrier_registration();
  int null = MUST(open("/dev/null", O_RDONLY), "open /dev/null");
  dup2(null, HIGH_DESCRIPTOR);
  close(null);
}

/* "record" turns on the tier's own source of records, and "paths" has the pairs for `set_paths`. */
static struct recorder plan_recorder(bool is_container, int *engine_end) {
  struct words *paths = plan_next("paths", NULL);
  /* The file servers of the other tiers open a file merely to look at it. */
  struct recorder recorder = {RECORDS_FD, -1, -1, is_container, NO_RENAMES, paths->word + 1, paths->count - 1,
                              is_container ? IN_OPEN : IN_ACCESS};
  MUST(fcntl(RECORDS_FD, F_SETFL, 0), "reach the supervisor");
  set_paths(recorder.pairs, recorder.count);
  int pair[2] = {-1, -1};
  if (plan_next("record", NULL)) {
    if (!is_container && !plan_next("vm", NULL)) recorder.sink = traced_listen();
    else MUST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair), "make a socket pair");
    if (is_container && plan_next("serve-renames", NULL))
      recorder.renames = plan_next("mapped-root", NULL) ? PRIVILEGED_RENAMES : PLAIN_RENAMES;
  }
  recorder.source = pair[0];
  *engine_end = pair[1];
  return recorder;
}

pid_t start_engine(int network) {
  struct words *command = plan_next("container", NULL);
  int records;
  struct recorder recorder = plan_recorder(command, &records);
  bool is_container = command, serves_renames = plan_next("serve-renames", NULL) && !recorder.renames;
  if (!is_container) command = plan_next("engine", NULL);
  int report[2], release[2];
  MUST(pipe2(report, O_CLOEXEC) | pipe2(release, O_CLOEXEC), "make a pipe");
  int namespaces = CLONE_NEWNS | CLONE_NEWUTS | (is_container ? CLONE_NEWPID : 0);
  pid_t engine = MUST(syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0), "start the engine");
  if (engine == 0) {
    for (int index = 0; index < cgroup_count; index++) MUST(write_all(cgroups[index], "0", 1), "join a cgroup");
    MUST(setns(network, CLONE_NEWNET), "join the workload's network");
    MUST(setsid(), "start a session");
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    if (serves_renames) {
      int listener = intercept_renames();
      close(release[1]);
      MUST(write_all(report[1], &listener, sizeof listener), "report the rename listener");
      MUST(read(release[0], &listener, 1), "wait for the rename server");
    }
    if (plan_next("vm", NULL)) run_vm(records);
    if (is_container) {
      confine(records);
    } else {
      cover();
      become(0, 0, true);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    close_from(SUPERVISOR_FD);
    if (plan_next("hasten-runsc", NULL)) hasten_runsc();
    execve(command->word[1], command->word + 1, (char *[]){NULL});
    die("run %s", command->word[1]);
  }
  close(report[1]);
  if (serves_renames) start_rename_server(engine, report[0], !is_container || plan_next("mapped-root", NULL));
  for (int index = 0; index < cgroup_count; index++) close(cgroups[index]);
  close(report[0]);
  close(release[0]);
  close(release[1]);
  close(network);
  close(records);
  recorder_start(recorder);
  return engine;
}
