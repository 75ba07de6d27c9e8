#include "helper.h"

#include <errno.h>
#include <string.h>

int main(int argc, char **argv) {
  if (argc > 1 && !strcmp(argv[1], "workspace")) return workspace_main(argc - 1, argv + 1);
  errno = 0;
  die("this program is started by cofferdam");
}
