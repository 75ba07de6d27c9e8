#include "harness.h"

#include <sanitizer/allocator_interface.h>
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { FIRST_FD = 3, MOST_FDS = 256, MOST_ALLOCATIONS = 1 << 16, PAGE = 4096, MANY_PAGES = 64 };

struct stream sent;
static const uint8_t *input, *input_end;
static bool is_open[MOST_FDS];
static void *allocations[MOST_ALLOCATIONS];
static size_t allocated;
static _Thread_local bool is_playing;
static jmp_buf ending;
static int seconds;

bool is_spent(void) { return input == input_end; }

unsigned choose(unsigned count) { return is_spent() ? 0 : *input++ % count; }

uint64_t choose_number(void) {
  unsigned choice = choose(256);
  return choice < 191 ? choice : (choice == 255 ? 0 : 1ull << (choice - 191)) + choose(3) - 1;
}

bool fails(void) {
  static const int causes[] = {EAGAIN, ENOENT, EINVAL, EIO};
  unsigned choice = choose(256);
  if (choice >= 248) errno = causes[choice % 4];
  return choice >= 248;
}

void add(const void *data, size_t size) {
  if (size > sizeof sent.data - sent.end) fake__exit(0);
  memcpy(sent.data + sent.end, data, size);
  sent.end += size;
}

void add_chosen(size_t size) {
  while (size--) ADD(uint8_t, choose(256));
}

void add_text(void) {
  static const char *const usual[] = {"a", "b", "1", "", "0", ".", "..", "/", "a/b", "/a", "../a", "@", "security.a"};
  enum { USUAL = sizeof usual / sizeof *usual };
  unsigned choice = choose(USUAL + 2);
  if (choice < USUAL) return add(usual[choice], strlen(usual[choice]));
  if (choice == USUAL) return add_chosen(choose(32));
  char run[1 << 13];
  size_t size = choose_number() % sizeof run, slash = choose(256);
  memset(run, 'a', size);
  for (size_t at = slash; slash && at < size; at += slash) run[at] = '/';
  add(run, size);
}

void add_sized_text(void) {
  ADD(uint32_t, 0);
  size_t start = sent.end;
  add_text();
  memcpy(sent.data + start - 4, &(uint32_t){sent.end - start}, 4);
}

size_t take_sent(void *to, size_t most) {
  size_t size = sent.end - sent.start < most ? sent.end - sent.start : most;
  memcpy(to, sent.data + sent.start, size);
  if ((sent.start += size) == sent.end) sent.start = sent.end = 0;
  return size;
}

char *take_message(size_t *size) {
  char *message = malloc(sent.end - sent.start);
  *size = take_sent(message, SIZE_MAX);
  return message;
}

int new_fd(void) {
  if (fails()) return -1;
  for (int fd = FIRST_FD; fd < MOST_FDS; fd++)
    if (!is_open[fd]) return is_open[fd] = true, fd;
  return errno = EMFILE, -1;
}

void require_open(int fd) { assert(fd >= 0 && fd < MOST_FDS && (fd < FIRST_FD || is_open[fd])); }

int fake_close(int fd) {
  if (fd == -1) return errno = EBADF, -1;
  assert(fd >= FIRST_FD && fd < MOST_FDS && is_open[fd]);
  return is_open[fd] = false;
}

size_t open_count(void) {
  size_t count = 0;
  for (int fd = FIRST_FD; fd < MOST_FDS; fd++) count += is_open[fd];
  return count;
}

void touch(const void *data, size_t size) { assert(!__asan_region_is_poisoned((void *)data, size)); }

void require_entry(int directory, const char *name) {
  require_open(directory);
  assert(*name && !strchr(name, '/') && strcmp(name, ".."));
}

void fake__exit(int code) { longjmp(ending, 1); }

/* A complaint is formatted, which checks its arguments, and dropped. */
int fake_vdprintf(int fd, const char *pattern, va_list arguments) { return vsnprintf(NULL, 0, pattern, arguments); }
int fake_dprintf(int fd, const char *pattern, ...) { return 0; }
const char *fake_strerror(int cause) { return "an error"; }
int fake_open(const char *path, int flags, ...) { return new_fd(); }
int fake_clock_gettime(int clock, struct timespec *now) { return *now = (struct timespec){0}, 0; }

size_t allocation_count(void) { return allocated; }

static void note_allocation(const volatile void *memory, size_t size) {
  if (!is_playing) return;
  assert(allocated < MOST_ALLOCATIONS);
  allocations[allocated++] = (void *)memory;
}

static void note_release(const volatile void *memory) {
  for (size_t at = is_playing ? allocated : 0; at-- > 0;)
    if (allocations[at] == memory) return (void)(allocations[at] = allocations[--allocated]);
}

/* The helper's variables, with the sanitizer's zones between them. */
extern uint64_t __start_helper_bss[], __stop_helper_bss[];
extern char __start_helper_data[] __attribute__((weak)), __stop_helper_data[] __attribute__((weak));

__attribute__((no_sanitize("address", "undefined"), no_builtin)) static void reset_variables(void) {
  static char first[1 << 18];
  static bool is_saved;
  if (__stop_helper_data - __start_helper_data > (ssize_t)sizeof first) abort();
  for (char *at = __start_helper_data, *kept = first; at < __stop_helper_data; at++, kept++)
    if (is_saved) *at = *kept;
    else *kept = *at;
  is_saved = true;
  /* Most of it is buffers that no input reaches the end of, so whole pages are given back and not written. */
  for (uint64_t *at = __start_helper_bss; at < __stop_helper_bss;) {
    size_t pages = (uintptr_t)at % PAGE ? 0 : (__stop_helper_bss - at) * sizeof *at / PAGE;
    if (pages < MANY_PAGES) *at++ = 0;
    else if (madvise(at, pages * PAGE, MADV_DONTNEED) < 0) abort();
    else at += pages * PAGE / sizeof *at;
  }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  seconds = atoi(getenv("COFFERDAM_FUZZ_SECONDS") ?: "0");
  __sanitizer_install_malloc_and_free_hooks(note_allocation, note_release);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  /* libFuzzer's own limit is on the time that passes, which says little on a busy machine. */
  static unsigned count;
  if (seconds && ++count % 64 == 0 && clock() / CLOCKS_PER_SEC >= seconds) raise(SIGUSR1);
  input = data;
  input_end = data + size;
  sent.start = sent.end = 0;
  memset(is_open, 0, sizeof is_open);
  reset_variables();
  is_playing = true;
  if (!setjmp(ending)) play();
  is_playing = false;
  while (allocated) free(allocations[--allocated]);
  return 0;
}
