/* The one encoding for lists that the supervisor sends: src/isolation/words.ts writes it. */
#include "helper.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t words_parse(struct words *words, char *data, size_t size) {
  uint32_t count, length;
  size_t used = sizeof count;
  if (size < used) return 0;
  memcpy(&count, data, sizeof count);
  if (count > size / (sizeof length + 1)) return 0;
  *words = (struct words){count, allocate((count + 1) * sizeof(char *)), allocate(count * sizeof(size_t))};
  for (uint32_t index = 0; index < count; index++) {
    if (size - used < sizeof length) goto malformed;
    memcpy(&length, data + used, sizeof length);
    used += sizeof length;
    if (size - used <= length || data[used + length] != 0) goto malformed;
    words->word[index] = data + used;
    words->size[index] = length;
    used += (size_t)length + 1;
  }
  return used;
malformed:
  words_free(words);
  return 0;
}

void words_free(struct words *words) {
  free(words->word);
  free(words->size);
}
