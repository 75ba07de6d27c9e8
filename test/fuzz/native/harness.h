/*
 * What the libFuzzer targets share. ../native.test.ts renames each outside function that the helper's code calls to
 * `fake_NAME`, unless it only computes. So no input reaches the kernel, and a call with no stand-in fails to link.
 */
#ifndef COFFERDAM_HARNESS_H
#define COFFERDAM_HARNESS_H

#include "helper.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each target defines it. It starts from the variables of a new process, and ends by returning or with `fake__exit`. */
void play(void);
_Noreturn void fake__exit(int code);

/* The input decides both what is sent and how the kernel answers. Once it is spent, every choice is 0. */
bool is_spent(void);
unsigned choose(unsigned count);
/* Mostly small, or near a power of two. */
uint64_t choose_number(void);
/* Now and then true, with errno set. */
bool fails(void);

/* Bytes on their way to the parser. */
extern struct stream {
  char data[1 << 17];
  size_t start, end;
} sent;
void add(const void *data, size_t size);
#define ADD(type, value) add(&(type){value}, sizeof(type))
void add_chosen(size_t size);
/* A name, a path or any bytes, with no NUL after it. */
void add_text(void);
/* Its size in 32 bits, and then such a text. */
void add_sized_text(void);
size_t take_sent(void *to, size_t most);
/* Moves all of `sent` to an allocation of just that size, so that a read beyond it is seen. The caller frees it. */
char *take_message(size_t *size);

/* Descriptors. To use or close one that is not open is a finding. `new_fd` may fail. */
int new_fd(void);
void require_open(int fd);
int fake_close(int fd);
size_t open_count(void);
size_t allocation_count(void);

/* Has the sanitizer check that all of it may be read. */
void touch(const void *data, size_t size);
/* One entry of a directory, which leads nowhere else. */
void require_entry(int directory, const char *name);

#endif
