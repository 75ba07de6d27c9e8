/* The trace session that runsc is started with: `--pod-init-config`, and a remote sink that leads to the recorder. */
#include "record.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Debian's release has no point for a later call, and implements none. */
enum { LAST_TRACED = 441 };
#define IDS "\"group_id\",\"thread_id\""

static bool is_traced(int number) {
  static const int by_argument[] = {SYS_execve, SYS_execveat, SYS_clone, SYS_socket, SYS_seccomp, SYS_prctl};
  for (size_t index = 0; index < sizeof by_argument / sizeof *by_argument; index++)
    if (by_argument[index] == number) return true;
  /* Each new thread tries this one first. */
  if (number == SYS_clone3) return false;
  return file_call_of(number) || refusal_of(&(struct seccomp_data){.nr = number, .arch = ARCHITECTURE});
}

static void write_session(FILE *file) {
  /* With retries, a task waits for room in the socket. Without, its points would be dropped. */
  fprintf(file, "{\"trace_session\":{\"name\":\"Default\",\"sinks\":[{\"name\":\"remote\",\"config\":"
                "{\"endpoint\":\"" TRACE_SOCKET "\",\"retries\":2000000000,\"backoff_max\":\"2ms\"}}],\"points\":[");
  /* A raw point's exit takes its context from the point of its entry, so both are needed. */
  for (int number = 0; number <= LAST_TRACED; number++)
    for (int side = 0; side < 2 && is_traced(number); side++)
      fprintf(file, "{\"name\":\"syscall/sysno/%d/%s\",\"context_fields\":[" IDS "]},", number, side ? "exit" : "enter");
#ifdef SYS_open
  fprintf(file, "{\"name\":\"syscall/open/enter\",\"context_fields\":[" IDS ",\"cwd\"]},"
                "{\"name\":\"syscall/creat/enter\",\"context_fields\":[" IDS ",\"cwd\"]},");
#endif
  fprintf(file, "{\"name\":\"syscall/openat/enter\",\"optional_fields\":[\"fd_path\"],\"context_fields\":[" IDS ",\"cwd\"]},"
                "{\"name\":\"syscall/connect/enter\",\"context_fields\":[" IDS "]},"
                "{\"name\":\"sentry/clone\",\"context_fields\":[" IDS "]},"
                "{\"name\":\"sentry/execve\",\"context_fields\":[" IDS ",\"cwd\"]}]}}");
}

int traced_listen(void) {
  FILE *file = fopen(TRACE_SOCKET ".json", "we");
  if (!file) die("write gVisor's trace session");
  write_session(file);
  MUST(fclose(file), "write gVisor's trace session");
  int fd = MUST(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "open the trace socket");
  struct sockaddr_un address = {AF_UNIX, TRACE_SOCKET};
  MUST(bind(fd, (struct sockaddr *)&address, sizeof address), "bind the trace socket");
  MUST(listen(fd, 1), "listen on the trace socket");
  return fd;
}

/* Each side sends a handshake that holds its version. Theirs is later passed over, as too short to be a point. */
void traced_greet(int fd) { send(fd, (char[]){1 << 3, 1}, 2, MSG_NOSIGNAL); }
