/* Node can receive a socket only on a child's IPC channel, so we write that channel's JSON lines. */
#include "launch.h"

#include <poll.h>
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

void hand_over(int fd, const char *node_type, const char *name) {
  char *line = format("{\"cmd\":\"NODE_HANDLE\",\"type\":\"%s\",\"dgramType\":\"udp4\",\"msg\":{\"type\":\"%s\"}}\n",
                      node_type, name);
  union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof fd)];
  } control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  struct iovec part = {line, strlen(line)};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  MUST(sendmsg(SUPERVISOR_FD, &message, 0), "hand a socket to the supervisor");
  free(line);
  close(fd);
}
