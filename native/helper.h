/* Shared by every part of the helper. The build defines _GNU_SOURCE. */
#ifndef COFFERDAM_HELPER_H
#define COFFERDAM_HELPER_H

#include <stddef.h>
#include <stdint.h>

/* Prints the message and errno's text to stderr, and exits 125. Any failure in set-up is fatal. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Passes a successful result through, and dies on a negative one. */
#define MUST(call, ...) ({ __typeof__(call) result_ = (call); if (result_ < 0) die(__VA_ARGS__); result_; })

/* These three die when memory runs out. */
void *allocate(size_t size);
void *reallocate(void *memory, size_t size);
char *format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Both return 0, or -1 with errno set. */
int write_all(int fd, const void *data, size_t size);
int write_file(const char *path, const char *text);

/* A list of byte strings, each followed by a NUL that its size does not count. `word[count]` is NULL. */
struct words {
  size_t count;
  char **word;
  size_t *size;
};

/* Reads one list in place: a count, then each word's size, bytes and NUL. Returns the bytes used, or 0 if malformed. */
size_t words_parse(struct words *words, char *data, size_t size);
void words_free(struct words *words);

/* Closes every descriptor from `first` up. */
void close_from(int first);

/* A monotonic clock. */
uint64_t now_ms(void);

/* Turns a wait status into the code that a shell would give. */
int exit_code(int status);

int launch_main(void);
int guest_main(int argc, char **argv);
int file_main(int argc, char **argv);
int connect_main(int argc, char **argv);
int workspace_main(int argc, char **argv);

#endif
