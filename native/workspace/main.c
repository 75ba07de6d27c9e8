#include "helper.h"

#include <errno.h>

int workspace_main(int argc, char **argv) {
  errno = 0;
  die("unknown workspace command %s", argc > 1 ? argv[1] : "");
}
