/* The guest: PID 1 on every tier. It runs programs for the supervisor, over frames on stdin and stdout. */
#ifndef COFFERDAM_GUEST_H
#define COFFERDAM_GUEST_H

#include "helper.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* src/isolation/frames.ts documents each frame, and has the same numbers. */
enum frame_type { READY, SPAWN, INPUT, OUTPUT, ERRORS, EXIT, CREDIT, SIGNAL, RESIZE, FULL, HOLD, RELEASE, RESET, LABEL, ADOPT };
enum { LARGEST_CHUNK = 1 << 16, LARGEST_FRAME = 1 << 22, WINDOW = 1 << 19 };

struct frame {
  uint32_t type, id, size;
};

struct output {
  int fd;
  /* What the supervisor will still take, and, once the program has exited, how much more of it is the program's. */
  size_t credit, owed;
};

struct process {
  struct process *next;
  /* 0 for one that an earlier supervisor started: it runs on, and its output is dropped. */
  uint32_t id;
  pid_t pid;
  bool exited, reported, input_ended;
  uint32_t code;
  int input, terminal;
  struct output outputs[2];
  char *pending;
  /* How much input waits, and how much of that an earlier supervisor sent. */
  size_t pending_size, inherited;
  /* The supervisor's own note on it, for a later one. */
  char *label;
};

/* spawn.c: fills in `process` from a SPAWN frame's words. Returns 0 or an errno. */
int spawn(struct process *process, struct words *request, bool edit_lines);
/* A program would inherit a signal that is ignored. */
void reset_signals(void);

/* census.c: whether gVisor holds `limit` processes and threads. It counts only when a count is due. */
enum { CENSUS_PERIOD_MS = 250 };
bool is_full(unsigned long limit);
/* Set in a pod, where no kernel tells the host: the count to report, which is below the limit that is shared. */
extern unsigned long census_limit;

/* terminal.c: returns in a child, in the terminal's foreground. The caller's process stays to serve the terminal. */
void serve_terminal(int keys, int master);

#endif
