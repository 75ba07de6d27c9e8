/*
 * The guest's whole loop, between a supervisor that sends anything and a kernel that may fail at each call. It must
 * send whole frames, signal only its own living children, and hold nothing once they have all ended.
 */
#include "guest/guest.h"
#include "harness.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <termios.h>

enum { FIRST_PID = 100, MOST_CHILDREN = 64, CHILDREN_FD = 3, LAST_ROUNDS = 4 };

char **fake_environ;
unsigned long fake_census_limit;
static struct {
  bool alive[MOST_CHILDREN];
  int forks, last_rounds;
  /* Bytes that are no frame may leave the guest waiting for the rest of one. */
  bool is_garbled;
} world;

static void add_words(void) {
  unsigned count = choose(12);
  ADD(uint32_t, fails() ? choose_number() : count);
  while (count--) add_sized_text(), add("", 1);
}

static void add_frame(void) {
  struct frame frame = {choose(ADOPT + 2), choose(4), 0};
  size_t start = sent.end;
  add(&frame, sizeof frame);
  if (frame.type == SPAWN) add_words();
  else if (frame.type == CREDIT) ADD(uint32_t, choose(6)), ADD(uint32_t, choose_number());
  else add_text();
  frame.size = sent.end - start - sizeof frame;
  memcpy(sent.data + start, &frame, sizeof frame);
  if (!fails()) return;
  world.is_garbled = true;
  sent.data[start + choose(256) % (sent.end - start)] = choose(256);
}

/* A new supervisor takes over, which restores all credit, and every program ends. */
static void wind_down(void) {
  if (world.is_garbled) fake__exit(0);
  if (world.last_rounds++ == 0) add(&(struct frame){RESET, 0, 0}, sizeof(struct frame));
  if (world.last_rounds <= LAST_ROUNDS) return;
  assert(open_count() == 1);
  /* The list for poll, and a label that no process has claimed. */
  assert(allocation_count() <= 2);
  fake__exit(0);
}

int fake_poll(struct pollfd *watched, nfds_t count, int timeout) {
  /* The wait for a new child to run its program. */
  if (watched[0].fd != STDIN_FILENO) return require_open(watched[0].fd), choose(4) != 3;
  for (unsigned frames = choose(4); frames > 0; frames--) add_frame();
  if (is_spent() && !sent.end) wind_down();
  watched[0].revents = sent.end ? POLLIN : 0;
  for (nfds_t at = 1; at < count; at++) {
    if (watched[at].fd >= 0) require_open(watched[at].fd);
    watched[at].revents = watched[at].fd >= 0 && !choose(2) ? watched[at].events : 0;
  }
  return count == 1 ? watched[0].revents : 1;
}

ssize_t fake_read(int fd, void *to, size_t most) {
  require_open(fd);
  if (fd == STDIN_FILENO) return take_sent(to, choose(256) ?: most);
  touch(to, most);
  if (fd == CHILDREN_FD) return most;
  uint64_t size = choose_number();
  return fails() ? -1 : (ssize_t)(size < most ? size : most);
}

ssize_t fake_write(int fd, const void *data, size_t size) {
  require_open(fd);
  touch(data, size);
  if (fd != STDOUT_FILENO) return fails() ? -1 : (ssize_t)(size - choose(256) % size);
  const struct frame *frame = data;
  assert(size == sizeof *frame + frame->size && frame->size <= LARGEST_CHUNK);
  return size;
}

pid_t fake_fork(void) {
  if (world.forks == MOST_CHILDREN) return errno = EAGAIN, -1;
  if (fails()) return -1;
  if (choose(16) == 15) return 0;
  world.alive[world.forks] = true;
  return FIRST_PID + world.forks++;
}

pid_t fake_clone(int (*run)(void *), void *stack, int flags, void *argument) { return fake_fork() ?: run(argument); }

pid_t fake_waitpid(pid_t pid, int *status, int options) {
  for (int child = 0; child < world.forks; child++)
    if (world.alive[child] && !choose(4)) return world.alive[child] = false, *status = choose(256), FIRST_PID + child;
  return 0;
}

int fake_waitid(int kind, pid_t pid, siginfo_t *found, int options) { return found->si_pid = choose(2) * pid, 0; }

int fake_kill(pid_t pid, int number) {
  unsigned child = (pid < 0 ? -pid : pid) - FIRST_PID;
  assert(child < MOST_CHILDREN && world.alive[child]);
  return -fails();
}

int fake_execvp(const char *program, char **argv) {
  assert(program);
  for (; *argv; argv++) touch(*argv, strlen(*argv) + 1);
  for (char **variable = fake_environ; *variable; variable++) touch(*variable, strlen(*variable) + 1);
  return errno = choose(2) ? ENOENT : EACCES, -1;
}

int fake_pipe2(int ends[2], int flags) {
  if ((ends[0] = new_fd()) < 0) return -1;
  return (ends[1] = new_fd()) < 0 ? fake_close(ends[0]) - 1 : 0;
}

int fake_ioctl(int fd, unsigned long request, void *argument) {
  if (fd == -1) return errno = EBADF, -1;
  require_open(fd);
  if (request == TIOCGPTN) *(int *)argument = choose_number();
  return -fails();
}

int fake_fcntl(int fd, int command, ...) { return command == F_DUPFD_CLOEXEC ? require_open(fd), new_fd() : 0; }
int fake_dup2(int fd, int to) { return require_open(fd), to; }
int fake_signalfd(int fd, const sigset_t *mask, int flags) { return new_fd(); }
int fake_chdir(const char *path) { return touch(path, strlen(path) + 1), -fails(); }
int fake_getrlimit(int resource, struct rlimit *limit) { return *limit = (struct rlimit){0}, 0; }
int fake_tcgetattr(int fd, struct termios *settings) { return *settings = (struct termios){0}, 0; }
char *fake_park_servers(void) { return choose(2) ? format("a server") : NULL; }
char *fake_find_obstacle(void) { return fake_park_servers(); }
bool fake_is_full(unsigned long limit) { return fails(); }
void fake_listen_on(const char *ports, size_t size) { touch(ports, size); }

#define IGNORED(name) long fake_##name() { return 0; }
IGNORED(continue_processes) IGNORED(forget_servers) IGNORED(halt_processes) IGNORED(prctl) IGNORED(serve_terminal)
IGNORED(setrlimit) IGNORED(setsid) IGNORED(signal) IGNORED(sigprocmask) IGNORED(syscall) IGNORED(tcsetattr)

void play(void) {
  memset(&world, 0, sizeof world);
  guest_main(3 + choose(2), (char *[]){"guest", "64", "0", choose(2) ? "gvisor" : "old-gvisor", NULL});
}
