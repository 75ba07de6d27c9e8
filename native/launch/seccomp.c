#include "launch.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "Cofferdam runs on x86-64 and arm64"
#endif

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

void restrict_syscalls(void) {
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

  struct sock_filter code[BPF_MAXINSNS];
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
  MUST(install(code, count, 0), "install the seccomp filter");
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
  size_t count = sizeof code / sizeof *code;
  /* From Linux 5.19, a signal cannot make the caller repeat a rename that we are already carrying out. */
  int listener = install(code, count, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
  if (listener < 0 && errno == EINVAL) listener = install(code, count, SECCOMP_FILTER_FLAG_NEW_LISTENER);
  return MUST(listener, "intercept renames");
}
