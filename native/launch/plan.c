#include "launch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct words *steps;
static size_t step_count;
/* The last part that was read, after its size. */
static char *part;
static uint32_t part_size;

/* A writer that has died must not leave us running half a plan. If it had a complaint, it has made it. */
static void read_exactly(int fd, void *data, size_t size) {
  for (size_t at = 0, got; at < size; at += got)
    if (!(got = MUST(read(fd, (char *)data + at, size - at), "read the plan"))) _exit(125);
}

void plan_read(int fd) {
  read_exactly(fd, &part_size, sizeof part_size);
  read_exactly(fd, part = allocate(part_size), part_size);
  errno = 0;
  for (size_t at = 0; at < part_size; step_count++) {
    steps = reallocate(steps, (step_count + 1) * sizeof *steps);
    size_t used = words_parse(&steps[step_count], part + at, part_size - at);
    if (!used || !steps[step_count].count) die("the plan is malformed");
    at += used;
  }
}

void plan_pass_on(int fd) {
  MUST(write_all(fd, &part_size, sizeof part_size) | write_all(fd, part, part_size), "pass on the plan");
}

struct words *plan_next(const char *verb, struct words *previous) {
  for (struct words *step = previous ? previous + 1 : steps; step < steps + step_count; step++)
    if (!verb || !strcmp(step->word[0], verb)) return step;
  return NULL;
}

uint64_t plan_number(const char *verb) {
  struct words *step = plan_next(verb, NULL);
  return step ? strtoull(step->word[1], NULL, 10) : 0;
}
