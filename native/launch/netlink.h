/* Just enough netlink to build requests and have them acknowledged: five `ip` and `nft` processes cost 23 ms. */
#ifndef COFFERDAM_NETLINK_H
#define COFFERDAM_NETLINK_H

#include <linux/netlink.h>
#include <stddef.h>
#include <stdint.h>

struct netlink {
  int fd, awaited;
  size_t size;
  struct nlmsghdr *message;
  _Alignas(struct nlmsghdr) char buffer[4096];
};

void nl_open(struct netlink *link, int protocol);
void nl_message(struct netlink *link, uint16_t type, uint16_t flags, const void *header, size_t size);
void nl_append(struct netlink *link, const void *data, size_t size);
void nl_put(struct netlink *link, uint16_t type, const void *data, size_t size);
void nl_u32(struct netlink *link, uint16_t type, uint32_t value);
void nl_text(struct netlink *link, uint16_t type, const char *text);
struct nlattr *nl_begin(struct netlink *link, uint16_t type);
void nl_end(struct netlink *link, struct nlattr *nest);
/* Sends what was built, and dies with `what` if the kernel refuses any of it. */
void nl_send(struct netlink *link, const char *what);

/* Runs the statement that follows inside a nested attribute. */
#define NESTED(link, type) for (struct nlattr *nest_ = nl_begin(link, type); nest_; nl_end(link, nest_), nest_ = NULL)

#endif
