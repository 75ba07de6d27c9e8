/* Joins stdin and stdout to a port on the sandbox's own loopback, where development servers listen. */
#include "helper.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int dial(const void *address, socklen_t size) {
  int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
  return fd >= 0 && connect(fd, address, size) == 0 ? fd : -1;
}

/* connect PORT */
int connect_main(int argc, char **argv) {
  uint16_t port = htons(argc > 1 ? atoi(argv[1]) : 0);
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  int peer = dial(&v4, sizeof v4);
  if (peer < 0) peer = MUST(dial(&v6, sizeof v6), "connect");
  setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

  /* Sending never blocks: a server may want its answer read before it reads on. */
  static char request[1 << 16], answer[1 << 16];
  ssize_t size = 0, sent = 0;
  for (int input = STDIN_FILENO;;) {
    struct pollfd watched[] = {{sent < size ? -1 : input, POLLIN, 0}, {peer, POLLIN | (sent < size ? POLLOUT : 0), 0}};
    MUST(poll(watched, 2, -1), "wait");
    if (watched[1].revents & ~POLLOUT) {
      ssize_t got = MUST(read(peer, answer, sizeof answer), "read");
      if (got == 0) return 0;
      MUST(write_all(STDOUT_FILENO, answer, got), "write");
    }
    if (watched[0].revents) {
      sent = 0;
      if ((size = MUST(read(input, request, sizeof request), "read")) == 0) {
        shutdown(peer, SHUT_WR);
        input = -1;
      }
    }
    if (sent < size) {
      ssize_t count = send(peer, request + sent, size - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count >= 0) sent += count;
      else if (errno != EAGAIN) sent = size;
    }
  }
}
