#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

/* A SPAWN frame's words. The arguments follow them, and then the environment. COLUMNS is 0 for no terminal. */
enum { DIRECTORY, COLUMNS, ROWS, SEPARATE_ERRORS, ARGUMENT_COUNT, FIXED_WORDS };
enum { NUDGE_MS = 20, MOST_NUDGES = 10 };

/* What a new process needs. It may share our memory, so it allocates none. */
struct child {
  const char *directory;
  char **argv, **variables;
  int *streams, master, slave;
  bool edit_lines;
};

static _Noreturn void fail(int code, const char *name, const char *cause) {
  const char *parts[] = {"cofferdam: ", name, ": ", cause, "\n"};
  for (size_t at = 0; at < sizeof parts / sizeof *parts; at++) write_all(STDERR_FILENO, parts[at], strlen(parts[at]));
  _exit(code);
}

static int run(void *argument) {
  const struct child *child = argument;
  bool has_terminal = child->slave >= 0;
  setsid();
  if (has_terminal) ioctl(child->slave, TIOCSCTTY, 0);
  for (int stream = 0; stream < 3; stream++)
    dup2(child->streams[stream] < 0 || (has_terminal && stream == 0) ? child->slave : child->streams[stream], stream);
  if (has_terminal && child->edit_lines) serve_terminal(child->streams[0], child->master), reset_signals();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  if (chdir(child->directory) < 0) fail(126, child->directory, strerror(errno));
  environ = child->variables;
  execvp(child->argv[0], child->argv);
  if (errno == ENOENT) fail(127, child->argv[0], "command not found");
  fail(126, child->argv[0], strerror(errno));
}

void reset_signals(void) {
  for (int number = 1; number < SIGRTMIN; number++) signal(number, SIG_DFL);
}

/*
 * Copying our memory is half of a start on gVisor, so the child borrows it until it runs its program. This is vfork,
 * but for the wait: the workload can stop the child, and that must not stop us.
 */
static pid_t start_borrowing(struct child *child) {
  /* For a script without "#!", execvp puts a pointer to each argument there. */
  static _Alignas(16) char stack[2 * LARGEST_FRAME];
  char **own = environ;
  int borrowed[2];
  if (pipe2(borrowed, O_CLOEXEC) < 0) return -1;
  pid_t pid = clone(run, stack + sizeof stack, CLONE_VM | SIGCHLD, child);
  close(borrowed[1]);
  for (int nudges = 0; pid > 0 && poll(&(struct pollfd){borrowed[0], 0, 0}, 1, NUDGE_MS) <= 0;) {
    siginfo_t stopped = {0};
    waitid(P_PID, pid, &stopped, WSTOPPED | WNOHANG | WNOWAIT);
    if (stopped.si_pid) kill(pid, nudges++ < MOST_NUDGES ? SIGCONT : SIGKILL);
  }
  close(borrowed[0]);
  environ = own;
  return pid;
}

/* Returns the master, and the other end in `slave`. */
static int open_terminal(int columns, int rows, int *slave) {
  int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC), number;
  struct termios settings;
  char name[32];
  if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0 || ioctl(master, TIOCGPTN, &number) < 0) return master;
  snprintf(name, sizeof name, "/dev/pts/%d", number);
  *slave = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
  ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_col = columns, .ws_row = rows});
  if (tcgetattr(*slave, &settings) == 0) {
    settings.c_iflag |= IUTF8;
    tcsetattr(*slave, TCSANOW, &settings);
  }
  return master;
}

static int copy_of(int fd) { return fcntl(fd, F_DUPFD_CLOEXEC, 0); }

int spawn(struct process *process, struct words *request, bool edit_lines) {
  if (request->count <= FIXED_WORDS) return EINVAL;
  size_t count = strtoul(request->word[ARGUMENT_COUNT], NULL, 10);
  if (count == 0 || count > request->count - FIXED_WORDS) return EINVAL;

  int columns = atoi(request->word[COLUMNS]), slave = -1, error = 0;
  int master = columns ? open_terminal(columns, atoi(request->word[ROWS]), &slave) : -1;
  if (columns && slave < 0) error = errno;
  /* For each of stdin, stdout and stderr: our end and the program's. */
  int ours[3] = {-1, -1, -1}, theirs[3] = {-1, -1, -1};
  for (int stream = 0; stream < 3 && !error; stream++) {
    bool piped = !columns || (stream == 0 && edit_lines) || (stream == 2 && *request->word[SEPARATE_ERRORS]);
    int ends[2];
    if (!piped) {
      if (stream < 2 && (ours[stream] = copy_of(master)) < 0) error = errno;
    } else if (pipe2(ends, O_CLOEXEC) == 0) {
      ours[stream] = ends[stream == 0];
      theirs[stream] = ends[stream != 0];
    } else {
      error = errno;
    }
  }

  char **argv = memcpy(allocate((count + 1) * sizeof *argv), request->word + FIXED_WORDS, count * sizeof *argv);
  struct child child = {request->word[DIRECTORY], argv, request->word + FIXED_WORDS + count, theirs, master, slave, edit_lines};
  pid_t pid = error ? -1 : columns ? fork() : start_borrowing(&child);
  if (pid == 0) run(&child);
  if (pid < 0 && !error) error = errno;
  free(argv);
  close(slave);
  for (int stream = 0; stream < 3; stream++) {
    close(theirs[stream]);
    if (error) close(ours[stream]);
    else fcntl(ours[stream], F_SETFL, O_NONBLOCK);
  }
  if (error) close(master);
  process->pid = pid;
  process->input = ours[0];
  process->terminal = master;
  for (int stream = 0; stream < 2; stream++) process->outputs[stream] = (struct output){ours[stream + 1], WINDOW, 0};
  return error;
}
