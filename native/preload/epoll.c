/*
 * gVisor releases from before May 2023 cannot save a TCP socket that is in an epoll set, which is how most servers
 * wait, and they have no way to list a set. So this keeps the list. On the guest's signal a process takes its sockets
 * out and stops, and when it goes on it puts them back. native/snapshot/servers.c is the other half.
 */
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DESCRIPTORS = 65536, SETS_EACH = 2 };

struct interest {
  int set;
  bool known, taken_out;
  struct epoll_event event;
};

static struct interest (*_Atomic interests)[SETS_EACH];
static atomic_int changing;
static atomic_bool parked;

static int control(int set, int operation, int fd, struct epoll_event *event) {
  return syscall(SYS_epoll_ctl, set, operation, fd, event);
}

static bool is_tcp(int fd) {
  int protocol;
  return !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) && protocol == IPPROTO_TCP;
}

#define EACH_INTEREST(fd, each) \
  for (int fd = 0; fd < DESCRIPTORS; fd++) \
    for (struct interest *each = interests[fd]; each < interests[fd] + SETS_EACH; each++)

/* It does nothing while a thread is changing a set, and the guest then asks again. */
static void park(int number, siginfo_t *signal, void *context) {
  (void)number, (void)context;
  if (signal->si_code != SI_USER || signal->si_pid != 1 || atomic_exchange(&parked, true)) return;
  int cause = errno;
  if (!changing) {
    EACH_INTEREST(fd, each) {
      if (each->known && is_tcp(fd)) each->taken_out = !control(each->set, EPOLL_CTL_DEL, fd, &each->event);
    }
    raise(SIGSTOP);
    EACH_INTEREST(fd, each) {
      if (each->taken_out) each->taken_out = false, control(each->set, EPOLL_CTL_ADD, fd, &each->event);
    }
  }
  errno = cause;
  parked = false;
}

/* SIGURG is ignored by default, so it harms no program that lacks this. One that uses it keeps it. */
static bool prepare(void) {
  if (interests) return true;
  size_t size = DESCRIPTORS * sizeof *interests;
  __typeof__(interests + 0) none = NULL, table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (table == MAP_FAILED) return false;
  if (!atomic_compare_exchange_strong(&interests, &none, table)) return munmap(table, size), true;
  static const struct sigaction action = {.sa_sigaction = park, .sa_flags = SA_SIGINFO | SA_RESTART};
  struct sigaction present;
  if (!sigaction(SIGURG, NULL, &present) && present.sa_handler == SIG_DFL) sigaction(SIGURG, &action, NULL);
  return true;
}

/* The latest comes first, so that what gives way is most likely of a descriptor that has been closed since. */
static void note(int set, int fd, const struct epoll_event *event) {
  struct interest *latest = interests[fd];
  if (latest->known && latest->set != set) latest[1] = *latest;
  else if (latest[1].set == set) latest[1].known = false;
  latest->set = set;
  latest->known = event;
  if (event) latest->event = *event;
}

int epoll_ctl(int set, int operation, int fd, struct epoll_event *event) {
  for (changing++; parked; changing++) {
    changing--;
    usleep(1000);
  }
  int result = control(set, operation, fd, event);
  if (!result && fd < DESCRIPTORS && prepare()) note(set, fd, operation == EPOLL_CTL_DEL ? NULL : event);
  changing--;
  return result;
}
