#include "helper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void die(const char *message, ...) {
  int cause = errno;
  va_list arguments;
  va_start(arguments, message);
  vdprintf(STDERR_FILENO, message, arguments);
  va_end(arguments);
  dprintf(STDERR_FILENO, "%s%s\n", cause ? ": " : "", cause ? strerror(cause) : "");
  _exit(125);
}

void *allocate(size_t size) {
  void *memory = calloc(1, size ? size : 1);
  if (!memory) die("allocate %zu bytes", size);
  return memory;
}

void *reallocate(void *memory, size_t size) {
  memory = realloc(memory, size ? size : 1);
  if (!memory) die("allocate %zu bytes", size);
  return memory;
}

char *format(const char *pattern, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, pattern);
  MUST(vasprintf(&text, pattern, arguments), "format text");
  va_end(arguments);
  return text;
}

int write_all(int fd, const void *data, size_t size) {
  for (const char *next = data; size > 0;) {
    ssize_t written = write(fd, next, size);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return -1;
    next += written;
    size -= written;
  }
  return 0;
}

int write_file(const char *path, const char *text) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  int result = write_all(fd, text, strlen(text));
  int cause = errno;
  close(fd);
  errno = cause;
  return result;
}

void close_from(int first) {
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
  /* Older gVisor lacks close_range. The guest's descriptors all close on exec, so this serves only its terminal. */
  for (int fd = first; fd < 1024; fd++) close(fd);
}

uint64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int exit_code(int status) { return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status); }
