/*
 * The pod's resolver and its way to the gateway, on loopback. It decides nothing. Each connection gets a link of its
 * own, which starts with the run's token and the address that was meant. Queries go to the supervisor as frames.
 */
#include "guest/guest.h"
#include "pod.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* src/isolation/kubernetes/relay.ts documents these, and has the same numbers. */
enum { TOKEN, LISTEN, DATAGRAM };
enum { TOKEN_SIZE = 32, MOST_LISTENERS = 256, MOST_PAIRS = 1200, BUFFER_SIZE = 1 << 15, LARGEST_DATAGRAM = 4096 };

/* One end of a pair, with what has been read from the other and waits to be written to this one. */
struct end {
  int fd;
  bool read_out, shut;
  size_t size, sent;
  char waiting[BUFFER_SIZE];
};

static char token[TOKEN_SIZE];
static int listeners[MOST_LISTENERS], listener_count, resolver, pair_count;
static struct end *pairs[MOST_PAIRS];
static struct {
  struct frame header;
  union {
    char bytes[sizeof(struct sockaddr_in) + LARGEST_DATAGRAM];
    struct {
      struct sockaddr_in client;
      char datagram[LARGEST_DATAGRAM];
    };
  };
} message;

static int bound(int type, uint32_t address, int port) {
  struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
  int fd = socket(AF_INET, type | SOCK_NONBLOCK, 0);
  if (type == SOCK_STREAM) setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (!bind(fd, (struct sockaddr *)&place, sizeof place) && (type != SOCK_STREAM || !listen(fd, 1024))) return fd;
  int cause = errno;
  close(fd);
  errno = cause;
  return -1;
}

static void say(uint32_t type, uint32_t id, size_t size) {
  message.header = (struct frame){type, id, size};
  if (write_all(STDOUT_FILENO, &message, sizeof message.header + size) < 0) _exit(0);
}

static void read_exactly(void *into, size_t size) {
  for (ssize_t got; size > 0; size -= got, into = (char *)into + got)
    if ((got = read(STDIN_FILENO, into, size)) <= 0) _exit(0);
}

static void take_order(void) {
  read_exactly(&message.header, sizeof message.header);
  struct frame order = message.header;
  errno = EMSGSIZE;
  if (order.size > sizeof message.bytes) die("read an order");
  read_exactly(message.bytes, order.size);
  if (order.type == TOKEN) memcpy(token, message.bytes, sizeof token);
  if (order.type == DATAGRAM)
    sendto(resolver, message.datagram, order.size - sizeof message.client, 0, (struct sockaddr *)&message.client, sizeof message.client);
  if (order.type != LISTEN) return;
  errno = EMFILE;
  int fd = listener_count < MOST_LISTENERS ? bound(SOCK_STREAM, INADDR_ANY, order.id) : -1;
  if (fd >= 0) listeners[listener_count++] = fd;
  say(LISTEN, fd < 0 ? errno : 0, 0);
}

static void reset(int fd) {
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  close(fd);
}

static void admit(int listener, const char *address, int port) {
  struct sockaddr_in meant = {0};
  int client = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
  if (client < 0) return;
  getsockname(client, (struct sockaddr *)&meant, &(socklen_t){sizeof meant});
  /* Whoever comes to the pod's own address is not the workload on its way out, and must not travel under its token. */
  uint32_t host = ntohl(meant.sin_addr.s_addr);
  bool is_ours = host >> 16 == (127 << 8 | 19) || (host == INADDR_LOOPBACK && ntohs(meant.sin_port) == 53);
  int link = is_ours && pair_count < MOST_PAIRS ? start_dial(address, port) : -1;
  if (link < 0) return reset(client);
  struct end *pair = pairs[pair_count++] = allocate(2 * sizeof *pair);
  pair[0].fd = client;
  pair[1].fd = link;
  for (int side = 0; side < 2; side++) setsockopt(pair[side].fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  char *next = mempcpy(pair[1].waiting, token, sizeof token);
  next = mempcpy(mempcpy(next, &meant.sin_addr, 4), &meant.sin_port, 2);
  pair[1].size = next - pair[1].waiting;
}

/* Moves what it can in one direction. False once the pair is broken. */
static bool carry(struct end *from, struct end *to) {
  if (!to->size && !from->read_out) {
    ssize_t got = read(from->fd, to->waiting, sizeof to->waiting);
    if (got < 0) return errno == EAGAIN;
    from->read_out = !got;
    to->size = got;
  }
  if (to->size) {
    ssize_t sent = send(to->fd, to->waiting + to->sent, to->size - to->sent, MSG_NOSIGNAL);
    /* An end that takes no more may have said why first, so the other direction goes on. */
    if (sent < 0 && errno != EAGAIN) from->read_out = true;
    if (sent < 0 ? errno != EAGAIN : (to->sent += sent) == to->size) to->size = to->sent = 0;
  }
  if (from->read_out && !to->size && !to->shut) {
    shutdown(to->fd, SHUT_WR);
    to->shut = true;
  }
  return true;
}

static struct pollfd interest(const struct end *end, const struct end *other) {
  short events = (end->size ? POLLOUT : 0) | (end->read_out || other->size ? 0 : POLLIN);
  return (struct pollfd){events ? end->fd : -1, events, 0};
}

int pod_relay(const char *address, int port) {
  static struct pollfd watched[2 + MOST_LISTENERS + 2 * MOST_PAIRS];
  struct rlimit files;
  MUST(prctl(PR_SET_DUMPABLE, 0), "protect the relay");
  MUST(getrlimit(RLIMIT_NOFILE, &files), "read a limit");
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  resolver = MUST(bound(SOCK_DGRAM, INADDR_LOOPBACK, 53), "answer on port 53");
  for (;;) {
    struct pollfd *slot = watched;
    int listening = listener_count;
    *slot++ = (struct pollfd){STDIN_FILENO, POLLIN, 0};
    *slot++ = (struct pollfd){resolver, POLLIN, 0};
    for (int n = 0; n < listening; n++) *slot++ = (struct pollfd){listeners[n], POLLIN, 0};
    for (int n = 0; n < pair_count; n++)
      for (int side = 0; side < 2; side++) *slot++ = interest(pairs[n] + side, pairs[n] + !side);
    if (poll(watched, slot - watched, -1) < 0) continue;

    for (int n = pair_count - 1; n >= 0; n--) {
      struct end *pair = pairs[n];
      slot -= 2;
      if (!slot[0].revents && !slot[1].revents) continue;
      bool whole = carry(pair + 1, pair) && carry(pair, pair + 1);
      if (whole && !(pair[0].shut && pair[1].shut)) continue;
      for (int side = 0; side < 2; side++) whole ? (void)close(pair[side].fd) : reset(pair[side].fd);
      free(pair);
      pairs[n] = pairs[--pair_count];
    }
    for (int n = 0; n < listening; n++)
      if (watched[2 + n].revents) admit(listeners[n], address, port);
    if (watched[0].revents) take_order();
    if (!watched[1].revents) continue;
    ssize_t got = recvfrom(resolver, message.datagram, sizeof message.datagram, 0, (struct sockaddr *)&message.client, &(socklen_t){sizeof message.client});
    if (got >= 0) say(DATAGRAM, 0, sizeof message.client + got);
  }
}
