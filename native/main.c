#include "helper.h"

#include <errno.h>
#include <string.h>

int main(int argc, char **argv) {
  const char *role = argc > 1 ? argv[1] : "";
  if (!strcmp(role, "launch")) return launch_main();
  if (!strcmp(role, "guest")) return guest_main(argc - 1, argv + 1);
  if (!strcmp(role, "file")) return file_main(argc - 1, argv + 1);
  if (!strcmp(role, "connect")) return connect_main(argc - 1, argv + 1);
  if (!strcmp(role, "workspace")) return workspace_main(argc - 1, argv + 1);
  errno = 0;
  die("this program is started by cofferdam");
}
