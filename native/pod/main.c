#include "pod.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int pod_main(int argc, char **argv) {
  const char *command = argc > 1 ? argv[1] : "";
  errno = 0;
  if (!strcmp(command, "install") && argc == 4) return pod_install(argv[2], atoi(argv[3]));
  if (!strcmp(command, "hold") && argc == 3) return pod_hold(atoi(argv[2]));
  if (!strcmp(command, "serve")) return pod_serve();
  if (!strcmp(command, "init") && argc >= 8) return pod_init(atoi(argv[2]), argc - 3, argv + 3);
  if (!strcmp(command, "join")) return pod_join();
  if (!strcmp(command, "expire") && argc == 3) return pod_expire(strtoull(argv[2], NULL, 10));
  if (!strcmp(command, "probe") && argc == 5) return pod_probe(argv[2], atoi(argv[3]), atoi(argv[4]));
  if (!strcmp(command, "relay") && argc == 4) return pod_relay(argv[2], atoi(argv[3]));
  if (!strcmp(command, "receive") && argc == 3) return pod_receive(argv[2]);
  if (!strcmp(command, "send") && argc == 4) return pod_send(argv[2], strtoull(argv[3], NULL, 10));
  if (!strcmp(command, "watch")) return pod_watch(argv + 2);
  die("unknown pod command %s", command);
}
