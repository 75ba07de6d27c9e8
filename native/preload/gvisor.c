/*
 * Loaded into every program on gVisor releases from before November 2023, which Debian 12 and Ubuntu 24.04 ship. They
 * fail calls that Linux accepts, and so break `ls -l`, `stat` and password prompts. This is a service, not a guard.
 * It is linked against nothing, so that it loads under any glibc.
 */
#include <sys/syscall.h>

/* Declared here: libc's headers rename and redeclare these functions from one version to the next. */
long syscall(long number, ...);
enum { NO_AUTOMOUNT = 0x800, TCGETS = 0x5401, TCSETS = 0x5402, TCSETSW = 0x5403, TIOCGPGRP = 0x540f, SET_NOW = 0 };

int statx(int directory, const char *path, int flags, unsigned mask, void *status) {
  return syscall(SYS_statx, directory, path, flags & ~NO_AUTOMOUNT, mask, status);
}

int fstatat(int directory, const char *path, void *status, int flags) {
  return syscall(SYS_newfstatat, directory, path, status, flags & ~NO_AUTOMOUNT);
}
int fstatat64(int, const char *, void *, int) __attribute__((alias("fstatat")));

/* libc's structure begins with the kernel's. These releases cannot drop typed-ahead input, so it is kept. */
int tcsetattr(int fd, int when, const void *settings) {
  return syscall(SYS_ioctl, fd, when == SET_NOW ? TCSETS : TCSETSW, settings);
}

/* A pty has nothing to wait for. Both fail, as they should, on what is no terminal. */
int tcdrain(int fd) { return syscall(SYS_ioctl, fd, TCGETS, (char[64]){0}); }

int tcflush(int fd, int queue) { return (void)queue, tcdrain(fd); }

/* These releases cannot open /dev/tty, so a standard stream that is the controlling terminal is opened in its place. */
static const char *terminal_for(const char *path) {
  static const char *const streams[] = {"/proc/self/fd/0", "/proc/self/fd/1", "/proc/self/fd/2"};
  if (!path || __builtin_strcmp(path, "/dev/tty")) return path;
  for (int fd = 0; fd < 3; fd++)
    if (syscall(SYS_ioctl, fd, TIOCGPGRP, &(int){0}) == 0) return streams[fd];
  return path;
}

int __open64(const char *path, int flags, ...);
void *_IO_fopen(const char *path, const char *mode);

int open(const char *path, int flags, unsigned mode) { return __open64(terminal_for(path), flags, mode); }
int open64(const char *, int, unsigned) __attribute__((alias("open")));

void *fopen(const char *path, const char *mode) { return _IO_fopen(terminal_for(path), mode); }
void *fopen64(const char *, const char *) __attribute__((alias("fopen")));
