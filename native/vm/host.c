/*
 * The link's host end, in the engine's place. The supervisor drives it by single letters on a control socket, and it
 * answers in lines; src/isolation/microvm/control.ts is the other side. Nothing that the guest sends is trusted.
 */
#include "files.h"
#include "guest/guest.h"
#include "launch/launch.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_QUEUED = 1 << 23, MOST_FOR_PACKETS = 1 << 20, MOST_NOTES = 64, MOST_CONSOLE = 3000 };

static enum { STILL, WAKING, RUNNING, FREEZING } state;
static int control, listener, guest = -1, packets = -1, proc, saved, base = -1;
static int records = -1;
static pid_t vmm;
static bool has_woken;
static struct queue from_guest, to_guest, from_supervisor, to_supervisor;

static void say(const char *line) { MUST(dprintf(control, "%s\n", line), "microvm: reach the supervisor"); }

static void say_check(const char *name) { MUST(dprintf(control, "host %s\n", name), "microvm: reach the supervisor"); }

static int unix_socket(const char *path, bool listens) {
  int fd = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "microvm: open a socket");
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  MUST((listens ? bind : connect)(fd, (struct sockaddr *)&address, sizeof address), "microvm: open %s", path);
  if (listens) MUST(listen(fd, 4), "microvm: listen on %s", path);
  return fd;
}

/* The guest's frames go onto the workload's link as they are. A tap would need /dev/net/tun, which not all may open. */
static int open_wire(void) {
  int fd = MUST(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "network: open the guest's wire");
  MUST(setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &(int){1}, sizeof(int)), "network: ask for virtio headers");
  MUST(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){MOST_QUEUED}, sizeof(int)), "network: size the guest's wire");
  /* Both ends know their neighbour, so multicast would only wake the guest. */
  struct sock_filter unicast[] = {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, 0), BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)};
  struct sock_fprog filter = {sizeof unicast / sizeof *unicast, unicast};
  MUST(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), "network: filter the guest's wire");
  struct sockaddr_ll place = {.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = if_nametoindex("eth0")};
  MUST(bind(fd, (struct sockaddr *)&place, sizeof place), "network: attach the guest's wire");
  return fd;
}

static void send_packet(char *packet, size_t size) {
  if (packets < 0 || size < sizeof(struct virtio_net_hdr)) return;
  /* The guest does not get to steer the host's offloads. */
  memset(packet, 0, sizeof(struct virtio_net_hdr));
  send(packets, packet, size, 0);
}

static void pass_note(const char *text, size_t size) {
  static int count;
  errno = EPROTO;
  if (++count > MOST_NOTES || size > LONGEST_NOTE || memchr(text, '\n', size)) die("microvm: read the guest's note");
  MUST(dprintf(control, "guest %.*s\n", (int)size, text), "microvm: reach the supervisor");
}

static void wake(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  struct waking waking = {now.tv_sec, now.tv_nsec, {0}};
  MUST(getrandom(waking.entropy, sizeof waking.entropy, 0), "microvm: get random bytes");
  expire_planned_files(&to_guest);
  struct words *setup = plan_next("vm-setup", NULL);
  if (setup && !has_woken) link_send(&to_guest, LINK_SETUP, setup->word[1], setup->size[1]);
  link_send(&to_guest, LINK_WAKE, &waking, sizeof waking);
}

static void handle(const struct message *message, char *payload) {
  if (message->type == LINK_FRAME) {
    queue_add(&to_supervisor, payload, message->size);
  } else if (message->type == LINK_FILE) {
    serve_file_request(&to_guest, payload, message->size);
  } else if (message->type == LINK_PACKET) {
    send_packet(payload, message->size);
  } else if (message->type == LINK_NOTE) {
    pass_note(payload, message->size);
  } else if (message->type == LINK_RECORD) {
    if (records >= 0) MUST(write_all(records, payload, message->size), "microvm: pass on the guest's record");
  } else if (message->type == LINK_QUIET && state == FREEZING) {
    link_send(&to_guest, LINK_DRAINED, "", 0);
  } else if (message->type == LINK_STILL && state == FREEZING) {
    state = STILL;
    say("still");
  } else if (message->type == LINK_AWAKE) {
    /* A guest that had to connect again may answer twice. */
    if (state != WAKING) return;
    state = RUNNING;
    has_woken = true;
    say("awake");
  } else {
    errno = EPROTO;
    die("microvm: read the guest's message");
  }
}

static int create_saved(const char *name) {
  return MUST(openat(saved, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), "microvm: create the snapshot's %s", name);
}

/* In a child, so that a full disk ends the snapshot and not the sandbox. Its complaint goes to the supervisor. */
static void save(void) {
  int status;
  if (base >= 0) open_memory(proc, vmm);
  pid_t child = MUST(fork(), "microvm: start saving");
  if (child == 0) {
    dup2(control, STDERR_FILENO);
    nodes_save(fdopen(create_saved("files"), "w"));
    if (base >= 0) save_memory(base, create_saved("memory"));
    _exit(0);
  }
  say(waitpid(child, &status, 0) == child && status == 0 ? "saved" : "unsaved");
}

static void obey(void) {
  char order;
  if (read(control, &order, 1) != 1) _exit(0);
  if (order == 'w') {
    state = WAKING;
    if (guest >= 0) wake();
  } else if (order == 'f') {
    state = FREEZING;
    link_send(&to_guest, LINK_FREEZE, "", 0);
  } else if (order == 'r') {
    /* For a guest that is booted only to be saved, and so never starts what would say this. */
    queue_add(&to_supervisor, &(struct frame){READY, 0, 0}, sizeof(struct frame));
  } else if (order == 's') {
    save();
  }
}

/* Firecracker resets its connections at each snapshot, and the guest then connects again. */
static void lose_guest(void) {
  close(guest);
  guest = -1;
  from_guest.start = from_guest.end;
  to_guest.start = to_guest.end;
  if (state == RUNNING || state == FREEZING) _exit(1);
}

/* The VMM holds the console's other end, so its end is the VMM's. */
static void pass_console(int console) {
  static size_t passed;
  char text[512];
  ssize_t size = read(console, text, sizeof text);
  if (size <= 0) _exit(1);
  if ((passed += size) <= MOST_CONSOLE) write_all(STDERR_FILENO, text, size);
}

static bool has_room(void) { return queued(&to_guest) < MOST_QUEUED && queued(&to_supervisor) < MOST_QUEUED; }

static _Noreturn void relay(int console) {
  enum { CONSOLE, CONTROL, GUEST, INPUT_FD, OUTPUT_FD, PACKETS };
  for (bool is_behind = false;;) {
    bool takes_packets = state == RUNNING && queued(&to_guest) < MOST_FOR_PACKETS;
    /* A guest that is still gets nothing done, since the files are being copied. */
    bool listens = state != STILL && has_room();
    struct pollfd watched[] = {
        [CONSOLE] = {console, POLLIN, 0},
        [CONTROL] = {control, POLLIN, 0},
        [GUEST] = {state == STILL ? -1 : guest < 0 ? listener : guest, (listens ? POLLIN : 0) | (queued(&to_guest) ? POLLOUT : 0), 0},
        [INPUT_FD] = {state == RUNNING && has_room() ? STDIN_FILENO : -1, POLLIN, 0},
        [OUTPUT_FD] = {queued(&to_supervisor) ? STDOUT_FILENO : -1, POLLOUT, 0},
        [PACKETS] = {takes_packets ? packets : -1, POLLIN, 0},
    };
    if (poll(watched, sizeof watched / sizeof *watched, is_behind && listens ? 0 : -1) < 0) continue;
    if (watched[CONSOLE].revents) pass_console(console);
    if (watched[INPUT_FD].revents) {
      if (!queue_fill(&from_supervisor, STDIN_FILENO)) _exit(0);
      link_frames(&to_guest, &from_supervisor);
    }
    if (watched[PACKETS].revents)
      while (queued(&to_guest) < MOST_FOR_PACKETS && link_forward(&to_guest, LINK_PACKET, packets, LARGEST_PACKET)) continue;
    if (watched[GUEST].revents && guest < 0) {
      guest = MUST(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC), "microvm: accept the guest");
      wake();
    } else if (watched[GUEST].revents & ~POLLOUT && !is_behind && !queue_fill(&from_guest, guest)) {
      lose_guest();
    }
    struct message message;
    for (char *payload; !(is_behind = !has_room()) && state != STILL && (payload = link_next(&from_guest, &message));)
      handle(&message, payload);
    if (watched[CONTROL].revents) obey();
    if (guest >= 0 && !queue_flush(&to_guest, guest)) lose_guest();
    if (!queue_flush(&to_supervisor, STDOUT_FILENO)) _exit(0);
  }
}

static void confine(void) {
  struct rlimit files;
  MUST(getrlimit(RLIMIT_NOFILE, &files), "microvm: read a limit");
  MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}), "microvm: raise a limit");
  MUST(chroot("/rootfs"), "microvm: enter the root file system");
  MUST(chdir("/"), "microvm: enter the root file system");
  /* These reach only files of the sandbox's own ids. A program may write to a file that it has made read-only. */
  uint64_t kept = 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER;
  set_capabilities(kept, kept);
  restrict_syscalls();
  umask(0);
}

void run_vm(int to_recorder) {
  if (to_recorder >= 0) records = MUST(dup3(to_recorder, SUPERVISOR_FD, O_CLOEXEC), "microvm: reach the recorder");
  close_from(SUPERVISOR_FD + (records >= 0));
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  signal(SIGPIPE, SIG_IGN);
  listener = unix_socket(format("/vm/link_%d", VSOCK_PORT), true);
  int console[2];
  MUST(pipe2(console, O_CLOEXEC), "make a pipe");
  vmm = start_vmm(console[1]);
  close(console[1]);
  control = unix_socket("/vm/control", false);
  if (!plan_next("no-link", NULL)) packets = open_wire();
  if (plan_next("vm-check", NULL)) check_host_end(say_check, vmm);
  proc = MUST(open("/proc", O_PATH | O_CLOEXEC), "microvm: open /proc");
  saved = MUST(open("/vm/saved", O_PATH | O_CLOEXEC), "microvm: open /vm/saved");
  struct words *memory = plan_next("vm-memory", NULL), *table = plan_next("vm-files", NULL);
  if (memory) base = MUST(open(memory->word[1], O_RDONLY | O_CLOEXEC), "microvm: open the memory");
  int known = table ? MUST(open(table->word[1], O_RDONLY | O_CLOEXEC), "microvm: open the table of files") : -1;
  confine();
  nodes_open(proc);
  if (table) nodes_load(fdopen(known, "r"));
  never_block(STDIN_FILENO);
  never_block(STDOUT_FILENO);
  relay(console[0]);
}
