/*
 * gVisor cannot save a connection to the outside, not even one that the gateway closed long ago. So the keeper resets
 * both ends of each. A reset must carry the right sequence number, which a stray SYN makes the sandbox's end give away.
 * An end in TIME_WAIT ignores resets. It yields only to a SYN with a later number, and only if its port has a listener.
 */
#include "launch/launch.h"
#include "snapshot.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* launch/network.c has the same address. */
#define WORKLOAD_ADDRESS 0x647fff02u
enum { ANSWER_WAIT_MS = 200, MOST_LISTENERS = 256 };

/* In the network's byte order. */
struct end {
  uint32_t address;
  uint16_t port;
};

/* Every address is local in the keeper's namespace. */
static int open_as(struct end end) {
  int fd = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_TCP);
  struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {end.address}};
  setsockopt(fd, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int));
  return bind(fd, (struct sockaddr *)&place, sizeof place) < 0 ? close(fd), -1 : fd;
}

static void send_segment(int fd, struct end from, struct end to, uint32_t sequence, uint8_t flags) {
  struct {
    uint32_t from, to;
    uint16_t protocol, size;
    struct tcphdr tcp;
  } summed = {from.address, to.address, htons(IPPROTO_TCP), htons(sizeof summed.tcp),
              {.th_sport = from.port, .th_dport = to.port, .th_seq = sequence, .th_off = 5, .th_flags = flags}};
  uint16_t words[sizeof summed / 2];
  uint32_t sum = 0;
  memcpy(words, &summed, sizeof words);
  for (size_t index = 0; index < sizeof words / sizeof *words; index++) sum += words[index];
  while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
  summed.tcp.th_sum = ~sum;
  struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {to.address}};
  sendto(fd, &summed.tcp, sizeof summed.tcp, 0, (struct sockaddr *)&place, sizeof place);
}

static bool await_answer(int fd, struct end inside, struct end outside, struct tcphdr *tcp) {
  for (uint64_t end = now_ms() + ANSWER_WAIT_MS, now; (now = now_ms()) < end;) {
    unsigned char packet[MAX_IPOPTLEN + sizeof(struct ip) + sizeof *tcp] = {0};
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, end - now) <= 0 || read(fd, packet, sizeof packet) <= 0) continue;
    memcpy(tcp, packet + 4 * (*packet & 15), sizeof *tcp);
    if (tcp->th_sport == inside.port && tcp->th_dport == outside.port && tcp->th_flags & TH_ACK) return true;
  }
  return false;
}

/* The guest names the connection, and can name nothing but its own link's two ends. */
bool reset_connection(uint64_t connection) {
  struct end outside = {connection >> 32, htons(connection >> 16)}, inside = {htonl(WORKLOAD_ADDRESS), htons(connection)};
  if ((ntohl(outside.address) & NAMES_MASK) != NAMES_NETWORK) return true;
  int as_gateway = open_as(outside), as_workload = open_as(inside);
  struct tcphdr answer;
  /* Whatever number it has come to, one of these two is later. */
  send_segment(as_gateway, outside, inside, 0, TH_SYN);
  send_segment(as_gateway, outside, inside, htonl(1u << 31), TH_SYN);
  bool answered = await_answer(as_gateway, inside, outside, &answer);
  if (answered) {
    send_segment(as_gateway, outside, inside, answer.th_ack, TH_RST);
    send_segment(as_workload, inside, outside, answer.th_seq, TH_RST);
  }
  close(as_gateway);
  close(as_workload);
  return answered && answer.th_flags & (TH_SYN | TH_RST);
}

/* With SO_REUSEPORT, gVisor lets a listener share the port that it chose for a connection. */
void listen_on(const char *ports, size_t size) {
  static int listeners[MOST_LISTENERS];
  static size_t count;
  while (count > 0) close(listeners[--count]);
  for (size_t at = 0; at + 2 <= size && count < MOST_LISTENERS; at += 2) {
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(WORKLOAD_ADDRESS)}};
    memcpy(&place.sin_port, ports + at, 2);
    int fd = listeners[count++] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&place, sizeof place) == 0) listen(fd, SOMAXCONN);
  }
}
