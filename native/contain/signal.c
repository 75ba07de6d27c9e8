/* Signals processes by id and start time. The descriptor that the time is read through also takes the signal. */
#include "contain.h"
#include "helper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In proc_pid_stat(5), counted from the name. */
enum { FIELDS_TO_START = 20 };

static bool started_at(int process, const char *time) {
  char text[1024] = {0};
  int fd = openat(process, "stat", O_RDONLY);
  char *field = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
  close(fd);
  for (int count = 0; field && count < FIELDS_TO_START; count++) field = strchr(field + 1, ' ');
  return field && strtoull(field, NULL, 10) == strtoull(time, NULL, 10);
}

/* signal NUMBER [PID START]... One that has ended is no failure. The exit code is the last errno. */
int signal_main(int argc, char **argv) {
  int failure = 0;
  for (int index = 2; index + 1 < argc; index += 2) {
    int process = open(format("/proc/%d", atoi(argv[index])), O_RDONLY | O_DIRECTORY);
    if (process < 0) continue;
    if (started_at(process, argv[index + 1]) && syscall(SYS_pidfd_send_signal, process, atoi(argv[1]), NULL, 0) < 0)
      failure = errno == ESRCH ? failure : errno;
    close(process);
  }
  return failure;
}
