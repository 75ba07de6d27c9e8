/* Connections to the supervisor: its gateway, and its canary, which the NetworkPolicy forbids. */
#include "pod.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* src/isolation/kubernetes/canary.ts has the same codes. */
enum { CONFINED = 10, CANARY_REACHED, GATEWAY_UNREACHED };
/* Several at once, so that one lost packet is not taken for a policy. */
enum { TRIES = 3, GATEWAY_WAIT_MS = 1200, LEAST_CANARY_WAIT_MS = 20, MOST_CANARY_WAIT_MS = 2000 };

int start_dial(const char *address, int port) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
  bool is_v4 = inet_pton(AF_INET, address, &v4.sin_addr) == 1;
  if (!is_v4 && inet_pton(AF_INET6, address, &v6.sin6_addr) != 1) die("%s is no address", address);
  int fd = socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  if (!connect(fd, is_v4 ? (void *)&v4 : (void *)&v6, is_v4 ? sizeof v4 : sizeof v6) || errno == EINPROGRESS) return fd;
  close(fd);
  return -1;
}

static bool any_connects(struct pollfd *attempts, int count, int wait) {
  for (int64_t until = now_ms() + wait, left = wait; poll(attempts, count, left > 0 ? left : 0) > 0; left = until - now_ms()) {
    for (struct pollfd *attempt = attempts; attempt < attempts + count; attempt++) {
      int error = 0;
      if (!attempt->revents) continue;
      MUST(getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}), "read a socket's state");
      if (!error) return true;
      attempt->fd = -1;
    }
  }
  return false;
}

/* The canary is dialled first, at the gateway's own address, and gets ten times as long as the gateway took. */
int pod_probe(const char *address, int gateway, int canary) {
  struct pollfd forbidden[TRIES];
  for (int n = 0; n < TRIES; n++) forbidden[n] = (struct pollfd){start_dial(address, canary), POLLOUT, 0};
  uint64_t began = now_ms();
  bool reached = any_connects(&(struct pollfd){start_dial(address, gateway), POLLOUT, 0}, 1, GATEWAY_WAIT_MS);
  uint64_t wait = reached ? LEAST_CANARY_WAIT_MS + 10 * (now_ms() - began) : 0;
  if (any_connects(forbidden, TRIES, wait < MOST_CANARY_WAIT_MS ? wait : MOST_CANARY_WAIT_MS)) return CANARY_REACHED;
  return reached ? CONFINED : GATEWAY_UNREACHED;
}
