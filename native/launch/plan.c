#include "launch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct words *steps;
static size_t step_count;

void plan_read(void) {
  size_t size = 0, capacity = 1 << 19;
  char *data = allocate(capacity);
  for (ssize_t got; (got = MUST(read(PLAN_FD, data + size, capacity - size), "read the plan")) > 0;) {
    size += got;
    if (size == capacity) data = reallocate(data, capacity *= 2);
  }
  close(PLAN_FD);
  errno = 0;
  for (size_t at = 0; at < size; step_count++) {
    steps = reallocate(steps, (step_count + 1) * sizeof *steps);
    size_t used = words_parse(&steps[step_count], data + at, size - at);
    if (!used || !steps[step_count].count) die("the plan is malformed");
    at += used;
  }
  /* A supervisor that died while writing must not leave us running half a plan. */
  if (!step_count || strcmp(steps[step_count - 1].word[0], "end")) die("the plan is incomplete");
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
