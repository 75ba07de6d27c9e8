#include "protobuf.h"

enum { VARINT, FIXED64, DELIMITED, FIXED32 = 5 };

static bool take_varint(struct bytes *message, uint64_t *value) {
  *value = 0;
  for (unsigned shift = 0; shift < 64 && message->size > 0; shift += 7) {
    unsigned char byte = *message->data++;
    message->size--;
    *value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return true;
  }
  return false;
}

bool next_field(struct bytes *message, struct field *field) {
  uint64_t key, size;
  if (!take_varint(message, &key)) return false;
  *field = (struct field){key >> 3, 0, {message->data, 0}};
  unsigned type = key & 7;
  if (type == VARINT) return take_varint(message, &field->number);
  if (type == FIXED64 || type == FIXED32) size = type == FIXED64 ? 8 : 4;
  else if (type != DELIMITED || !take_varint(message, &size)) return false;
  if (size > message->size) return false;
  field->bytes = (struct bytes){message->data, size};
  message->data += size;
  message->size -= size;
  return true;
}

struct field field_of(struct bytes message, unsigned tag) {
  for (struct field field; next_field(&message, &field);)
    if (field.tag == tag) return field;
  return (struct field){.bytes.data = (const unsigned char *)""};
}
