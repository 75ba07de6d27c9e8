#include "record.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

static int output;
static size_t used;
static union {
  struct record header;
  char bytes[LARGEST_RECORD];
} record;

void report_to(int fd) { output = fd; }

uint32_t next_image(void) {
  static uint32_t last;
  return ++last ?: ++last;
}

bool report_text(const char *text, size_t size) {
  size = strnlen(text, size < LONGEST_TEXT ? size : LONGEST_TEXT);
  if (used + size >= sizeof record) return false;
  *(char *)mempcpy(record.bytes + used, text, size) = 0;
  used += size + 1;
  return true;
}

void report_begin(enum record_kind kind, const struct actor *actor, uint32_t number) {
  struct actor nobody = {0};
  if (!actor) actor = &nobody;
  record.header = (struct record){kind, actor->pid, 0, actor->lineage.request, actor->lineage.image, number};
  used = sizeof record.header;
  report_text(actor->program ?: "", LONGEST_TEXT);
}

/* Nothing runs unrecorded: this failure ends the process that the whole sandbox hangs on. */
static void send_record(const void *data, size_t size) { MUST(write_all(output, data, size), "report to the supervisor"); }

void report_end(void) {
  record.header.size = used - offsetof(struct record, request);
  send_record(&record, used);
}

void report(enum record_kind kind, const struct actor *actor, uint32_t number, const char *first, const char *second) {
  report_begin(kind, actor, number);
  report_text(first ?: "", LONGEST_TEXT);
  report_text(second ?: "", LONGEST_TEXT);
  report_end();
}

void report_connection(const struct actor *actor, const void *address, size_t size) {
  union {
    struct sockaddr_in four;
    struct sockaddr_in6 six;
  } peer = {.six = {0}};
  memcpy(&peer, address, size < sizeof peer ? size : sizeof peer);
  int family = peer.four.sin_family;
  const unsigned char *bytes = family == AF_INET ? (void *)&peer.four.sin_addr : (void *)&peer.six.sin6_addr;
  if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&peer.six.sin6_addr)) family = AF_INET, bytes += 12;
  if (family == AF_INET ? bytes[0] == IN_LOOPBACKNET : family != AF_INET6 || IN6_IS_ADDR_LOOPBACK(&peer.six.sin6_addr)) return;
  char text[INET6_ADDRSTRLEN];
  report(CONNECTING, actor, ntohs(peer.four.sin_port), inet_ntop(family, bytes, text, sizeof text), NULL);
}

void report_for_guest(const char *data, size_t size) {
  struct record header = {0};
  memcpy(&header, data, size < sizeof header ? size : sizeof header);
  errno = EPROTO;
  if (size < sizeof header || size > LARGEST_RECORD || header.kind >= TOUCHED ||
      header.size != size - offsetof(struct record, request))
    die("microvm: read the guest's record");
  send_record(data, size);
}
