/*
 * Stands in the engine's place, as runsc's parent. A checkpoint ends runsc's sandbox, which is when the files are
 * copied. So this process keeps the channel open, and restores the sandbox in the same namespaces afterwards.
 */
#include "launch/launch.h"
#include "snapshot.h"
#include "vm/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_IMAGE "/checkpoint"
enum { KEEPER = 1, SPARE_BYTES = 16 << 20, RELAYED_BYTES = 1 << 17 };

static char **command;
static int command_size;
static sigset_t awaited;

/* For each standard stream: the supervisor's socket, our end of runsc's, and the thread between the two. */
static struct stream {
  int outer, inner;
  pthread_t thread;
} streams[3];

static void *relay(void *argument) {
  struct stream *stream = argument;
  int from = stream == streams ? stream->outer : stream->inner, to = stream == streams ? stream->inner : stream->outer;
  char *data = allocate(RELAYED_BYTES);
  for (ssize_t size; (size = read(from, data, RELAYED_BYTES)) > 0 && write_all(to, data, size) == 0;) continue;
  return free(data), NULL;
}

/* The last output still goes out, but a process that runsc left behind is not waited for. */
static void finish_output(void) {
  struct timespec deadline = {time(NULL) + 2, 0};
  for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
    shutdown(fd, SHUT_WR);
    pthread_timedjoin_np(streams[fd].thread, NULL, &deadline);
  }
}

/*
 * gVisor shuts its sockets down as a sandbox ends, so each sandbox gets new ones. Pipes would last, but the workload
 * could open those through /proc, and speak for the guest.
 */
static void renew_streams(void) {
  for (int fd = 0, pair[2]; fd < 3; fd++) {
    struct stream *stream = &streams[fd];
    bool is_first = !stream->outer;
    if (is_first) {
      stream->outer = MUST(fcntl(fd, F_DUPFD_CLOEXEC, 0), "keep the channel");
      stream->inner = MUST(fcntl(fd, F_DUPFD_CLOEXEC, 0), "keep the channel");
      MUST(fcntl(fd, F_SETFL, 0), "make the channel block");
    }
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), "make a socket pair");
    MUST(dup3(pair[0], stream->inner, O_CLOEXEC) | dup2(pair[1], fd), "replace the channel");
    close(pair[0]);
    close(pair[1]);
    /* The thread that waits for the supervisor outlasts each sandbox. */
    if ((is_first || fd != STDIN_FILENO) && (errno = pthread_create(&stream->thread, NULL, relay, stream))) die("relay");
  }
}

/* Saved processes have these mapped, so the very same files must be there at a restore, whichever release makes it. */
static bool keep_own_file(const char *name) {
  int from = open(format("/rootfs/.cofferdam/%s", name), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
  int to = open(format(OWN_IMAGE "/%s", name), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
  ssize_t size;
  while ((size = sendfile(to, from, NULL, SPARE_BYTES)) > 0) continue;
  close(from);
  return close(to) == 0 && size == 0;
}

static pid_t start(char *verb, const char *image) {
  pid_t child = MUST(fork(), "start runsc");
  if (child) return child;
  char **argv = allocate((command_size + 5) * sizeof *argv), **next = mempcpy(argv, command, command_size * sizeof *argv);
  *next++ = verb;
  if (image) *next++ = format("--image-path=%s", image);
  if (strcmp(verb, "checkpoint")) *next++ = "--bundle=/bundle";
  else dup2(STDERR_FILENO, STDOUT_FILENO);
  *next = "sandbox";
  sigprocmask(SIG_UNBLOCK, &awaited, NULL);
  execv(argv[0], argv);
  die("run %s", argv[0]);
}

static enum saving save(pid_t sandbox) {
  struct statfs disk;
  int status;
  /* Older releases end the sandbox even when they could not write its image. */
  MUST(statfs(OWN_IMAGE, &disk), "measure the disk");
  if ((uint64_t)disk.f_bavail * disk.f_bsize < measure_memory(false) + SPARE_BYTES) return NO_ROOM;
  if (!keep_own_file("helper") || !keep_own_file("gvisor-preload.so")) return NOT_SAVED;
  MUST(waitpid(start("checkpoint", OWN_IMAGE), &status, 0), "wait for the checkpoint");
  if (status) return NOT_SAVED;
  MUST(waitpid(sandbox, NULL, 0), "wait for runsc");
  finish_output();
  renew_streams();
  return SAVED;
}

/* runsc took the link's addresses for its own network stack, and will look for them there again. */
static void renew_link(void) {
  int index = if_nametoindex("eth0"), fd = MUST(socket(AF_INET, SOCK_DGRAM, 0), "open a socket");
  if (index) MUST(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "eth0"}), "take the link down");
  close(fd);
  build_guest_network(index);
}

/* runsc IMAGE PROGRAM FLAG..., where IMAGE is the directory to restore from, or empty */
int runsc_main(int argc, char **argv) {
  errno = EINVAL;
  if (argc < 3) die("start runsc");
  command = argv + 2;
  command_size = argc - 2;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  sigaddset(&awaited, SIGPIPE);
  sigaddset(&awaited, SIGUSR1);
  sigaddset(&awaited, SIGUSR2);
  sigprocmask(SIG_BLOCK, &awaited, NULL);
  renew_streams();
  pid_t sandbox = *argv[1] ? start("restore", argv[1]) : start("run", NULL);
  int status;
  while (!sandbox || waitpid(sandbox, &status, WNOHANG) <= 0) {
    int number = sigwaitinfo(&awaited, NULL);
    if (number == SIGUSR1 && sandbox) {
      enum saving outcome = save(sandbox);
      if (outcome == SAVED) sandbox = 0;
      sigqueue(KEEPER, SIGUSR1, (union sigval){.sival_int = outcome});
    } else if (number == SIGUSR2 && !sandbox) {
      renew_link();
      sandbox = start("restore", OWN_IMAGE);
    }
  }
  finish_output();
  return exit_code(status);
}
