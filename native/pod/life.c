/* How the pod's two containers start, meet their supervisor, and end when it has gone. */
#include "guest/guest.h"
#include "pod.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Abstract names. Each is answered once, before anything of the workload runs. */
static const struct sockaddr_un HOLDER = {AF_UNIX, "\0cofferdam-hold"}, INIT = {AF_UNIX, "\0cofferdam-init"};
enum { STOP = 's', CONTINUE = 'c', END = 'e', STOP_AGAIN_MS = 50, MEET_WITHIN_MS = 20000, SILENCE_MS = 150000 };

static void leave(int number) { _exit(128 + number); }

/* With 0 seconds it waits for ever. */
static int await_supervisor(const struct sockaddr_un *name, int seconds) {
  /* PID 1 would otherwise sit out the pod's grace period. */
  signal(SIGTERM, leave);
  int listener = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  MUST(bind(listener, (const struct sockaddr *)name, sizeof *name), "take the name %s", name->sun_path + 1);
  MUST(listen(listener, 1), "listen");
  errno = 0;
  if (poll(&(struct pollfd){listener, POLLIN, 0}, 1, seconds ? seconds * 1000 : -1) <= 0) die("no supervisor came");
  int peer = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "meet the supervisor");
  close(listener);
  /* From now on that period serves to collect the work, and the workload has no signal by which to end its guest. */
  signal(SIGTERM, SIG_DFL);
  return peer;
}

static int meet(const struct sockaddr_un *name) {
  for (uint64_t began = now_ms();; usleep(5000)) {
    int fd = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
    if (!connect(fd, (const struct sockaddr *)name, sizeof *name)) return fd;
    if (now_ms() - began > MEET_WITHIN_MS) die("reach %s", name->sun_path + 1);
    close(fd);
  }
}

/* Copies this program into a volume, beside the empty files that the workload's container mounts one by one. */
int pod_install(const char *directory, int files) {
  static char buffer[1 << 16];
  int from = MUST(open("/proc/self/exe", O_RDONLY), "open the helper");
  int to = MUST(open(format("%s/helper", directory), O_WRONLY | O_CREAT | O_TRUNC, 0755), "write in %s", directory);
  for (ssize_t got; (got = MUST(read(from, buffer, sizeof buffer), "read the helper"));)
    MUST(write_all(to, buffer, got), "copy the helper");
  while (files-- > 0) close(MUST(creat(format("%s/%d", directory, files), 0644), "write in %s", directory));
  return MUST(close(to), "copy the helper");
}

int pod_hold(int seconds) {
  return read(await_supervisor(&HOLDER, seconds), &(char){0}, 1) != 0;
}

int pod_serve(void) {
  meet(&HOLDER);
  return guest_main(3, (char *[]){"guest", "0", "0", NULL});
}

union rights {
  struct cmsghdr header;
  char space[CMSG_SPACE(sizeof(int))];
};

/* A thread of the workload's PID 1, so its signals reach that container's other processes and no further. */
static void *obey(void *argument) {
  int peer = (intptr_t)argument;
  for (char order = CONTINUE;;) {
    /* A stopped process can have arranged to be woken. */
    if (poll(&(struct pollfd){peer, POLLIN, 0}, 1, order == STOP ? STOP_AGAIN_MS : -1) <= 0) {
      if (order == STOP) kill(-1, SIGSTOP);
      continue;
    }
    if (read(peer, &order, 1) != 1) order = END;
    kill(-1, order == STOP ? SIGSTOP : order == CONTINUE ? SIGCONT : SIGKILL);
    if (order == END) check_memory();
    if (order == END || write(peer, &order, 1) != 1) _exit(0);
  }
  return NULL;
}

/* DIRECTORY... -- FULL TASKS DISK [gvisor]: where it can write, how many tasks fill it, and the guest's arguments. */
int pod_init(int seconds, int argc, char **argv) {
  if (getpid() != 1) die("the workload's container shares its processes with another");
  int peer = await_supervisor(&INIT, seconds), channel;
  union rights rights = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
  if (recvmsg(peer, &message, MSG_CMSG_CLOEXEC) != 1 || rights.header.cmsg_type != SCM_RIGHTS) die("take the channel");
  memcpy(&channel, CMSG_DATA(&rights.header), sizeof channel);
  for (int fd = 0; fd < 2; fd++) MUST(dup2(channel, fd), "take the channel");
  close(channel);
  /* The image's variables, and then the shell to offer. An empty one ends the list. */
  for (char **variable = environ; *variable; variable++)
    if (**variable) MUST(write_all(peer, *variable, strlen(*variable) + 1), "report the environment");
  MUST(dprintf(peer, "SHELL=%s%c%c", access("/bin/bash", X_OK) ? "/bin/sh" : "/bin/bash", 0, 0), "report the shell");

  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  int count = 0;
  while (count < argc && strcmp(argv[count], "--")) count++;
  errno = EINVAL;
  if (argc - count < 4) die("read the limits");
  char **directories = memcpy(allocate((count + 1) * sizeof *argv), argv, count * sizeof *argv), **limits = argv + count + 1;
  directories[count] = NULL;
  census_limit = strtoul(limits[0], NULL, 10);
  watch_limits(peer, directories, strtoull(limits[2], NULL, 10));
  if ((errno = pthread_create(&(pthread_t){0}, NULL, obey, (void *)(intptr_t)peer))) die("start a thread");
  return guest_main(argc - count - 1, limits);
}

/* Copies between the two descriptors at `argument` until either ends. */
static void *pass_on(void *argument) {
  const int *ends = argument;
  char buffer[1 << 15];
  for (ssize_t got; (got = read(ends[0], buffer, sizeof buffer)) > 0 && write_all(ends[1], buffer, got) >= 0;) continue;
  shutdown(ends[1], SHUT_WR);
  return NULL;
}

/*
 * Joins stdin and stdout to `init`, and lasts as long as that does. SIGUSR1, SIGUSR2 and SIGTERM become the orders to
 * stop, continue and end, and SIGURG ends it too. What `init` says goes to stderr: its environment, a byte for each
 * order carried out, and one for a limit that has ended it.
 * SIGHUP says that the supervisor is there. A machine that loses power closes no stream, so silence ends the pod too.
 */
int pod_join(void) {
  sigset_t orders;
  sigemptyset(&orders);
  sigaddset(&orders, SIGUSR1);
  sigaddset(&orders, SIGUSR2);
  sigaddset(&orders, SIGTERM);
  sigaddset(&orders, SIGURG);
  sigaddset(&orders, SIGHUP);
  sigprocmask(SIG_BLOCK, &orders, NULL);
  signal(SIGPIPE, SIG_IGN);
  int signals = MUST(signalfd(-1, &orders, 0), "watch signals"), peer = meet(&INIT);
  union rights rights = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  /* gVisor lets the workload open a pipe of its guest's through /proc. Nothing can open a socket. */
  int channel[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, channel), "make the channel");
  memcpy(CMSG_DATA(&rights.header), &channel[1], sizeof(int));
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
  MUST(sendmsg(peer, &message, 0), "hand the channel over");
  close(channel[1]);
  int inward[] = {STDIN_FILENO, channel[0]}, outward[] = {channel[0], STDOUT_FILENO};
  pthread_t in, out;
  if ((errno = pthread_create(&in, NULL, pass_on, inward) ?: pthread_create(&out, NULL, pass_on, outward))) die("start a thread");
  for (;;) {
    struct pollfd watched[] = {{peer, POLLIN, 0}, {signals, POLLIN, 0}};
    struct signalfd_siginfo got;
    char said[4096];
    if (!MUST(poll(watched, 2, SILENCE_MS), "wait")) return kill(getppid(), SIGKILL);
    if (watched[0].revents) {
      ssize_t size = read(peer, said, sizeof said);
      if (size <= 0) return pthread_join(out, NULL);
      MUST(write_all(STDERR_FILENO, said, size), "report");
    } else if (read(signals, &got, sizeof got) > 0 && got.ssi_signo != SIGHUP) {
      send(peer, &(char){got.ssi_signo == SIGUSR1 ? STOP : got.ssi_signo == SIGUSR2 ? CONTINUE : END}, 1, MSG_NOSIGNAL);
    }
  }
}
