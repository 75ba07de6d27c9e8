/* As much of Protocol Buffers as gVisor's trace points need. A field that is missing or malformed reads as empty. */
#ifndef COFFERDAM_PROTOBUF_H
#define COFFERDAM_PROTOBUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bytes {
  const unsigned char *data;
  size_t size;
};

struct field {
  uint64_t tag, number;
  struct bytes bytes;
};

/* Takes the next field off the front of `message`. */
bool next_field(struct bytes *message, struct field *field);
struct field field_of(struct bytes message, unsigned tag);

#endif
