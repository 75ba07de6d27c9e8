#include "workspace.h"
#include "snapshot/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_WAIT_SECONDS 120

/* The lock belongs to the open file, which the caller shares: it lasts until the caller closes it or dies. */
static int lock_main(void) {
  for (int tries = 0; flock(STDIN_FILENO, LOCK_EX | LOCK_NB); tries++) {
    if (errno != EWOULDBLOCK || tries == LOCK_WAIT_SECONDS * 100) die("another process holds its lock");
    usleep(10000);
  }
  return 0;
}

static int try_lock_main(void) {
  if (!flock(STDIN_FILENO, LOCK_EX | LOCK_NB)) return MUST(write_all(STDOUT_FILENO, "locked", 6), "report the lock");
  if (errno != EWOULDBLOCK) die("take a lock");
  return 0;
}

/* Becomes the program once standard input has ended, as it does when the caller dies. */
static int guard_main(char **program) {
  read_input(&(size_t){0});
  execv(program[0], program);
  die("run %s", program[0]);
}

/*
 * beside COUNT WORD... COMMAND...: starts the program of COUNT words, with our environment and its output on descriptor 3,
 * and goes on as COMMAND with no environment. Each start of a process costs the supervisor milliseconds, and us far less.
 */
static int beside_main(int count, char **argv) {
  enum { OUTPUT = 3, LONGEST_SECONDS = 20 };
  signal(SIGCHLD, SIG_IGN);
  if (MUST(fork(), "start %s", argv[0]) == 0) {
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO), dup2(OUTPUT, STDOUT_FILENO), dup2(null, STDERR_FILENO);
    close_from(OUTPUT);
    signal(SIGCHLD, SIG_DFL);
    alarm(LONGEST_SECONDS);
    argv[count] = NULL;
    _exit(execvp(argv[0], argv));
  }
  close(OUTPUT);
  execve(argv[count], argv + count, (char *[]){NULL});
  die("run %s", argv[count]);
}

static int whiteout_main(void) {
  size_t size;
  char *input = read_input(&size);
  for (char *path = input; path < input + size; path = strchr(path, 0) + 1)
    MUST(mknod(path, S_IFCHR, 0), "make a whiteout");
  return 0;
}

int workspace_main(int argc, char **argv) {
  const char *command = argc > 1 ? argv[1] : "";
  errno = 0;
  if (!strcmp(command, "walk")) return walk_main(argc - 1, argv + 1);
  if (!strcmp(command, "beside") && argc > 3 && argc > 3 + atoi(argv[2])) return beside_main(atoi(argv[2]), argv + 3);
  if (!strcmp(command, "scan") && argc == 4) return scan_main(argv[2], argv[3]);
  if (!strcmp(command, "remove") && argc == 3) return remove_main(argv[2]);
  if (!strcmp(command, "pack") && argc >= 3) return pack_main(argv[2], argv + 3, false);
  if (!strcmp(command, "contents") && argc >= 3) return pack_main(argv[2], argv + 3, true);
  if (!strcmp(command, "unpack") && argc == 3) return unpack_main(argv[2]);
  if (!strcmp(command, "read")) return read_main(read_input(&(size_t){0}));
  if (!strcmp(command, "whiteout")) return whiteout_main();
  if (!strcmp(command, "guard") && argc >= 3) return guard_main(argv + 2);
  if (!strcmp(command, "lock")) return lock_main();
  if (!strcmp(command, "try-lock")) return try_lock_main();
  if (!strcmp(command, "sync")) return MUST(syncfs(STDIN_FILENO), "write to the disk");
  die("unknown workspace command %s", command);
}
