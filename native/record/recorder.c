#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { LISTENER, OUTPUT, SOURCE, SINK, POINTS, TOUCHES, FINISH, SLOTS };
/* More than a socket holds, so that all that was sent before a drain is taken, and yet a flood cannot prolong it. */
enum { MOST_AT_ONCE = 4096, BATCH_MS = 1, FINISH_WITHIN_S = 3 };

static struct recorder recorder;
static struct pollfd slots[SLOTS];
static pthread_t thread;
static int finish[2], *watches;
static unsigned char message[1 << 18];

static void drop(int slot) {
  close(slots[slot].fd);
  slots[slot].fd = -1;
}

/* A path can be spelled in more ways than the recorder follows. This sees the file itself, though not the process. */
static void watch_files(void) {
  watches = allocate(recorder.count * sizeof *watches);
  for (size_t at = 0; at + 1 < recorder.count; at += 2) {
    if (strcmp(recorder.pairs[at + 1], "watched")) continue;
    if (slots[TOUCHES].fd < 0) slots[TOUCHES].fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    char *path = format("/rootfs%s", recorder.pairs[at]);
    watches[at] = inotify_add_watch(slots[TOUCHES].fd, path, recorder.touch | IN_DONT_FOLLOW);
    if (watches[at] < 0 && errno != ENOENT) report(UNWATCHED, NULL, 0, recorder.pairs[at], NULL);
  }
}

static void take_touches(void) {
  struct inotify_event events[256];
  ssize_t size = read(slots[TOUCHES].fd, events, sizeof events);
  for (struct inotify_event *event = events; (char *)event - (char *)events < size && !event->len; event++) {
    if (event->mask & IN_Q_OVERFLOW) report(LOST, NULL, 1, NULL, NULL);
    for (size_t at = 0; event->mask & recorder.touch && at < recorder.count; at += 2)
      if (watches[at] == event->wd) report(TOUCHED, NULL, 0, recorder.pairs[at], NULL);
  }
}

/* Returns whether there was anything. */
static bool drain(int slot) {
  int count = 0;
  for (; count < MOST_AT_ONCE && slots[slot].fd >= 0; count++) {
    union {
      struct cmsghdr header;
      char space[CMSG_SPACE(sizeof(int))];
    } control;
    /* Only the container's first process, before it runs anything, is heard with a descriptor. */
    bool takes_listener = slot == SOURCE && recorder.listens;
    struct msghdr envelope = {.msg_iov = &(struct iovec){message, sizeof message}, .msg_iovlen = 1,
                              .msg_control = &control, .msg_controllen = takes_listener ? sizeof control : 0};
    ssize_t size = recvmsg(slots[slot].fd, &envelope, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN) break;
    /* A peer that closed with something unread causes one such error, and its own messages are still to come. */
    if (size < 0 && errno == ECONNRESET) continue;
    if (size > 0 && takes_listener) {
      if (!CMSG_FIRSTHDR(&envelope)) die("receive the seccomp listener");
      memcpy(&slots[LISTENER].fd, CMSG_DATA(&control.header), sizeof(int));
      notified_open(slots[LISTENER].fd, recorder.renames);
    }
    if (size <= 0 || takes_listener) drop(slot);
    else if (slot == POINTS) traced_take(message, size);
    else report_for_guest((char *)message, size);
  }
  return count > 0;
}

/* A checkpoint ends gVisor's kernel, and the next one connects again. */
static void accept_points(void) {
  drain(POINTS);
  if (slots[POINTS].fd >= 0) drop(POINTS);
  slots[POINTS].fd = MUST(accept4(slots[SINK].fd, NULL, NULL, SOCK_CLOEXEC), "accept gVisor's trace");
  traced_greet(slots[POINTS].fd);
}

static void *run(void *unused) {
  for (bool is_busy = false;;) {
    /* Points are fetched on the clock while they keep coming, which spares gVisor a wake-up for each. */
    slots[POINTS].events = is_busy ? 0 : POLLIN;
    if (poll(slots, SLOTS, is_busy ? BATCH_MS : -1) < 0) continue;
    if (slots[LISTENER].revents & POLLIN) notified_serve(slots[LISTENER].fd);
    /* It stays open: without it, the workload could install a listener of its own, and answer for us. */
    else if (slots[LISTENER].revents) slots[LISTENER].fd = -1;
    char marks[256];
    ssize_t asked = slots[OUTPUT].revents ? read(slots[OUTPUT].fd, marks, sizeof marks) : -1;
    if (asked <= 0 && slots[OUTPUT].revents) slots[OUTPUT].fd = -1;
    drain(SOURCE);
    is_busy = drain(POINTS);
    if (slots[TOUCHES].revents) take_touches();
    if (asked > 0) report(MARK, NULL, asked, NULL, NULL);
    if (slots[SINK].revents) accept_points();
    if (slots[FINISH].revents) return unused;
  }
}

void recorder_start(struct recorder settings) {
  recorder = settings;
  report_to(recorder.output);
  MUST(pipe2(finish, O_CLOEXEC), "make a pipe");
  int fds[SLOTS] = {-1, recorder.output, recorder.source, recorder.sink, -1, -1, finish[0]};
  for (int slot = 0; slot < SLOTS; slot++) slots[slot] = (struct pollfd){fds[slot], POLLIN, 0};
  watch_files();
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if ((errno = pthread_create(&thread, NULL, run, NULL))) die("start the recorder");
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool recorder_finish(void) {
  close(finish[1]);
  if (pthread_timedjoin_np(thread, NULL, &(struct timespec){time(NULL) + FINISH_WITHIN_S, 0})) return false;
  /* Closing inotify waits until the kernel has freed its watches. This way, that happens during the keeper's other waits. */
  for (size_t at = 0; at < recorder.count; at += 2)
    if (watches[at] > 0) inotify_rm_watch(slots[TOUCHES].fd, watches[at]);
  shutdown(recorder.output, SHUT_WR);
  return true;
}
