/* The container inside the VM. All that is the same for every run is done before the guest is saved. */
#include "launch/launch.h"
#include "record/record.h"
#include "vm.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { OPEN_FILES = 65536, PLAIN = MS_NOSUID | MS_NODEV };

static void note(const char *text) { MUST(write_all(NOTES_FD, text, strlen(text)), "reach init"); }

static void mount_new(const char *type, const char *target, unsigned long flags, const char *options) {
  MUST(mount(type, target, type, flags, options), "mount %s on %s", type, target);
}

static void make_devices(void) {
  static const struct {
    const char *path;
    int major, minor;
  } devices[] = {{"dev/null", 1, 3},   {"dev/zero", 1, 5},    {"dev/full", 1, 7},
                 {"dev/random", 1, 8}, {"dev/urandom", 1, 9}, {"dev/tty", 5, 0}};
  static const char *links[][2] = {{"dev/ptmx", "pts/ptmx"},
                                   {"dev/fd", "/proc/self/fd"},
                                   {"dev/stdin", "/proc/self/fd/0"},
                                   {"dev/stdout", "/proc/self/fd/1"},
                                   {"dev/stderr", "/proc/self/fd/2"}};
  mount_new("tmpfs", "dev", MS_NOSUID, "mode=755");
  for (size_t at = 0; at < sizeof devices / sizeof *devices; at++)
    MUST(mknod(devices[at].path, S_IFCHR | 0666, makedev(devices[at].major, devices[at].minor)), "make a device");
  for (size_t at = 0; at < sizeof links / sizeof *links; at++) MUST(symlink(links[at][1], links[at][0]), "make a link");
  MUST(mkdir("dev/pts", 0755) | mkdir("dev/shm", 0755), "make a directory");
  mount_new("devpts", "dev/pts", MS_NOSUID, "newinstance,ptmxmode=0666,mode=0620,max=512");
  mount_new("tmpfs", "dev/shm", PLAIN, "mode=1777,size=100%");
  MUST(mount(NULL, "dev", NULL, MS_REMOUNT | MS_BIND | MS_NOSUID | MS_RDONLY, NULL), "seal /dev");
}

static void prepare(bool sealed) {
  MUST(write_file(WORKLOAD_GROUP "/cgroup.procs", "0"), "join the cgroup");
  MUST(unshare(CLONE_NEWCGROUP | (sealed ? CLONE_NEWNET : 0)), "create namespaces");
  if (sealed) build_guest_network(0);
  MUST(sethostname("cofferdam", strlen("cofferdam")), "set the host name");
  MUST(chdir("/rootfs"), "enter the root file system");
  make_devices();
  mount_new("proc", "proc", PLAIN | MS_NOEXEC, NULL);
  mount_new("sysfs", "sys", PLAIN | MS_NOEXEC | MS_RDONLY, NULL);
  /* An initramfs cannot be pivoted away from, only covered. */
  MUST(mount(".", "/", NULL, MS_MOVE, NULL), "move the root");
  MUST(chroot("."), "enter the root");
  set_access("/", false);
  MUST(setsid(), "start a session");
  MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES}), "set a limit");
  MUST(setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}), "set a limit");
  MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), "turn off core dumps");
  MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
    MUST(prctl(PR_CAPBSET_DROP, capability), "drop a capability");
  umask(022);
}

void run_inner(bool sealed, bool is_mapped_root) {
  prepare(sealed);
  MUST(write_all(BINDER_FD, "", 1), "reach init");
  become(WORKLOAD_ID, WORKLOAD_ID, true);
  if (is_mapped_root) become_mapped_root();
  restrict_and_notify(RECORDER_FD);
  /* It returns once the recorder has set itself up. */
  syscall(SYS_announce, 0);
  note("booted");
  struct start start;
  if (read(BINDER_FD, &start, sizeof start) != sizeof start) die("read the settings");
  if (start.checks) check_container(note, "self", is_mapped_root);
  close_from(BINDER_FD);
  _exit(guest_main(3, (char *[]){"guest", "0", start.file_size, NULL}));
}
