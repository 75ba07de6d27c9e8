/* Enforces the limits that the plan leaves to it, and reports those that the kernel enforces once they are hit. */
#include "launch.h"
#include "snapshot/snapshot.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { WALK_AT_LEAST_EVERY_MS = 2000, LONGEST_PAUSE_MS = 500 };

/* "counter LIMIT FILE KEY": a cgroup file whose line `KEY n` counts the times that the limit was hit. */
static struct counter {
  const char *limit, *key;
  int fd;
} counters[4];
static size_t counter_count;
static uint64_t deadline, used;

void watchdog_limit_time(uint64_t milliseconds) { deadline = milliseconds ? now_ms() + milliseconds : 0; }

void watchdog_open(void) {
  watchdog_limit_time(plan_number("watch-milliseconds"));
  EACH_STEP(step, "counter") {
    if (counter_count == sizeof counters / sizeof *counters) die("too many counters");
    int fd = MUST(open(step->word[2], O_RDONLY | O_CLOEXEC), "open %s", step->word[2]);
    counters[counter_count++] = (struct counter){step->word[1], step->word[3], fd};
  }
}

static bool counted(const char *limit) {
  for (struct counter *counter = counters; counter < counters + counter_count; counter++) {
    char text[512] = {0};
    if (strcmp(counter->limit, limit) || pread(counter->fd, text, sizeof text - 1, 0) < 0) continue;
    const char *line = strstr(text, counter->key);
    if (line && atoll(line + strlen(counter->key)) > 0) return true;
  }
  return false;
}

static bool over_memory(void) {
  uint64_t limit = plan_number("watch-memory");
  return counted("memory") || (limit && measure_memory(false) > limit && measure_memory(true) > limit);
}

static bool at_process_limit(void) {
  uint64_t tasks = plan_number("watch-tasks");
  return counted("pids") || (tasks && measure_processes().tasks >= tasks);
}

/* A walk is slow, so it is made when the file system has lost enough space to matter, and now and then regardless. */
bool over_disk(const char *volume, char *const *roots, uint64_t limit, bool last) {
  static uint64_t most_free, due;
  uint64_t now = now_ms();
  struct statfs system;
  MUST(statfs(volume, &system), "measure the disk");
  uint64_t free = system.f_bfree * system.f_bsize;
  if (free > most_free) most_free = free;
  if (used + (most_free - free) < limit && due && (last || now < due)) return false;
  used = measure_disk(roots);
  most_free = free;
  due = now + WALK_AT_LEAST_EVERY_MS + 50 * (now_ms() - now);
  return used >= limit;
}

uint64_t watchdog_disk(void) { return used; }

/* Stops the sandbox for as long as it takes to pay back the CPU time that it used beyond its share. */
static void throttle(void) {
  static uint64_t last_time, last_cpu;
  static int64_t debt;
  int64_t share = plan_number("watch-millicpus");
  if (!share) return;
  uint64_t now = now_ms(), cpu = measure_processes().cpu_ms;
  if (cpu > last_cpu) debt += (cpu - last_cpu) * 1000 / share;
  debt -= last_time ? now - last_time : WATCHDOG_PERIOD_MS;
  if (debt < -WATCHDOG_PERIOD_MS) debt = -WATCHDOG_PERIOD_MS;
  last_time = now;
  last_cpu = cpu;
  if (debt > 0) pause_processes(debt < LONGEST_PAUSE_MS ? debt : LONGEST_PAUSE_MS);
}

void watchdog_check(bool last) {
  static bool told_processes;
  if (!told_processes && (told_processes = at_process_limit())) tell("{\"type\":\"limit\",\"limit\":\"pids\"}");
  if (last) return;
  /* On the host's kernel, a process can have a timer wake it. */
  if (is_paused()) stop_processes();
  else throttle();
}

/* The supervisor keeps the time itself. This holds when it is stopped, or busy with something else. */
static bool over_time(void) { return deadline && now_ms() > deadline; }

const char *watchdog_verdict(bool last) {
  if (over_memory()) return "memory";
  if (over_disk("/written/0", (char *[]){"/written", NULL}, plan_number("watch-disk"), last)) return "disk";
  return !last && over_time() ? "timeout" : NULL;
}
