/* Reports the packets that the kernel refuses for us: all but TCP to made-up addresses and queries to the resolver. */
#include "launch.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

enum { SNAP = 96, MOST_PER_CALL = 256, SYN = 0x02, ACK = 0x10, ECHO4 = 8, ECHO6 = 128 };

int watch_packets(void) {
  /* Filtered in the kernel, so that allowed traffic is not copied to us. Jump targets are given by position. */
#define TO(target, here) ((target) - (here)-1)
  enum { UDP = 11, KEEP = 16, DROP = 17 };
  struct sock_filter code[] = {
      /* 0 */ BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_AD_OFF + SKF_AD_PROTOCOL),
      /* 1 */ BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_IPV6, TO(KEEP, 1), 0),
      /* 2 */ BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_IP, 0, TO(DROP, 2)),
      /* 3 */ BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 6),
      /* 4 */ BPF_JUMP(BPF_JMP | BPF_JSET, 0x1fff, TO(DROP, 4), 0),
      /* 5 */ BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 9),
      /* 6 */ BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_UDP, TO(UDP, 6), 0),
      /* 7 */ BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_TCP, 0, TO(KEEP, 7)),
      /* 8 */ BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
      /* 9 */ BPF_STMT(BPF_ALU | BPF_AND, NAMES_MASK),
      /* 10 */ BPF_JUMP(BPF_JMP | BPF_JEQ, NAMES_NETWORK, TO(DROP, 10), TO(KEEP, 10)),
      /* 11 */ BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
      /* 12 */ BPF_JUMP(BPF_JMP | BPF_JEQ, RESOLVER_ADDRESS, 0, TO(KEEP, 12)),
      /* 13 */ BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
      /* 14 */ BPF_STMT(BPF_LD | BPF_H | BPF_IND, 2),
      /* 15 */ BPF_JUMP(BPF_JMP | BPF_JEQ, 53, TO(DROP, 15), TO(KEEP, 15)),
      /* 16 */ BPF_STMT(BPF_RET, SNAP),
      /* 17 */ BPF_STMT(BPF_RET, 0),
  };
  struct sock_fprog filter = {sizeof code / sizeof *code, code};
  int fd = MUST(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, htons(ETH_P_ALL)), "network: watch packets");
  MUST(setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)), "network: ignore our own packets");
  MUST(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), "network: filter packets");
  return fd;
}

/* `packet` is zero-filled to SNAP bytes, which holds the longest IPv4 header and the fields read after it. */
static void report_packet(const unsigned char *packet) {
  bool is_ipv6 = packet[0] >> 4 == 6;
  int protocol = packet[is_ipv6 ? 6 : 9];
  const unsigned char *body = packet + (is_ipv6 ? 40 : (packet[0] & 15) * 4);
  bool has_port = protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
  /* The workload's own network stack sends these unasked. */
  if (protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_IGMP) return;
  if (protocol == IPPROTO_ICMP && body[0] != ECHO4) return;
  if (protocol == IPPROTO_ICMPV6 && body[0] != ECHO6) return;
  if (protocol == IPPROTO_TCP && (body[13] & (SYN | ACK)) != SYN) return;
  char address[INET6_ADDRSTRLEN];
  inet_ntop(is_ipv6 ? AF_INET6 : AF_INET, packet + (is_ipv6 ? 24 : 16), address, sizeof address);
  tell("{\"type\":\"packet\",\"protocol\":%d,\"address\":\"%s\",\"port\":%d}", protocol, address,
       has_port ? body[2] << 8 | body[3] : 0);
}

void report_packets(int fd, bool last) {
  static unsigned long long undescribed;
  for (int seen = 0; seen < 16 * MOST_PER_CALL; seen++) {
    unsigned char packet[SNAP] = {0};
    if (recv(fd, packet, sizeof packet, 0) < 0) break;
    if (seen < MOST_PER_CALL && (last || supervisor_keeps_up())) report_packet(packet);
    else undescribed++;
  }
  struct tpacket_stats counts = {0};
  getsockopt(fd, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){sizeof counts});
  undescribed += counts.tp_drops;
  if (!undescribed || !(last || supervisor_keeps_up())) return;
  tell("{\"type\":\"flood\",\"count\":%llu}", undescribed);
  undescribed = 0;
}
