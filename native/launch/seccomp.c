#include "launch.h"
#include "record/record.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW SECCOMP_RET_ALLOW
#define FAIL(code) (SECCOMP_RET_ERRNO | (code))
/* Both end the filter with `action` on a match, and go on otherwise. */
#define WHEN(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), RETURN(action)
#define UNLESS(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(action)
/* Instructions that run only when the loaded word equals `value`. They must end by returning. */
#define CASE(value, ...) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, sizeof((struct sock_filter[]){__VA_ARGS__}) / sizeof(struct sock_filter)), \
      __VA_ARGS__
/* Begins a filter that is a service, not a guard, and so lets another architecture's calls pass. */
#define LOAD_OWN_CALL LOAD(arch), UNLESS(ARCHITECTURE, ALLOW), LOAD(nr)

#define NEW_NAMESPACES \
  (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

static const unsigned allowed[] = {
#include "syscalls.h"
};

static int install(struct sock_filter *code, size_t count, unsigned flags) {
  return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){count, code});
}

static size_t write_allowlist(struct sock_filter *code) {
  const struct sock_filter by_argument[] = {
      LOAD(arch),
      UNLESS(ARCHITECTURE, FAIL(ENOSYS)),
      LOAD(nr),
      CASE(SYS_clone, LOAD(args[0]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, NEW_NAMESPACES), WHEN(0, ALLOW),
           RETURN(FAIL(EPERM))),
      /* Its flags are behind a pointer, out of a filter's reach. Libraries fall back to clone on this error. */
      WHEN(SYS_clone3, FAIL(ENOSYS)),
      CASE(SYS_ioctl, LOAD(args[1]), WHEN(TIOCSTI, FAIL(EPERM)), WHEN(TIOCLINUX, FAIL(EPERM)),
           WHEN(TIOCSETD, FAIL(EPERM)), RETURN(ALLOW)),
      CASE(SYS_socketpair, LOAD(args[0]), WHEN(AF_UNIX, ALLOW), RETURN(FAIL(EAFNOSUPPORT))),
      /* Other families are not held by a network namespace (vsock), or load kernel modules that we have no use for. */
      CASE(SYS_socket, LOAD(args[0]), WHEN(AF_UNIX, ALLOW),
           CASE(AF_NETLINK, LOAD(args[2]), WHEN(NETLINK_ROUTE, ALLOW), WHEN(NETLINK_SOCK_DIAG, ALLOW),
                RETURN(FAIL(EPROTONOSUPPORT))),
           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_INET, 2, 0), UNLESS(AF_INET6, FAIL(EAFNOSUPPORT)), LOAD(args[2]),
           WHEN(0, ALLOW), WHEN(IPPROTO_TCP, ALLOW), WHEN(IPPROTO_UDP, ALLOW), RETURN(FAIL(EPROTONOSUPPORT))),
      /* Asking, the default, and turning address randomisation off as debuggers do. */
      CASE(SYS_personality, LOAD(args[0]), WHEN(0xffffffff, ALLOW), WHEN(0, ALLOW), WHEN(0x0040000, ALLOW),
           RETURN(FAIL(EPERM))),
  };
  enum { LAST_KNOWN = SYS_landlock_restrict_self };
  bool is_allowed[LAST_KNOWN + 1] = {0};
  for (size_t index = 0; index < sizeof allowed / sizeof *allowed; index++) is_allowed[allowed[index]] = true;

  size_t count = 0;
  for (; count < sizeof by_argument / sizeof *by_argument; count++) code[count] = by_argument[count];
  /* Runs of neighbouring numbers with one verdict, in ascending order. */
  for (unsigned number = 0; number <= LAST_KNOWN; number++) {
    if (number < LAST_KNOWN && is_allowed[number] == is_allowed[number + 1]) continue;
    code[count++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, number, 1, 0);
    code[count++] = (struct sock_filter)RETURN(is_allowed[number] ? ALLOW : FAIL(EPERM));
  }
  /* Newer calls, and the x32 ABI, look unimplemented, which every libc copes with. */
  code[count++] = (struct sock_filter)RETURN(FAIL(ENOSYS));
  return count;
}

void restrict_syscalls(void) {
  struct sock_filter code[BPF_MAXINSNS];
  MUST(install(code, write_allowlist(code), 0), "install the seccomp filter");
}

/* Runs the very program that the kernel would, so that the two cannot disagree. */
int refusal_of(const struct seccomp_data *call) {
  static struct sock_filter code[BPF_MAXINSNS];
  if (!code->code) write_allowlist(code);
  uint32_t word = 0;
  for (const struct sock_filter *step = code;; step++) {
    if (step->code == (BPF_LD | BPF_W | BPF_ABS)) memcpy(&word, (const char *)call + step->k, sizeof word);
    else if (step->code == (BPF_ALU | BPF_AND | BPF_K)) word &= step->k;
    else if (step->code == (BPF_JMP | BPF_JEQ | BPF_K)) step += word == step->k ? step->jt : step->jf;
    else if (step->code == (BPF_JMP | BPF_JGT | BPF_K)) step += word > step->k ? step->jt : step->jf;
    else if (step->code == (BPF_RET | BPF_K)) return step->k == ALLOW ? 0 : step->k & SECCOMP_RET_DATA;
    else return EPERM;
  }
}

static int install_listener(struct sock_filter *code, size_t count) {
  /* From Linux 5.19, a signal cannot interrupt a call that we have taken up. */
  int listener = install(code, count, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
  if (listener < 0) listener = install(code, count, SECCOMP_FILTER_FLAG_NEW_LISTENER);
  return MUST(listener, "install a seccomp listener");
}

/* A filter of the workload's own can only stop a call before it is made, and the kernel allows no second listener. */
void restrict_and_notify(int socket) {
#define NOTIFY SECCOMP_RET_USER_NOTIF
#define NOTIFY_OF_OPEN(flags) \
  LOAD(args[flags]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, O_PATH | O_DIRECTORY), WHEN(0, NOTIFY), RETURN(ALLOW)
#define LOAD_HIGH(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + 4)
  const struct sock_filter first[] = {
      LOAD(arch),
      UNLESS(ARCHITECTURE, NOTIFY),
      LOAD(nr),
      CASE(SYS_openat, NOTIFY_OF_OPEN(2)),
#ifdef SYS_open
      CASE(SYS_open, NOTIFY_OF_OPEN(1)),
#endif
      WHEN(SYS_execve, NOTIFY), WHEN(SYS_execveat, NOTIFY), WHEN(SYS_connect, NOTIFY), WHEN(SYS_seccomp, NOTIFY),
      CASE(SYS_prctl, LOAD(args[0]), WHEN(PR_SET_SECCOMP, NOTIFY), RETURN(ALLOW)),
      /* Each new thread tries it first. */
      WHEN(SYS_clone3, FAIL(ENOSYS)),
      /* This limit holds a process's lineage, so setting it succeeds and does nothing. */
      CASE(SYS_setrlimit, LOAD(args[0]), WHEN(RLIMIT_LOCKS, FAIL(0)), RETURN(ALLOW)),
      CASE(SYS_prlimit64, LOAD(args[1]), UNLESS(RLIMIT_LOCKS, ALLOW), LOAD(args[2]), UNLESS(0, FAIL(0)),
           LOAD_HIGH(args[2]), UNLESS(0, FAIL(0)), RETURN(ALLOW)),
  };
  struct sock_filter code[BPF_MAXINSNS], *next = mempcpy(code, first, sizeof first);
  for (const struct file_call *call = file_calls; call->name; call++) {
    const struct sock_filter notify[] = {WHEN(call->number, NOTIFY)};
    next = mempcpy(next, notify, sizeof notify);
  }
  for (struct sock_filter *end = next + write_allowlist(next); next < end; next++)
    if (next->code == (BPF_RET | BPF_K) && next->k != ALLOW) next->k = NOTIFY;
  int listener = install_listener(code, next - code);
  MUST(send_descriptor(socket, listener, "", 1), "hand over the seccomp listener");
  close(listener);
}

void skip_barrier_registration(void) {
  struct sock_filter code[] = {
      LOAD_OWN_CALL,
      UNLESS(SYS_membarrier, ALLOW),
      LOAD(args[0]),
      WHEN(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, FAIL(0)),
      RETURN(ALLOW),
  };
  MUST(install(code, sizeof code / sizeof *code, 0), "install the engine's seccomp filter");
}

/* A mapped root has one id, so these calls would fail, and with them every package manager. They succeed, and do nothing. */
void pretend_ids(void) {
#define PRETEND(name) WHEN(SYS_##name, FAIL(0))
  struct sock_filter code[] = {
      LOAD_OWN_CALL, PRETEND(setuid), PRETEND(setreuid), PRETEND(setresuid),
      PRETEND(setgid), PRETEND(setregid), PRETEND(setresgid), PRETEND(setgroups),
#ifdef SYS_chown
      PRETEND(chown), PRETEND(lchown),
#endif
      PRETEND(fchown), PRETEND(fchownat), RETURN(ALLOW),
  };
  MUST(install(code, sizeof code / sizeof *code, 0), "install the mapped root's seccomp filter");
}

int intercept_renames(void) {
  struct sock_filter code[] = {
      LOAD_OWN_CALL,
#ifdef SYS_rename
      WHEN(SYS_rename, SECCOMP_RET_USER_NOTIF),
#endif
      WHEN(SYS_renameat, SECCOMP_RET_USER_NOTIF),
      WHEN(SYS_renameat2, SECCOMP_RET_USER_NOTIF),
      RETURN(ALLOW),
  };
  return install_listener(code, sizeof code / sizeof *code);
}
