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
#include <string.h>
#include <sys/ioctl.h>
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

static void *relay(void *ends) {
  int from = ((int *)ends)[0], to = ((int *)ends)[1];
  char *data = allocate(RELAYED_BYTES);
  for (ssize_t size; (size = read(from, data, RELAYED_BYTES)) > 0 && write_all(to, data, size) == 0;) continue;
  close(to);
  return NULL;
}

/* Our streams are sockets, which gVisor would shut down as its sandbox ends. So it is given pipes. */
static pthread_t relay_stream(int stream) {
  int pipe_ends[2], *ends = allocate(2 * sizeof *ends);
  bool is_output = stream != STDIN_FILENO;
  pthread_t thread;
  MUST(pipe2(pipe_ends, O_CLOEXEC), "make a pipe");
  ends[is_output] = MUST(fcntl(stream, F_DUPFD_CLOEXEC, 0), "keep the channel");
  ends[!is_output] = pipe_ends[!is_output];
  MUST(fcntl(stream, F_SETFL, 0) | dup2(pipe_ends[is_output], stream), "replace the channel");
  close(pipe_ends[is_output]);
  if ((errno = pthread_create(&thread, NULL, relay, ends))) die("relay the channel");
  return thread;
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
  MUST(waitpid(start("checkpoint", OWN_IMAGE), &status, 0), "wait for the checkpoint");
  if (status) return NOT_SAVED;
  MUST(waitpid(sandbox, NULL, 0), "wait for runsc");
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
  sigaddset(&awaited, SIGUSR1);
  sigaddset(&awaited, SIGUSR2);
  sigprocmask(SIG_BLOCK, &awaited, NULL);
  relay_stream(STDIN_FILENO);
  pthread_t output = relay_stream(STDOUT_FILENO), errors = relay_stream(STDERR_FILENO);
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
  /* The last output still goes out, but a process that runsc left behind is not waited for. */
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  struct timespec deadline = {time(NULL) + 2, 0};
  pthread_timedjoin_np(output, NULL, &deadline);
  pthread_timedjoin_np(errors, NULL, &deadline);
  return exit_code(status);
}
