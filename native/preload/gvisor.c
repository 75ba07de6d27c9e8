/*
 * Loaded into every program on gVisor releases from before November 2023, which Debian 12 and Ubuntu 24.04 ship. They
 * fail calls that Linux accepts, and so break `ls -l`, `stat` and password prompts. This is a service, not a guard.
 * It is linked against nothing, so that it loads under any glibc.
 */
#include <sys/syscall.h>

/* Declared here: libc's headers rename and redeclare these functions from one version to the next. */
long syscall(long number, ...);
enum { NO_AUTOMOUNT = 0x800, TCGETS = 0x5401, TCSETS = 0x5402, TCSETSW = 0x5403, SET_NOW = 0 };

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
