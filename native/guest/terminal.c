/*
 * The part of a line discipline that gVisor's ptys lack, depending on the release: signal keys, erasing, and SIGWINCH.
 * It runs as the session's leader, since only a member of the session may ask who is in the foreground.
 */
#include "guest.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { TERMINAL = STDIN_FILENO, KEYS = 3, MASTER = 4, RECHECK_MS = 20 };

/* The line being edited. It is echoed by us, and given to the terminal only when it is whole. */
static unsigned char line[4000];
static size_t length;
static struct termios settings;

static void echo(const void *text, size_t size) {
  if (settings.c_lflag & ECHO) write_all(TERMINAL, text, size);
}

static bool is_control(unsigned char key) { return key < ' ' && key != '\t'; }

static void echo_key(unsigned char key) {
  if (is_control(key)) echo((char[]){'^', key + '@'}, 2);
  else echo(&key, 1);
}

static void type(const unsigned char *keys, size_t size) {
  for (ssize_t written; size > 0; keys += written, size -= written) {
    if ((written = write(MASTER, keys, size)) >= 0) continue;
    if (errno != EAGAIN) return;
    poll(&(struct pollfd){MASTER, POLLOUT, 0}, 1, RECHECK_MS);
    written = 0;
  }
}

/* No reader wakes before the line's end, so none sees echo switched off. */
static void submit_line(void) {
  if (!length) return;
  struct termios silent = settings;
  silent.c_lflag &= ~ECHO;
  tcsetattr(TERMINAL, TCSANOW, &silent);
  type(line, length);
  tcsetattr(TERMINAL, TCSANOW, &settings);
  length = 0;
}

static void erase(void) {
  while (length > 1 && (line[length - 1] & 0xc0) == 0x80) length--;
  if (length) echo("\b \b\b \b", is_control(line[--length]) ? 6 : 3);
}

static void signal_foreground(int number) {
  pid_t group = tcgetpgrp(TERMINAL);
  if (group > 1 && group != getpid()) kill(-group, number);
}

static bool is_key(unsigned char key, int role) { return key != _POSIX_VDISABLE && key == settings.c_cc[role]; }

static int signal_of(unsigned char key) {
  if (!(settings.c_lflag & ISIG)) return 0;
  return is_key(key, VINTR) ? SIGINT : is_key(key, VQUIT) ? SIGQUIT : is_key(key, VSUSP) ? SIGTSTP : 0;
}

static void edit(unsigned char key) {
  if (is_key(key, VERASE)) {
    erase();
  } else if (is_key(key, VKILL)) {
    while (length) erase();
  } else if (is_key(key, VWERASE)) {
    while (length && line[length - 1] == ' ') erase();
    while (length && line[length - 1] != ' ') erase();
  } else if (key == '\n' || (key == '\r' && settings.c_iflag & ICRNL) || is_key(key, VEOF) || is_key(key, VEOL)) {
    submit_line();
    type(&key, 1);
  } else if (length < sizeof line) {
    echo_key(line[length++] = key);
  }
}

static void press(const unsigned char *keys, size_t size) {
  for (size_t at = 0; at < size;) {
    size_t plain = 0;
    while (!(settings.c_lflag & ICANON) && at + plain < size && !signal_of(keys[at + plain])) plain++;
    if (plain) {
      type(keys + at, plain);
      at += plain;
    } else if (signal_of(keys[at])) {
      length = 0;
      echo_key(keys[at]);
      signal_foreground(signal_of(keys[at++]));
    } else {
      edit(keys[at++]);
    }
  }
}

static void take_signal(int signals, pid_t command) {
  struct signalfd_siginfo signal;
  int status;
  if (read(signals, &signal, sizeof signal) < 0) return;
  if (signal.ssi_signo == SIGWINCH) return signal_foreground(SIGWINCH);
  if (signal.ssi_signo != SIGCHLD) return (void)kill(-command, signal.ssi_signo);
  while (waitpid(command, &status, WNOHANG | WUNTRACED) == command) {
    if (!WIFSTOPPED(status)) _exit(exit_code(status));
    /* No shell stands above the command to bring it back. */
    kill(-command, SIGCONT);
  }
}

/* Writing nothing to gVisor's pty blocks for ever, so such a write is answered before it gets there. */
static void skip_empty_writes(void) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 5),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2]) + 4),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof code / sizeof *code, code}),
       "cofferdam: cannot set the terminal up");
}

void serve_terminal(int keys, int master) {
  skip_empty_writes();
  /* gVisor lets a background process set the terminal only if it ignores these; blocking them is not enough. */
  signal(SIGTTOU, SIG_IGN);
  signal(SIGTTIN, SIG_IGN);
  pid_t command = MUST(fork(), "cofferdam: cannot start a process");
  if (command == 0) {
    /* SIGKILL cannot be passed on. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0);
    tcsetpgrp(TERMINAL, getpid());
    return;
  }
  dup2(keys, KEYS);
  dup2(master, MASTER);
  close_from(MASTER + 1);
  sigset_t all;
  sigfillset(&all);
  struct pollfd watched[] = {{KEYS, POLLIN, 0}, {MUST(signalfd(-1, &all, 0), "watch signals"), POLLIN, 0}};
  for (;;) {
    if (poll(watched, 2, length ? RECHECK_MS : -1) < 0) continue;
    tcgetattr(TERMINAL, &settings);
    /* What was typed ahead belongs to the program that has now asked for single keys. */
    if (!(settings.c_lflag & ICANON)) submit_line();
    if (watched[1].revents) take_signal(watched[1].fd, command);
    if (!watched[0].revents) continue;
    unsigned char pressed[1024];
    ssize_t size = read(KEYS, pressed, sizeof pressed);
    if (size > 0) press(pressed, size);
    else watched[0].fd = -1;
  }
}
