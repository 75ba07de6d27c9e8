#include "contain/contain.h"
#include "inside/inside.h"
#include "launch/launch.h"
#include "pod/pod.h"
#include "snapshot/snapshot.h"
#include "vm/vm.h"

#include <errno.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

/* Node's raw mode still turns each newline into two characters, which the sandbox's own terminal has done already. */
static int raw_output(void) {
  struct termios settings;
  MUST(tcgetattr(STDIN_FILENO, &settings), "read the terminal's settings");
  settings.c_oflag &= ~OPOST;
  return MUST(tcsetattr(STDIN_FILENO, TCSANOW, &settings), "set the terminal");
}

int main(int argc, char **argv) {
  const char *role = argc > 1 ? argv[1] : "";
  if (!strcmp(role, "launch")) return launch_main();
  if (!strcmp(role, "guest")) return guest_main(argc - 1, argv + 1);
  if (!strcmp(role, "file")) return file_main(argc - 1, argv + 1);
  if (!strcmp(role, "inside")) return inside_main(argc - 1, argv + 1);
  if (!strcmp(role, "connect")) return connect_main(argc - 1, argv + 1);
  if (!strcmp(role, "workspace")) return workspace_main(argc - 1, argv + 1);
  if (!strcmp(role, "pod")) return pod_main(argc - 1, argv + 1);
  if (!strcmp(role, "signal")) return signal_main(argc - 1, argv + 1);
  if (!strcmp(role, "busy")) return busy_main(argc - 1, argv + 1);
  if (!strcmp(role, "raw-output")) return raw_output();
  if (!strcmp(role, "as-root")) return as_root_main(argv);
  if (!strcmp(role, "runsc")) return runsc_main(argc - 1, argv + 1);
  if (!strcmp(role, "tsc")) return tsc_main();
  if (!strcmp(role, "init") && getpid() == 1) init_main();
  errno = 0;
  die("this program is started by cofferdam");
}
