#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* A SPAWN frame's words. The arguments follow them, and then the environment. COLUMNS is 0 for no terminal. */
enum { DIRECTORY, COLUMNS, ROWS, SEPARATE_ERRORS, ARGUMENT_COUNT, FIXED_WORDS };

static _Noreturn void fail(int code, const char *name, const char *cause) {
  dprintf(STDERR_FILENO, "cofferdam: %s: %s\n", name, cause);
  _exit(code);
}

static _Noreturn void run(struct words *request) {
  size_t count = strtoul(request->word[ARGUMENT_COUNT], NULL, 10);
  char **argv = allocate((count + 1) * sizeof *argv);
  memcpy(argv, request->word + FIXED_WORDS, count * sizeof *argv);
  environ = request->word + FIXED_WORDS + count;
  for (int number = 1; number < SIGRTMIN; number++) signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  if (chdir(request->word[DIRECTORY]) < 0) fail(126, request->word[DIRECTORY], strerror(errno));
  execvp(argv[0], argv);
  if (errno == ENOENT) fail(127, argv[0], "command not found");
  fail(126, argv[0], strerror(errno));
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

  pid_t pid = error ? -1 : fork();
  if (pid == 0) {
    setsid();
    if (columns) ioctl(slave, TIOCSCTTY, 0);
    for (int stream = 0; stream < 3; stream++)
      dup2(theirs[stream] < 0 || (columns && stream == 0) ? slave : theirs[stream], stream);
    if (columns && edit_lines) serve_terminal(theirs[0], master);
    run(request);
  }
  if (pid < 0 && !error) error = errno;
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
