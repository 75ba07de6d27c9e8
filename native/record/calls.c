/* What the recorder knows of system calls, on either kernel. */
#include "record.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>

#define CALL(name, effect, directory, path, flags) {SYS_##name, #name, effect, directory, path, flags}
const struct file_call file_calls[] = {
    CALL(openat, OPENS, 0, 1, 2),
    /* Its flags are behind a pointer. */
    CALL(openat2, OPENS, 0, 1, 2),
    CALL(mkdirat, CREATES, 0, 1, -1),
    CALL(mknodat, CREATES, 0, 1, -1),
    CALL(symlinkat, CREATES, 1, 2, -1),
    CALL(linkat, CREATES, 2, 3, -1),
    CALL(unlinkat, REMOVES, 0, 1, -1),
    CALL(renameat, REMOVES, 0, 1, -1),
    CALL(renameat, REPLACES, 2, 3, -1),
    CALL(renameat2, REMOVES, 0, 1, -1),
    CALL(renameat2, REPLACES, 2, 3, -1),
    CALL(fchmodat, CHANGES, 0, 1, -1),
    CALL(truncate, CHANGES, -1, 0, -1),
#ifdef __x86_64__
    CALL(open, OPENS, -1, 0, 1),
    CALL(creat, OPENS, -1, 0, -1),
    CALL(mkdir, CREATES, -1, 0, -1),
    CALL(mknod, CREATES, -1, 0, -1),
    CALL(symlink, CREATES, -1, 1, -1),
    CALL(link, CREATES, -1, 1, -1),
    CALL(unlink, REMOVES, -1, 0, -1),
    CALL(rmdir, REMOVES, -1, 0, -1),
    CALL(rename, REMOVES, -1, 0, -1),
    CALL(rename, REPLACES, -1, 1, -1),
    CALL(chmod, CHANGES, -1, 0, -1),
#endif
    {.number = -1},
};

const struct file_call *file_call_of(int number) {
  for (const struct file_call *call = file_calls; call->name; call++)
    if (call->number == number) return call;
  return NULL;
}

bool opens_to_write(uint64_t flags) { return !(flags & O_PATH) && flags & (O_ACCMODE | O_CREAT | O_TRUNC); }

bool installs_filter(const struct seccomp_data *call) {
  /* Libraries ask what the kernel supports with calls that have no filter. */
  if (call->nr == SYS_seccomp) return (uint32_t)call->args[0] == SECCOMP_SET_MODE_FILTER && call->args[2];
  return call->nr == SYS_prctl && (uint32_t)call->args[0] == PR_SET_SECCOMP && call->args[2];
}

#define N(name) [SYS_##name] = #name,
static const char *const names[] = {
    N(clone) N(ioctl) N(socket) N(socketpair) N(personality) N(unshare) N(setns) N(chroot) N(pivot_root) N(mount)
    N(umount2) N(open_tree) N(move_mount) N(fsopen) N(fsconfig) N(fsmount) N(fspick) N(mount_setattr) N(init_module)
    N(finit_module) N(delete_module) N(kexec_load) N(kexec_file_load) N(reboot) N(settimeofday) N(clock_settime)
    N(clock_adjtime) N(adjtimex) N(swapon) N(swapoff) N(quotactl) N(acct) N(add_key) N(request_key) N(keyctl) N(bpf)
    N(perf_event_open) N(io_uring_setup) N(io_uring_enter) N(io_uring_register) N(userfaultfd) N(fanotify_init)
    N(fanotify_mark) N(name_to_handle_at) N(open_by_handle_at) N(syslog) N(mbind) N(set_mempolicy) N(migrate_pages)
    N(move_pages) N(sethostname) N(setdomainname) N(vhangup) N(kcmp) N(pidfd_getfd) N(process_madvise) N(vmsplice)
    N(remap_file_pages) N(nfsservctl)
#ifdef __x86_64__
    N(iopl) N(ioperm) N(modify_ldt) N(uselib)
#endif
};

void report_call(const struct actor *actor, const struct seccomp_data *call, int error) {
  bool is_foreign = call->arch != ARCHITECTURE || (unsigned)call->nr >= 1u << 30;
  const char *name = (unsigned)call->nr < sizeof names / sizeof *names ? names[call->nr] : NULL;
  char number[16], detail[32] = "";
  snprintf(number, sizeof number, "%d", call->nr);
  if (call->nr == SYS_socket) snprintf(detail, sizeof detail, "%d,%d", (int)call->args[0], (int)call->args[2]);
  if (is_foreign) report(CALLED, actor, error, "32-bit call", number);
  else report(CALLED, actor, error, installs_filter(call) ? "seccomp" : name ?: number, detail);
}
