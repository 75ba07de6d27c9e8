#include "guest.h"
#include "record/record.h"
#include "snapshot/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static struct process *processes;
static char *next_label;
static bool on_gvisor, on_old_gvisor, held;
static struct {
  struct frame header;
  char payload[LARGEST_CHUNK];
} outgoing;

static void send_frame(uint32_t type, uint32_t id, const void *payload, size_t size) {
  if (!id && type != READY && type != FULL && type != HOLD) return;
  outgoing.header = (struct frame){type, id, size};
  memmove(outgoing.payload, payload, size);
  if (write_all(STDOUT_FILENO, &outgoing, sizeof outgoing.header + size) < 0) _exit(0);
}

static void close_fd(int *fd) {
  if (*fd >= 0) close(*fd);
  *fd = -1;
}

static void send_label(const struct process *process) {
  char *text = format("%d %s", process->pid, process->label);
  send_frame(LABEL, process->id, text, strnlen(text, LARGEST_CHUNK));
  free(text);
}

static bool is_wanted(const char *label, const char *wanted, size_t size) {
  return label && (size ? strlen(label) == size && !memcmp(label, wanted, size) : *label != '@');
}

static void adopt(uint32_t id, const char *wanted, size_t size) {
  struct process *process = processes;
  while (process && (process->id || process->exited || !is_wanted(process->label, wanted, size)))
    process = process->next;
  if (!process) return send_frame(EXIT, id, &(uint32_t){0}, 4);
  process->id = id;
  process->inherited = process->pending_size;
  send_label(process);
}

static void start(uint32_t id, char *payload, size_t size) {
  struct words request;
  errno = EPROTO;
  if (!words_parse(&request, payload, size)) die("read a request");
  struct process *process = allocate(sizeof *process);
  process->id = id;
  process->label = next_label;
  next_label = NULL;
  syscall(SYS_announce, id);
  int error = spawn(process, &request, on_gvisor);
  words_free(&request);
  if (error) {
    char *message = format("cofferdam: cannot start a process: %s\n", strerror(error));
    send_frame(ERRORS, id, message, strlen(message));
    send_frame(EXIT, id, &(uint32_t){126}, 4);
    free(message);
    free(process->label);
    free(process);
    return;
  }
  process->next = processes;
  processes = process;
  if (process->label) send_label(process);
}

/* From the answer on, the channel is still and both of its streams are at a frame's boundary. */
static void hold(const char *ports, size_t size) {
  char *obstacle = NULL;
  listen_on(ports, size);
  if (on_gvisor && !size) {
    halt_processes(LONGEST_HALT_MS);
    if (on_old_gvisor) obstacle = park_servers();
    if (!obstacle) obstacle = find_obstacle();
  }
  held = true;
  send_frame(HOLD, 0, obstacle ?: "", obstacle ? strlen(obstacle) : 0);
  free(obstacle);
}

static void release(bool is_reset) {
  for (struct process *process = processes; process && is_reset; process = process->next) {
    process->id = 0;
    process->outputs[0].credit = process->outputs[1].credit = WINDOW;
  }
  held = false;
  listen_on(NULL, 0);
  forget_servers();
  continue_processes();
  send_frame(READY, 0, "", 0);
}

static void handle(const struct frame *frame, char *payload) {
  if (frame->type == HOLD) return hold(payload, frame->size);
  if (frame->type == RELEASE || frame->type == RESET) return release(frame->type == RESET);
  if (frame->type == LABEL) return (void)(free(next_label), next_label = strndup(payload, frame->size));
  if (frame->type == ADOPT) return adopt(frame->id, payload, frame->size);
  if (frame->type == SPAWN) return start(frame->id, payload, frame->size);
  struct process *process = processes;
  while (process && process->id != frame->id) process = process->next;
  if (!process) return;
  uint32_t number[2] = {0};
  memcpy(number, payload, frame->size < sizeof number ? frame->size : sizeof number);
  if (frame->type == INPUT) {
    if (frame->size == 0) process->input_ended = true;
    process->pending = reallocate(process->pending, process->pending_size + frame->size);
    memcpy(process->pending + process->pending_size, payload, frame->size);
    process->pending_size += frame->size;
  } else if (frame->type == CREDIT) {
    process->outputs[number[0] == ERRORS].credit += number[1];
  } else if (frame->type == SIGNAL && !process->exited) {
    if (kill(-process->pid, number[0]) < 0) kill(process->pid, number[0]);
  } else if (frame->type == RESIZE && process->terminal >= 0 && !process->exited) {
    ioctl(process->terminal, TIOCSWINSZ, &(struct winsize){.ws_col = number[0], .ws_row = number[1]});
    if (on_gvisor) kill(process->pid, SIGWINCH);
  }
}

static void read_frames(void) {
  static char buffer[sizeof(struct frame) + LARGEST_FRAME];
  static size_t size;
  ssize_t got = read(STDIN_FILENO, buffer + size, sizeof buffer - size);
  if (got <= 0) _exit(0);
  size += got;
  size_t at = 0;
  for (struct frame frame; size - at >= sizeof frame; at += sizeof frame + frame.size) {
    memcpy(&frame, buffer + at, sizeof frame);
    errno = EMSGSIZE;
    if (frame.size > LARGEST_FRAME) die("read a frame");
    if (size - at - sizeof frame < frame.size) break;
    handle(&frame, buffer + at + sizeof frame);
  }
  memmove(buffer, buffer + at, size -= at);
}

static void feed(struct process *process) {
  if (process->pending_size) {
    ssize_t written = process->input < 0 ? -1 : write(process->input, process->pending, process->pending_size);
    if (written < 0 && process->input >= 0 && errno == EAGAIN) return;
    if (written < 0) {
      close_fd(&process->input);
      written = process->pending_size;
    }
    memmove(process->pending, process->pending + written, process->pending_size -= written);
    size_t old = (size_t)written < process->inherited ? (size_t)written : process->inherited;
    process->inherited -= old;
    send_frame(CREDIT, process->id, (uint32_t[]){INPUT, written - old}, 8);
  }
  if (process->input_ended && !process->pending_size) close_fd(&process->input);
}

/* After EXIT, what background processes still write is read and dropped, so that they neither block nor get SIGPIPE. */
static void drain(struct process *process, int stream) {
  struct output *output = &process->outputs[stream];
  size_t most = process->reported || output->credit > LARGEST_CHUNK ? LARGEST_CHUNK : output->credit;
  if (output->fd < 0 || !most) return;
  ssize_t got = read(output->fd, outgoing.payload, most);
  if (got <= 0) {
    output->owed = 0;
    if (got == 0 || errno != EAGAIN) close_fd(&output->fd);
  } else if (!process->reported) {
    if (process->id) output->credit -= got;
    output->owed -= (size_t)got < output->owed ? (size_t)got : output->owed;
    send_frame(stream ? ERRORS : OUTPUT, process->id, outgoing.payload, got);
  }
}

static void reap(int children) {
  struct signalfd_siginfo signal;
  int status;
  if (read(children, &signal, sizeof signal) < 0) return;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    for (struct process *process = processes; process; process = process->next) {
      if (process->pid != pid || process->exited) continue;
      process->exited = true;
      process->code = exit_code(status);
      /* No pipe holds more than this, and an empty one settles the debt at once. */
      for (int stream = 0; stream < 2; stream++) process->outputs[stream].owed = process->outputs[stream].fd < 0 ? 0 : 1 << 20;
    }
  }
}

/* Reports an exit once the program's own output is out, and returns whether nothing of the process is left. */
static bool settle(struct process *process) {
  if (!process->exited) return false;
  if (!process->reported) {
    for (int stream = 0; stream < 2; stream++)
      while (process->outputs[stream].owed && process->outputs[stream].credit) drain(process, stream);
    if (process->outputs[0].owed || process->outputs[1].owed) return false;
    send_frame(EXIT, process->id, &process->code, 4);
    process->reported = true;
    process->pending_size = 0;
    close_fd(&process->input);
    if (process->terminal >= 0) close_fd(&process->outputs[0].fd);
    close_fd(&process->terminal);
  }
  return process->outputs[0].fd < 0 && process->outputs[1].fd < 0;
}

static void limit(int resource, const char *text) {
  struct rlimit current;
  rlim_t value = strtoull(text, NULL, 10);
  MUST(getrlimit(resource, &current), "read a limit");
  if (value && value < current.rlim_max) MUST(setrlimit(resource, &(struct rlimit){value, value}), "set a limit");
}

/* guest TASKS FILE_SIZE [gvisor|old-gvisor], where 0 is no limit */
int guest_main(int argc, char **argv) {
  errno = EINVAL;
  if (argc < 3) die("start the guest");
  /* The workload shares our uid. This keeps it from tracing us or opening our channel through /proc. */
  MUST(prctl(PR_SET_DUMPABLE, 0), "protect the guest");
  limit(RLIMIT_NPROC, argv[1]);
  limit(RLIMIT_FSIZE, argv[2]);
  on_gvisor = argc > 3;
  on_old_gvisor = on_gvisor && !strcmp(argv[3], "old-gvisor");
  unsigned long watched_limit = census_limit ?: argc > 3 ? strtoul(argv[1], NULL, 10) : 0;
  sigset_t blocked;
  sigfillset(&blocked);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  reset_signals();
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGCHLD);
  int children = MUST(signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK), "watch children");
  MUST(fcntl(STDOUT_FILENO, F_SETFL, 0), "make the channel block");
  send_frame(READY, 0, "", 0);

  for (struct pollfd *watched = NULL;;) {
    size_t count = 2;
    for (struct process *process = processes; process; process = process->next) count += 3;
    watched = reallocate(watched, count * sizeof *watched);
    struct pollfd *slot = watched;
    *slot++ = (struct pollfd){STDIN_FILENO, POLLIN, 0};
    *slot++ = (struct pollfd){children, POLLIN, 0};
    for (struct process *process = processes; process; process = process->next) {
      *slot++ = (struct pollfd){process->pending_size ? process->input : -1, POLLOUT, 0};
      for (struct output *output = process->outputs; output < process->outputs + 2; output++)
        *slot++ = (struct pollfd){output->credit || process->reported ? output->fd : -1, POLLIN, 0};
    }
    if (poll(watched, count, watched_limit && processes ? CENSUS_PERIOD_MS : -1) < 0 && errno != EINTR) die("wait");
    if (watched_limit && is_full(watched_limit)) {
      send_frame(FULL, 0, "", 0);
      watched_limit = 0;
    }

    slot = watched + 2;
    for (struct process *process = processes; process; process = process->next, slot += 3)
      for (int stream = 0; stream < 2; stream++)
        if (slot[1 + stream].revents) drain(process, stream);
    if (watched[1].revents) reap(children);
    if (watched[0].revents) read_frames();
    while (held)
      if (poll(watched, 1, -1) > 0) read_frames();
    for (struct process **link = &processes, *process; (process = *link);) {
      if (!process->reported) feed(process);
      if (!settle(process)) {
        link = &process->next;
        continue;
      }
      *link = process->next;
      free(process->pending);
      free(process->label);
      free(process);
    }
  }
}
