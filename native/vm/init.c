/* PID 1 of the VM, and the link's guest end. It relays the file system, and so must never touch that itself. */
#include "launch/launch.h"
#include "record/record.h"
#include "vm.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/if_tun.h>
#include <linux/random.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

enum { MOST_QUEUED = 1 << 20, LARGEST_REQUEST = LARGEST_TRANSFER + 4096, RETRY_US = 2000 };

static int host, files, tap = -1, frames_in, frames_out, notes, records, random_device, freezer;
static pid_t inner;
static bool is_mapped_root, has_started, is_running;
static struct queue from_host, to_host, from_inner, to_inner;

static void note(const char *text) { link_send(&to_host, LINK_NOTE, text, strlen(text)); }

static int open_file(const char *path, int flags) { return MUST(open(path, flags | O_CLOEXEC), "open %s", path); }

static void mount_at(const char *type, const char *target, const char *options) {
  mkdir(target, 0755);
  MUST(mount(type, target, type, MS_NOSUID, options), "mount %s", type);
}

/* Their names sort in the order in which they need each other. */
static void load_modules(void) {
  glob_t modules = {0};
  glob("/modules/*", 0, NULL, &modules);
  for (size_t index = 0; index < modules.gl_pathc; index++) {
    int fd = open_file(modules.gl_pathv[index], O_RDONLY);
    MUST(syscall(SYS_finit_module, fd, "", 0), "load %s", modules.gl_pathv[index]);
    close(fd);
  }
}

static int try_link(void) {
  if (!getenv("vsock")) {
    glob_t ports;
    return glob("/dev/vport*p1", 0, NULL, &ports) ? -1 : open(ports.gl_pathv[0], O_RDWR | O_CLOEXEC);
  }
  int fd = MUST(socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a vsock");
  struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_port = VSOCK_PORT, .svm_cid = VMADDR_CID_HOST};
  if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0) return fd;
  close(fd);
  return -1;
}

static void connect_link(void) {
  while ((host = try_link()) < 0) usleep(RETRY_US);
  never_block(host);
}

/* The link is expected to break only around a snapshot. A virtio port mends itself. */
static void reconnect(void) {
  usleep(RETRY_US);
  if (!getenv("vsock")) return;
  close(host);
  from_host.start = from_host.end;
  connect_link();
}

static int open_tap(void) {
  tap = open_file("/dev/net/tun", O_RDWR | O_NONBLOCK);
  struct ifreq request = {.ifr_name = "eth0", .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
  MUST(ioctl(tap, TUNSETIFF, &request), "make eth0");
  /* So that the link's announcements are over before the guest is saved. A kernel without IPv6 makes none. */
  write_file("/proc/sys/net/ipv6/conf/eth0/mldv2_unsolicited_report_interval", "1");
  return if_nametoindex("eth0");
}

/* A thread of its own, since it looks at the workload's files, which this one serves. */
static void start_recorder(int source) {
  int output[2];
  MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, output), "make a socket pair");
  records = never_block(output[0]);
  recorder_start((struct recorder){.output = output[1], .source = source, .sink = -1, .listens = true});
}

static void start_inner(bool sealed) {
  int input[2], output[2], binder[2], said[2], source[2];
  MUST(pipe2(input, 0) | pipe2(output, 0), "make a pipe");
  for (int **pair = (int *[]){binder, said, source, NULL}; *pair; pair++)
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, *pair), "make a socket pair");
  int namespaces = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS;
  inner = MUST(syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0), "start the container");
  if (inner == 0) {
    dup2(input[0], STDIN_FILENO);
    dup2(output[1], STDOUT_FILENO);
    dup2(binder[1], BINDER_FD);
    dup2(said[1], NOTES_FD);
    dup2(source[1], RECORDER_FD);
    close_from(RECORDER_FD + 1);
    run_inner(sealed, is_mapped_root);
  }
  close(input[0]);
  close(output[1]);
  close(binder[1]);
  close(said[1]);
  close(source[1]);
  start_recorder(source[0]);
  start_binder(inner, binder[0]);
  frames_in = never_block(input[1]);
  frames_out = never_block(output[0]);
  notes = never_block(said[0]);
}

/* A restored guest takes the new run's limits, but its container is there already. */
static void set_up(char *payload, size_t size) {
  struct words words;
  /* The link's buffer is reused while the binder reads. */
  if (!has_started) payload = memcpy(allocate(size), payload, size);
  errno = EPROTO;
  if (!words_parse(&words, payload, size) || words.count < FIXED_SETTINGS) die("read the settings");
  MUST(write_file(WORKLOAD_GROUP "/pids.max", words.word[SET_TASKS]), "limit processes");
  MUST(write_file(WORKLOAD_GROUP "/memory.max", words.word[SET_MEMORY]), "limit memory");
  if (*words.word[SET_CHECKS]) check_devices(note);
  if (*words.word[SET_CHECKS] && has_started) check_container(note, format("%d", inner), is_mapped_root);
  set_paths(words.word + FIXED_SETTINGS, words.count - FIXED_SETTINGS);
  if (has_started) words_free(&words);
  else bind_and_start(words);
  has_started = true;
}

/* Every copy of a snapshot has the same pool and the same time. Both are renewed before anything else can run. */
static void wake(const char *payload) {
  struct waking waking;
  memcpy(&waking, payload, sizeof waking);
  struct {
    int bits, size;
    unsigned char bytes[sizeof waking.entropy];
  } seed = {8 * sizeof seed.bytes, sizeof seed.bytes, {0}};
  memcpy(seed.bytes, waking.entropy, sizeof seed.bytes);
  MUST(ioctl(random_device, RNDADDENTROPY, &seed), "add entropy");
  MUST(ioctl(random_device, RNDRESEEDCRNG), "reseed");
  MUST(clock_settime(CLOCK_REALTIME, &(struct timespec){waking.seconds, waking.nanoseconds}), "set the clock");
  link_send(&to_host, LINK_AWAKE, "", 0);
  MUST(write_all(freezer, "0", 1), "thaw the container");
  is_running = true;
}

static void handle(const struct message *message, char *payload) {
  if (message->type == LINK_FRAME) queue_add(&to_inner, payload, message->size);
  /* A reply is refused if its caller has been killed, and a packet if it is malformed. */
  else if (message->type == LINK_FILE) write_all(files, payload, message->size);
  else if (message->type == LINK_PACKET) write_all(tap, payload, message->size);
  else if (message->type == LINK_SETUP) set_up(payload, message->size);
  else if (message->type == LINK_WAKE) wake(payload);
  else if (message->type == LINK_DRAINED) link_send(&to_host, LINK_STILL, "", 0);
  else if (message->type == LINK_FREEZE) {
    MUST(write_all(freezer, "1", 1), "freeze the container");
    is_running = false;
    link_send(&to_host, LINK_QUIET, "", 0);
  }
}

/* Whether a cgroup's file of events has counted `key`. */
static bool has_counted(int fd, const char *key) {
  char text[256] = {0};
  const char *line = pread(fd, text, sizeof text - 1, 0) > 0 ? strstr(text, key) : NULL;
  return line && atoi(line + strlen(key)) > 0;
}

static _Noreturn void relay(void) {
  enum { HOST, FILES, TAP, FRAMES_OUT, FRAMES_IN, NOTES, RECORDS, TASKS };
  int tasks = open_file(WORKLOAD_GROUP "/pids.events", O_RDONLY), memory = open_file(WORKLOAD_GROUP "/memory.events", O_RDONLY);
  for (;;) {
    bool sends = is_running && queued(&to_host) < MOST_QUEUED;
    struct pollfd watched[] = {
        [HOST] = {host, POLLIN | (queued(&to_host) ? POLLOUT : 0), 0},
        [FILES] = {sends ? files : -1, POLLIN, 0},
        [TAP] = {sends ? tap : -1, POLLIN, 0},
        [FRAMES_OUT] = {sends ? frames_out : -1, POLLIN, 0},
        [FRAMES_IN] = {queued(&to_inner) ? frames_in : -1, POLLOUT, 0},
        [NOTES] = {sends ? notes : -1, POLLIN, 0},
        [RECORDS] = {sends ? records : -1, POLLIN, 0},
        [TASKS] = {sends ? tasks : -1, POLLPRI, 0},
    };
    if (poll(watched, sizeof watched / sizeof *watched, -1) < 0) continue;
    /* First, so that a record arrives before whatever its call led to. */
    while (watched[RECORDS].revents && link_forward(&to_host, LINK_RECORD, records, LARGEST_RECORD)) continue;
    if (watched[FILES].revents) link_forward(&to_host, LINK_FILE, files, LARGEST_REQUEST);
    if (watched[TAP].revents) link_forward(&to_host, LINK_PACKET, tap, LARGEST_PACKET);
    if (watched[NOTES].revents && !link_forward(&to_host, LINK_NOTE, notes, LONGEST_NOTE)) notes = -1;
    if (watched[TASKS].revents && has_counted(tasks, "max ")) {
      note("pids");
      tasks = -1;
    }
    if (watched[FRAMES_OUT].revents) {
      if (!queue_fill(&from_inner, frames_out)) {
        note(has_counted(memory, "oom_kill ") ? "memory" : "ended");
        frames_out = frames_in = -1;
      }
      link_frames(&to_host, &from_inner);
    }
    if (watched[HOST].revents & ~POLLOUT && !queue_fill(&from_host, host)) reconnect();
    struct message message;
    for (char *payload; (payload = link_next(&from_host, &message));) handle(&message, payload);
    queue_flush(&to_inner, frames_in);
    queue_flush(&to_host, host);
  }
}

/* The kernel passes on the words of its command line that it does not know: "vsock=1", "sealed=1" and "mapped=1". */
void init_main(void) {
  bool sealed = getenv("sealed");
  is_mapped_root = getenv("mapped");
  umask(0);
  signal(SIGPIPE, SIG_IGN);
  mount_at("devtmpfs", "/dev", NULL);
  mount_at("proc", "/proc", NULL);
  mount_at("sysfs", "/sys", NULL);
  mount_at("cgroup2", "/sys/fs/cgroup", NULL);
  load_modules();
  MUST(write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids"), "enable cgroups");
  MUST(mkdir(WORKLOAD_GROUP, 0755), "make a cgroup");
  /* As on the other tiers, the memory limit ends the sandbox rather than one process. */
  MUST(write_file(WORKLOAD_GROUP "/memory.oom.group", "1"), "set up the cgroup");
  freezer = open_file(WORKLOAD_GROUP "/cgroup.freeze", O_WRONLY);
  random_device = open_file("/dev/urandom", O_WRONLY);
  if (!sealed) build_guest_network(open_tap());
  files = open_file("/dev/fuse", O_RDWR | O_NONBLOCK);
  const char *options = "rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions";
  mount_at("fuse", "/rootfs", format("fd=%d,max_read=%d,%s", files, LARGEST_TRANSFER, options));
  start_inner(sealed);
  connect_link();
  relay();
}
