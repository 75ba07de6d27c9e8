/* gVisor's trace points, and a VM guest's records. Whatever comes in, each record that goes out is whole and bounded. */
#include "harness.h"
#include "record/record.h"

#include <stdlib.h>

static bool is_the_guests;

ssize_t fake_write(int fd, const void *data, size_t size) {
  struct record header;
  touch(data, size);
  assert(size >= sizeof header && size <= LARGEST_RECORD);
  memcpy(&header, data, sizeof header);
  /* The later kinds are the host's own word. */
  assert(header.kind < TOUCHED && header.size == size - offsetof(struct record, request));
  assert(is_the_guests || ((const char *)data)[size - 1] == 0);
  return size;
}

int fake_refusal_of(const struct seccomp_data *call) { return choose(2) ? EPERM : 0; }
long fake_syscall(long number, ...) { abort(); }

static void add_varint(uint64_t value) {
  for (; value > 127; value >>= 7) ADD(uint8_t, value | 128);
  ADD(uint8_t, value);
}

static void add_fields(int depth) {
  enum { NUMBER, TEXT, MESSAGE, NOISE };
  for (unsigned count = choose(12); count > 0; count--) {
    unsigned kind = choose(NOISE + 1);
    if (kind == NOISE) {
      add_chosen(choose(12));
      continue;
    }
    add_varint(choose(12) << 3 | (kind == NUMBER ? 0 : 2));
    if (kind == NUMBER) {
      add_varint(choose(2) ? choose_number() : choose(2) ? SYS_openat + choose(72) : (uint64_t)AT_FDCWD);
      continue;
    }
    add("..", 3);
    size_t start = sent.end;
    if (kind == MESSAGE && depth < 2) add_fields(depth + 1);
    else add_text();
    size_t size = sent.end - start;
    memcpy(sent.data + start - 3, (uint8_t[]){size | 128, size >> 7 | 128, size >> 14}, 3);
  }
}

void play(void) {
  set_paths((char *[]){"/a", "hidden", "/a/b", "watched"}, 4);
  while (!is_spent()) {
    if ((is_the_guests = choose(8) == 7)) {
      for (unsigned words = choose(8); words > 0; words--) ADD(uint32_t, choose_number());
      add_text();
    } else {
      ADD(uint16_t, fails() ? choose_number() : 8), ADD(uint16_t, choose(12)), ADD(uint32_t, choose(2));
      add_fields(0);
    }
    if (fails()) sent.end = choose(256) % (sent.end + 1);
    size_t size;
    char *message = take_message(&size);
    if (is_the_guests) report_for_guest(message, size);
    else traced_take((unsigned char *)message, size);
    free(message);
  }
}
