/* Node can receive a socket only on a child's IPC channel, so we write that channel's JSON lines. */
#include "launch.h"
#include "contain/contain.h"
#include "snapshot/snapshot.h"

#include <ctype.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void tell(const char *json, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, json);
  vsnprintf(line, sizeof line - 1, json, arguments);
  va_end(arguments);
  strcat(line, "\n");
  MUST(write_all(SUPERVISOR_FD, line, strlen(line)), "write to the supervisor");
}

bool supervisor_keeps_up(void) { return poll(&(struct pollfd){SUPERVISOR_FD, POLLOUT, 0}, 1, 0) > 0; }

bool is_paused(void) { return is_frozen(); }

static void answer(int code) { tell("{\"type\":\"done\",\"code\":%d}", code); }

static void pass_on_answer(int number, siginfo_t *signal, void *context) {
  (void)number, (void)context;
  answer(signal->si_value.sival_int);
}

/* Each order is one character that Node's own messages lack: src/isolation/launch.ts has them. Silence means "stop". */
bool obey_supervisor(pid_t engine) {
  /* The last sixteen hexadecimal digits, which are the argument of an order that takes one. */
  static uint64_t argument;
  char text[512];
  ssize_t size = read(SUPERVISOR_FD, text, sizeof text);
  for (ssize_t at = 0; at < size; at++) {
    if (text[at] == '!') return false;
    if (isxdigit((unsigned char)text[at])) {
      argument = argument << 4 | strtoul((char[]){text[at], 0}, NULL, 16);
    } else if (text[at] == '~') {
      answer(reset_connection(argument));
    } else if (text[at] == '<' || text[at] == '>') {
      text[at] == '<' ? freeze() : thaw();
      answer(0);
    } else if (text[at] == '#') {
      int once = SA_SIGINFO | SA_RESTART | SA_RESETHAND;
      sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = pass_on_answer, .sa_flags = once}, NULL);
      kill(engine, SIGUSR1);
    } else if (text[at] == '?') {
      tell("{\"type\":\"usage\",\"cpu\":%" PRIu64 ",\"memory\":%" PRIu64 ",\"disk\":%" PRIu64 "}",
           measure_processes().cpu_ms, measure_memory(true), watchdog_disk());
    } else if (text[at] == '@') {
      watchdog_limit_time(argument);
      answer(0);
    } else if (text[at] == '+') {
      kill(engine, SIGUSR2);
      answer(0);
    }
  }
  return size > 0;
}

int send_descriptor(int socket, int fd, const char *text, size_t size) {
  union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof fd)];
  } control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  struct iovec part = {(char *)text, size};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  return sendmsg(socket, &message, 0);
}

void hand_over(int fd, const char *node_type, const char *name) {
  char *line = format("{\"cmd\":\"NODE_HANDLE\",\"type\":\"%s\",\"dgramType\":\"udp4\",\"msg\":{\"type\":\"%s\"}}\n",
                      node_type, name);
  MUST(send_descriptor(SUPERVISOR_FD, fd, line, strlen(line)), "hand a socket to the supervisor");
  free(line);
  close(fd);
}
