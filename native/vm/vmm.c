/* Starts the VMM with less than the engine has: no capability, no link, and no sight of the workload's files. */
#include "launch/launch.h"
#include "vm.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES_AT_ONCE = 1 << 13 };

/*
 * A snapshot's memory is shared between sandboxes, so it is mounted read-only. QEMU before 8.2 maps it privately, yet
 * insists on opening it with O_RDWR. That one call, which alone has no other flag, is made to return descriptor 0.
 */
static void lend_memory(const char *path) {
  MUST(dup2(MUST(open(path, O_RDONLY), "microvm: open %s", path), STDIN_FILENO), "microvm: lend the memory");
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, O_RDWR, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | STDIN_FILENO),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof code / sizeof *code, code};
  MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "microvm: lend the memory");
}

pid_t start_vmm(int console) {
  struct words *command = plan_next("vm", NULL), *lent = plan_next("vm-memory", NULL);
  pid_t vmm = MUST(syscall(SYS_clone, CLONE_NEWNS | CLONE_NEWNET | SIGCHLD, 0, 0, 0, 0), "microvm: start the VMM");
  if (vmm > 0) return vmm;
  MUST(dup2(console, STDOUT_FILENO), "microvm: attach the console");
  MUST(dup2(MUST(open("/dev/null", O_RDONLY), "microvm: open /dev/null"), STDIN_FILENO), "microvm: close the channel");
  EACH_STEP(step, "vm-cover") MUST(mount("tmpfs", step->word[1], "tmpfs", MS_RDONLY, NULL), "cover %s", step->word[1]);
  if (lent) lend_memory(lent->word[1]);
  close_from(STDERR_FILENO + 1);
  set_capabilities(0, 0);
  execve(command->word[1], command->word + 1, (char *[]){NULL});
  die("microvm: run the VMM");
}

static int pagemap, memory, mappings;

static void copy_range(int from, off_t source, int to, off_t target, size_t size) {
  static char buffer[1 << 18];
  MUST(lseek(to, target, SEEK_SET), "microvm: save the memory");
  for (ssize_t got; size > 0; source += got, size -= got) {
    got = pread(from, buffer, size < sizeof buffer ? size : sizeof buffer, source);
    if (got <= 0 || write_all(to, buffer, got) < 0) die("microvm: save the memory");
  }
}

/* In /proc's pagemap, a page of a private mapping that was written is swapped out, or present and not a file's. */
static bool is_written(uint64_t entry) { return (entry >> 62 & 1) || (entry >> 61) == 4; }

static void copy_written(uint64_t start, uint64_t end, int target, uint64_t offset) {
  static uint64_t entries[PAGES_AT_ONCE];
  for (size_t count; start < end; start += count * PAGE, offset += count * PAGE) {
    count = (end - start) / PAGE < PAGES_AT_ONCE ? (end - start) / PAGE : PAGES_AT_ONCE;
    ssize_t size = count * sizeof *entries;
    if (pread(pagemap, entries, size, start / PAGE * sizeof *entries) != size) die("microvm: read the VMM's pages");
    for (size_t first = 0, last; first < count; first = last + 1) {
      for (last = first; last < count && is_written(entries[last]);) last++;
      if (last > first) copy_range(memory, start + first * PAGE, target, offset + first * PAGE, (last - first) * PAGE);
    }
  }
}

static int open_of(int proc, pid_t vmm, const char *name) {
  char path[32];
  snprintf(path, sizeof path, "%d/%s", vmm, name);
  return MUST(openat(proc, path, O_RDONLY | O_CLOEXEC), "microvm: open the VMM's %s", name);
}

void open_memory(int proc, pid_t vmm) {
  if (pagemap) return;
  pagemap = open_of(proc, vmm, "pagemap");
  memory = open_of(proc, vmm, "mem");
  mappings = open_of(proc, vmm, "maps");
}

/* The file that the guest started from, and over it the pages written since. QEMU itself would read all of the RAM. */
void save_memory(int base, int target) {
  MUST(ftruncate(target, MUST(lseek(base, 0, SEEK_END), "microvm: measure the memory")), "microvm: save the memory");
  for (off_t data, hole = 0; (data = lseek(base, hole, SEEK_DATA)) >= 0;) {
    hole = lseek(base, data, SEEK_HOLE);
    copy_range(base, data, target, data, hole - data);
  }
  int found = 0;
  MUST(lseek(mappings, 0, SEEK_SET), "microvm: read the VMM's mappings");
  FILE *maps = fdopen(mappings, "r");
  for (char line[512], path[256]; maps && fgets(line, sizeof line, maps);) {
    uint64_t start, end, offset;
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %*s %255s", &start, &end, &offset, path) < 4) continue;
    if (strcmp(path, plan_next("vm-memory", NULL)->word[1])) continue;
    copy_written(start, end, target, offset);
    found++;
  }
  errno = 0;
  if (!found) die("microvm: the VMM has not mapped the guest's memory");
}

#ifdef __x86_64__
/* The time stamp counter and the time in nanoseconds, from a reading that nothing interrupted. */
static void read_clocks(double *ticks, double *nanoseconds) {
  uint64_t best = UINT64_MAX;
  for (int attempt = 0; attempt < 100; attempt++) {
    struct timespec now;
    uint64_t before = __builtin_ia32_rdtsc();
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t taken = __builtin_ia32_rdtsc() - before;
    if (taken >= best) continue;
    best = taken;
    *ticks = before + taken / 2;
    *nanoseconds = now.tv_sec * 1e9 + now.tv_nsec;
  }
}

/* Prints the counter's rate in kHz. An emulated guest reads the host's counter, and cannot time it on a busy machine. */
int tsc_main(void) {
  double ticks[2] = {0}, nanoseconds[2] = {0};
  read_clocks(ticks, nanoseconds);
  usleep(50000);
  read_clocks(ticks + 1, nanoseconds + 1);
  return printf("%.0f", (ticks[1] - ticks[0]) * 1e6 / (nanoseconds[1] - nanoseconds[0])) < 0;
}
#else
int tsc_main(void) { return 1; }
#endif
