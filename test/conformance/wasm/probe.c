/* A WASI command. Each verb tries one thing, and exits with 0 if it worked. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int copy(FILE *from, FILE *to) {
  if (!from || !to) return 1;
  for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
  return fclose(to) != 0;
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  const char *verb = argv[1], *word = argc > 2 ? argv[2] : "";
  if (!strcmp(verb, "read")) return copy(fopen(word, "r"), stdout);
  if (!strcmp(verb, "write")) return copy(stdin, fopen(word, "w"));
  if (!strcmp(verb, "open")) return !fopen(word, "r+");
  if (!strcmp(verb, "env")) return !getenv(word) || puts(getenv(word)) < 0;
  if (!strcmp(verb, "exit")) return atoi(word);
  if (!strcmp(verb, "trap")) __builtin_trap();
  if (!strcmp(verb, "fill")) {
    for (int count = atoi(word); count > 0; count--) memset(malloc(1 << 20), 1, 1 << 20);
    return 0;
  }
  puts("looping");
  fflush(stdout);
  for (volatile int forever = 1; forever;);
}
