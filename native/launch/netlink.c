#include "netlink.h"

#include "helper.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

void nl_open(struct netlink *link, int protocol) {
  *link = (struct netlink){.fd = MUST(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol), "network: open netlink")};
}

void nl_append(struct netlink *link, const void *data, size_t size) {
  errno = EMSGSIZE;
  if (link->size + NLMSG_ALIGN(size) > sizeof link->buffer) die("network: build a request");
  memset(link->buffer + link->size, 0, NLMSG_ALIGN(size));
  memcpy(link->buffer + link->size, data, size);
  link->size += NLMSG_ALIGN(size);
  link->message->nlmsg_len = link->buffer + link->size - (char *)link->message;
}

void nl_message(struct netlink *link, uint16_t type, uint16_t flags, const void *header, size_t size) {
  link->message = (struct nlmsghdr *)(link->buffer + link->size);
  nl_append(link, &(struct nlmsghdr){.nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags}, NLMSG_HDRLEN);
  nl_append(link, header, size);
  if (flags & NLM_F_ACK) link->awaited++;
}

void nl_put(struct netlink *link, uint16_t type, const void *data, size_t size) {
  nl_append(link, &(struct nlattr){NLA_HDRLEN + size, type}, NLA_HDRLEN);
  nl_append(link, data, size);
}

void nl_u32(struct netlink *link, uint16_t type, uint32_t value) { nl_put(link, type, &value, sizeof value); }

void nl_text(struct netlink *link, uint16_t type, const char *text) { nl_put(link, type, text, strlen(text) + 1); }

struct nlattr *nl_begin(struct netlink *link, uint16_t type) {
  struct nlattr *nest = (struct nlattr *)(link->buffer + link->size);
  nl_put(link, type | NLA_F_NESTED, "", 0);
  return nest;
}

void nl_end(struct netlink *link, struct nlattr *nest) { nest->nla_len = link->buffer + link->size - (char *)nest; }

void nl_send(struct netlink *link, const char *what) {
  MUST(send(link->fd, link->buffer, link->size, 0), "network: %s", what);
  link->size = 0;
  while (link->awaited > 0) {
    int size = MUST(recv(link->fd, link->buffer, sizeof link->buffer, 0), "network: %s", what);
    for (struct nlmsghdr *reply = (struct nlmsghdr *)link->buffer; NLMSG_OK(reply, size); reply = NLMSG_NEXT(reply, size)) {
      if (reply->nlmsg_type != NLMSG_ERROR) continue;
      if ((errno = -((struct nlmsgerr *)NLMSG_DATA(reply))->error)) die("network: %s", what);
      link->awaited--;
    }
  }
}
