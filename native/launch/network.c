/*
 * The workload's only link ends in the keeper's namespace, which has no other. There every address is local, so the
 * kernel itself refuses whatever has no listener; TCP for made-up addresses is steered to the gateway's one listener.
 */
#include "launch.h"
#include "netlink.h"
#include "vm/vm.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LOOPBACK = 1, GATEWAY_LINK = 10, WORKLOAD_LINK = 11, LISTENER_PORT = 1, MTU = 65000 };
enum { CREATE = NLM_F_ACK | NLM_F_CREATE };

/* IPv6 leads nowhere either. It is there so that an attempt is seen and logged, rather than failing inside. */
static const struct family {
  int id, size, prefix;
  unsigned char gateway[16], workload[16];
} families[] = {
    {AF_INET, 4, 30, {100, 127, 255, 1}, {100, 127, 255, 2}},
    {AF_INET6, 16, 126, {0xfd, 0xc0, 0xff, 0xe7, [15] = 1}, {0xfd, 0xc0, 0xff, 0xe7, [15] = 2}},
};
static const unsigned char gateway_mac[6] = {2, 0, 0, 0, 0, 1}, workload_mac[6] = {2, 0, 0, 0, 0, 2};

static void set(const char *name, const char *value) {
  MUST(write_file(format("/proc/sys/net/%s", name), value), "network: set %s", name);
}

static void describe_link(struct netlink *link, const char *name, const unsigned char *mac) {
  nl_text(link, IFLA_IFNAME, name);
  nl_put(link, IFLA_ADDRESS, mac, 6);
  nl_u32(link, IFLA_MTU, MTU);
  nl_u32(link, IFLA_NUM_TX_QUEUES, 1);
  nl_u32(link, IFLA_NUM_RX_QUEUES, 1);
}

static void create_pair(struct netlink *link, int workload_namespace) {
  nl_message(link, RTM_NEWLINK, CREATE, &(struct ifinfomsg){.ifi_index = GATEWAY_LINK}, sizeof(struct ifinfomsg));
  describe_link(link, "workload", gateway_mac);
  NESTED(link, IFLA_LINKINFO) {
    nl_text(link, IFLA_INFO_KIND, "veth");
    NESTED(link, IFLA_INFO_DATA) NESTED(link, VETH_INFO_PEER) {
      nl_append(link, &(struct ifinfomsg){.ifi_index = WORKLOAD_LINK}, sizeof(struct ifinfomsg));
      describe_link(link, "eth0", workload_mac);
      nl_u32(link, IFLA_NET_NS_FD, workload_namespace);
    }
  }
  nl_send(link, "create a veth pair");
}

static void bring_up(struct netlink *link, int index) {
  struct ifinfomsg header = {.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
  nl_message(link, RTM_NEWLINK, NLM_F_ACK, &header, sizeof header);
}

static void configure(struct netlink *link, const struct family *family, int index, bool is_gateway) {
  struct ifaddrmsg address = {family->id, family->prefix, IFA_F_NODAD, RT_SCOPE_UNIVERSE, index};
  nl_message(link, RTM_NEWADDR, CREATE, &address, sizeof address);
  nl_put(link, IFA_LOCAL, is_gateway ? family->gateway : family->workload, family->size);

  struct ndmsg neighbour = {.ndm_family = family->id, .ndm_ifindex = index, .ndm_state = NUD_PERMANENT};
  nl_message(link, RTM_NEWNEIGH, CREATE, &neighbour, sizeof neighbour);
  nl_put(link, NDA_DST, is_gateway ? family->workload : family->gateway, family->size);
  nl_put(link, NDA_LLADDR, is_gateway ? workload_mac : gateway_mac, 6);

  struct rtmsg route = {.rtm_family = family->id,
                        .rtm_table = RT_TABLE_MAIN,
                        .rtm_protocol = RTPROT_BOOT,
                        .rtm_scope = is_gateway ? RT_SCOPE_HOST : RT_SCOPE_UNIVERSE,
                        .rtm_type = is_gateway ? RTN_LOCAL : RTN_UNICAST};
  nl_message(link, RTM_NEWROUTE, CREATE, &route, sizeof route);
  nl_u32(link, RTA_OIF, is_gateway ? LOOPBACK : index);
  if (!is_gateway) nl_put(link, RTA_GATEWAY, family->gateway, family->size);
  nl_send(link, "add addresses and routes");
}

static void nft_message(struct netlink *link, int type) {
  struct nfgenmsg header = {.nfgen_family = NFPROTO_IPV4};
  nl_message(link, NFNL_SUBSYS_NFTABLES << 8 | type, CREATE, &header, sizeof header);
}

static void nft_number(struct netlink *link, int type, uint32_t value) { nl_u32(link, type, htonl(value)); }

static void nft_data(struct netlink *link, int type, const void *data, size_t size) {
  NESTED(link, type) nl_put(link, NFTA_DATA_VALUE, data, size);
}

#define EXPRESSION(link, name) \
  NESTED(link, NFTA_LIST_ELEM) if (nl_text(link, NFTA_EXPR_NAME, name), 1) NESTED(link, NFTA_EXPR_DATA)

static void nft_compare(struct netlink *link, int operation, const void *data, size_t size) {
  EXPRESSION(link, "cmp") {
    nft_number(link, NFTA_CMP_SREG, NFT_REG_1);
    nft_number(link, NFTA_CMP_OP, operation);
    nft_data(link, NFTA_CMP_DATA, data, size);
  }
}

static void nft_load_header(struct netlink *link, int offset, int size) {
  EXPRESSION(link, "payload") {
    nft_number(link, NFTA_PAYLOAD_DREG, NFT_REG_1);
    nft_number(link, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    nft_number(link, NFTA_PAYLOAD_OFFSET, offset);
    nft_number(link, NFTA_PAYLOAD_LEN, size);
  }
}

static void nft_load_value(struct netlink *link, int reg, const void *data, size_t size) {
  EXPRESSION(link, "immediate") {
    nft_number(link, NFTA_IMMEDIATE_DREG, reg);
    nft_data(link, NFTA_IMMEDIATE_DATA, data, size);
  }
}

/* In nft's words, at prerouting: ip protocol tcp ip daddr 198.18.0.0/15 tproxy to 127.0.0.1:1 */
static void steer_to_listener(void) {
  struct netlink nft, *link = &nft;
  nl_open(link, NETLINK_NETFILTER);
  struct nfgenmsg batch = {.res_id = htons(NFNL_SUBSYS_NFTABLES)};
  nl_message(link, NFNL_MSG_BATCH_BEGIN, 0, &batch, sizeof batch);
  nft_message(link, NFT_MSG_NEWTABLE);
  nl_text(link, NFTA_TABLE_NAME, "gateway");
  nft_message(link, NFT_MSG_NEWCHAIN);
  nl_text(link, NFTA_CHAIN_TABLE, "gateway");
  nl_text(link, NFTA_CHAIN_NAME, "steer");
  nl_text(link, NFTA_CHAIN_TYPE, "filter");
  NESTED(link, NFTA_CHAIN_HOOK) {
    nft_number(link, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    nft_number(link, NFTA_HOOK_PRIORITY, 0);
  }
  nft_message(link, NFT_MSG_NEWRULE);
  nl_text(link, NFTA_RULE_TABLE, "gateway");
  nl_text(link, NFTA_RULE_CHAIN, "steer");
  NESTED(link, NFTA_RULE_EXPRESSIONS) {
    nft_load_header(link, 9, 1);
    nft_compare(link, NFT_CMP_EQ, &(uint8_t){IPPROTO_TCP}, 1);
    nft_load_header(link, 16, 4);
    nft_compare(link, NFT_CMP_GTE, &(uint32_t){htonl(NAMES_NETWORK)}, 4);
    nft_compare(link, NFT_CMP_LTE, &(uint32_t){htonl(NAMES_NETWORK | ~NAMES_MASK)}, 4);
    nft_load_value(link, NFT_REG_1, &(uint32_t){htonl(INADDR_LOOPBACK)}, 4);
    nft_load_value(link, NFT_REG_2, &(uint16_t){htons(LISTENER_PORT)}, 2);
    EXPRESSION(link, "tproxy") {
      nft_number(link, NFTA_TPROXY_FAMILY, NFPROTO_IPV4);
      nft_number(link, NFTA_TPROXY_REG_ADDR, NFT_REG_1);
      nft_number(link, NFTA_TPROXY_REG_PORT, NFT_REG_2);
    }
  }
  nl_message(link, NFNL_MSG_BATCH_END, 0, &batch, sizeof batch);
  nl_send(link, "add the nftables tproxy rule");
  close(link->fd);
}

static int bound_socket(int type, uint32_t address, uint16_t port) {
  int fd = MUST(socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "network: open a socket");
  MUST(setsockopt(fd, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)), "network: make a socket transparent");
  struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
  MUST(bind(fd, (struct sockaddr *)&place, sizeof place), "network: bind port %u", port);
  if (type == SOCK_STREAM) MUST(listen(fd, SOMAXCONN), "network: listen");
  return fd;
}

static int current_namespace(void) {
  return MUST(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "network: open the namespace");
}

static void prepare_ipv6(void) {
  set("ipv6/conf/default/disable_ipv6", "0");
  set("ipv6/conf/default/addr_gen_mode", "1");
  set("ipv6/conf/default/accept_ra", "0");
}

static bool kernel_has_ipv6(void) { return access("/proc/sys/net/ipv6", F_OK) == 0; }

void build_guest_network(int index) {
  struct netlink link;
  nl_open(&link, NETLINK_ROUTE);
  set("ipv4/ip_unprivileged_port_start", "0");
  bring_up(&link, LOOPBACK);
  if (index) {
    if (kernel_has_ipv6()) set("ipv6/conf/eth0/addr_gen_mode", "1"), set("ipv6/conf/eth0/accept_ra", "0");
    bring_up(&link, index);
    nl_put(&link, IFLA_ADDRESS, workload_mac, 6);
    nl_u32(&link, IFLA_MTU, MTU);
  }
  nl_send(&link, "bring links up");
  for (int family = 0; index && family <= kernel_has_ipv6(); family++) configure(&link, &families[family], index, false);
  close(link.fd);
}

int build_network(void) {
  bool has_ipv6 = kernel_has_ipv6();
  struct netlink gateway, workload;
  int own = current_namespace();
  MUST(unshare(CLONE_NEWNET), "network: create a namespace");
  int theirs = current_namespace();
  nl_open(&workload, NETLINK_ROUTE);
  set("ipv4/ip_unprivileged_port_start", "0");
  if (has_ipv6) prepare_ipv6();

  MUST(setns(own, CLONE_NEWNET), "network: return to the gateway's namespace");
  close(own);
  if (plan_next("no-link", NULL)) {
    close(workload.fd);
    return theirs;
  }
  nl_open(&gateway, NETLINK_ROUTE);
  /* Every refusal is answered at once, and no ping pretends that a host is there. */
  set("ipv4/icmp_ratemask", "0");
  set("ipv4/icmp_echo_ignore_all", "1");
  if (has_ipv6) {
    prepare_ipv6();
    set("ipv6/icmp/ratemask", "\n");
    set("ipv6/icmp/echo_ignore_all", "1");
  }

  create_pair(&gateway, theirs);
  bring_up(&gateway, LOOPBACK);
  bring_up(&gateway, GATEWAY_LINK);
  nl_send(&gateway, "bring links up");
  bring_up(&workload, LOOPBACK);
  bring_up(&workload, WORKLOAD_LINK);
  nl_send(&workload, "bring links up");
  for (int index = 0; index <= has_ipv6; index++) {
    configure(&gateway, &families[index], GATEWAY_LINK, true);
    /* A VM's own kernel has the workload's address, and ours must not answer for it. */
    if (!plan_next("bare-link", NULL)) configure(&workload, &families[index], WORKLOAD_LINK, false);
  }
  close(gateway.fd);
  close(workload.fd);

  steer_to_listener();
  hand_over(bound_socket(SOCK_STREAM, INADDR_LOOPBACK, LISTENER_PORT), "net.Native", "listener");
  hand_over(bound_socket(SOCK_DGRAM, RESOLVER_ADDRESS, 53), "dgram.Socket", "resolver");
  return theirs;
}
