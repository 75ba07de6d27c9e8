#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void write_map(pid_t pid, const char *file, const char *map) {
  MUST(write_file(format("/proc/%d/%s", pid, file), map), "user namespace: write %s", file);
}

/* "map FILE TEXT" is written by us; "map-with PROGRAM NUMBER..." goes through the setuid newuidmap or newgidmap. */
void map_ids(pid_t keeper) {
  EACH_STEP(step, "map") write_map(keeper, step->word[1], step->word[2]);
  EACH_STEP(step, "map-with") {
    char **argv = allocate((step->count + 1) * sizeof *argv);
    argv[0] = step->word[1];
    argv[1] = format("%d", keeper);
    for (size_t index = 2; index < step->count; index++) argv[index] = step->word[index];
    pid_t child;
    int status;
    if ((errno = posix_spawn(&child, argv[0], NULL, NULL, argv, (char *[]){NULL}))) die("run %s", argv[0]);
    MUST(waitpid(child, &status, 0), "wait for %s", argv[0]);
    if (status) die("user namespace: %s refused the id range", argv[0]);
  }
}

void become(uid_t uid, gid_t gid, bool drop_groups) {
  if (drop_groups) MUST(setgroups(0, NULL), "drop groups");
  MUST(setresgid(gid, gid, gid), "set gid %u", gid);
  MUST(setresuid(uid, uid, uid), "set uid %u", uid);
}

void set_capabilities(uint64_t effective, uint64_t permitted) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct sets[] = {{effective, permitted, 0}, {effective >> 32, permitted >> 32, 0}};
  MUST(syscall(SYS_capset, &header, sets), "set capabilities");
}

void keep_capabilities(uint64_t kept) {
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
    if (!(kept >> capability & 1)) MUST(prctl(PR_CAPBSET_DROP, capability), "drop a capability");
  set_capabilities(kept, kept);
}

/* Its capabilities pass over the modes of the workload's own files, as package managers expect, and reach nothing else. */
void become_mapped_root(void) {
  char *users = format("0 %u 1", geteuid()), *groups = format("0 %u 1", getegid());
  MUST(prctl(PR_SET_DUMPABLE, 1), "own our /proc entries");
  MUST(unshare(CLONE_NEWUSER), "user namespace: create the mapped root's");
  /* gVisor has no such file, and needs none. */
  write_file("/proc/self/setgroups", "deny");
  MUST(write_file("/proc/self/uid_map", users), "user namespace: map root");
  MUST(write_file("/proc/self/gid_map", groups), "user namespace: map root's group");
  keep_capabilities(1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER);
  MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  pretend_ids();
}

int as_root_main(char **argv) {
  become_mapped_root();
  argv[1] = argv[0];
  execve(argv[0], argv + 1, environ);
  die("run %s", argv[0]);
}

/* The owner's files become the sandbox's. Other ids stay as they are, since an overlay cannot copy up unmapped ones. */
static char *owner_map(unsigned owner, unsigned sandbox) {
  char *map = format("%u %u 1\n", owner, sandbox);
  unsigned low = owner < sandbox ? owner : sandbox;
  if (low > 0) map = format("%s0 0 %u\n", map, low);
  if (owner + 1 < sandbox) map = format("%s%u %u %u\n", map, owner + 1, owner + 1, sandbox - owner - 1);
  return map;
}

int idmap_namespace(uid_t uid, gid_t gid) {
  static struct { uid_t uid; gid_t gid; int fd; } last = {.fd = -1};
  if (last.fd >= 0 && last.uid == uid && last.gid == gid) return last.fd;
  if (last.fd >= 0) close(last.fd);
  pid_t holder = MUST(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0), "user namespace: create");
  if (holder == 0) _exit(0);
  /* A process that has exited keeps its credentials until it is reaped, and cannot be left behind. */
  unsigned sandbox = plan_number("host-id");
  write_map(holder, "uid_map", owner_map(uid, sandbox));
  write_map(holder, "gid_map", owner_map(gid, sandbox));
  last.fd = MUST(open(format("/proc/%d/ns/user", holder), O_RDONLY | O_CLOEXEC), "open the id map");
  last.uid = uid;
  last.gid = gid;
  waitpid(holder, NULL, 0);
  return last.fd;
}
