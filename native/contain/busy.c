/* The drill's workload, which needs nothing of an image. It asks the sandbox's resolver itself, since we are static. */
#include "contain.h"
#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { HEADER = 12, PAUSE_US = 2000 };

static int open_socket(int type, uint32_t address, uint16_t port) {
  struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {address}};
  int fd = MUST(socket(AF_INET, type, 0), "open a socket");
  MUST(connect(fd, (struct sockaddr *)&place, sizeof place), "connect to port %u", port);
  return fd;
}

/* The gateway's answer is one A record, whose address comes last. */
static uint32_t resolve(const char *name) {
  unsigned char packet[512] = {[2] = 1, [5] = 1}, *end = packet + HEADER;
  errno = EINVAL;
  if (strlen(name) > 200) die("look up %s", name);
  for (char *label = strtok(format("%s", name), "."); label; label = strtok(NULL, ".")) {
    *end = strlen(label);
    end = mempcpy(end + 1, label, *end);
  }
  end = mempcpy(end, "\0\0\1\0\1", 5);
  int fd = open_socket(SOCK_DGRAM, htonl(RESOLVER_ADDRESS), 53);
  MUST(write_all(fd, packet, end - packet), "look up %s", name);
  ssize_t size = MUST(read(fd, packet, sizeof packet), "look up %s", name);
  errno = ENOENT;
  if (size < HEADER || packet[7] != 1) die("look up %s", name);
  uint32_t address;
  memcpy(&address, packet + size - sizeof address, sizeof address);
  close(fd);
  return address;
}

/* busy FILE [HOST PORT FIRST_BYTES stream|wait]... It writes FILE, spins, and sends until it is killed. */
int busy_main(int argc, char **argv) {
  int streams[argc], count = 0;
  MUST(write_all(MUST(creat(argc > 1 ? argv[1] : "", 0644), "create the work"), "unapplied work\n", 15), "write");
  for (char **word = argv + 2; word + 3 < argv + argc; word += 4) {
    int fd = open_socket(SOCK_STREAM, resolve(word[0]), atoi(word[1]));
    MUST(write_all(fd, word[2], strlen(word[2])), "send to %s", word[0]);
    if (!strcmp(word[3], "stream")) streams[count++] = fd;
  }
  if (fork() == 0)
    for (volatile unsigned turns = 0;; turns++) continue;
  static char piece[4096];
  for (memset(piece, '.', sizeof piece);; usleep(PAUSE_US))
    for (int index = 0; index < count; index++) send(streams[index], piece, sizeof piece, MSG_DONTWAIT | MSG_NOSIGNAL);
}
