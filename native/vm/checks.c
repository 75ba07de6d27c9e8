/* Looks for a way out of a sealed sandbox before its workload starts. Each check asks the kernel; none dials anything. */
#include "vm.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

static void verdict(void (*report)(const char *), const char *name, bool passed) {
  report(format("%s %s", passed ? "passed" : "failed", name));
}

/* How many of a file's lines hold `text`, or -1 if it cannot be read. */
static int count_lines(const char *path, const char *text) {
  FILE *file = fopen(path, "re");
  if (!file) return -1;
  int count = 0;
  for (char line[512]; fgets(line, sizeof line, file);) count += strstr(line, text) != NULL;
  fclose(file);
  return count;
}

static bool has_loopback_only(const char *process) {
  char *links = format("/proc/%s/net/dev", process);
  return count_lines(links, ":") == 1 && count_lines(links, " lo:") == 1;
}

/* The table has a heading, unless the namespace never had one. */
static bool has_no_route(const char *process) {
  char *routes = format("/proc/%s/net/route", process);
  int lines = count_lines(routes, "");
  return lines >= 0 && lines == count_lines(routes, "Iface");
}

void check_host_end(void (*report)(const char *), pid_t vmm) {
  verdict(report, "engine-has-no-link", has_loopback_only("self"));
  verdict(report, "vmm-has-no-link", has_loopback_only(format("%d", vmm)));
  verdict(report, "vmm-has-no-route", has_no_route(format("%d", vmm)));
}

void check_devices(void (*report)(const char *)) {
  glob_t devices;
  bool link_only = glob("/sys/bus/virtio/devices/*", 0, NULL, &devices) == 0 && devices.gl_pathc == 1;
  verdict(report, "guest-has-one-device", link_only);
  verdict(report, "guest-has-no-link", has_loopback_only("self"));
}

void check_container(void (*report)(const char *), const char *process, bool is_mapped_root) {
  /* A mapped root's two, DAC_OVERRIDE and FOWNER, hold only for its own files. */
  const char *capabilities = is_mapped_root ? "CapPrm:\t000000000000000a" : "CapPrm:\t0000000000000000";
  char *status = format("/proc/%s/status", process), *mounts = format("/proc/%s/mountinfo", process);
  verdict(report, "container-has-no-link", has_loopback_only(process));
  verdict(report, "container-has-no-route", has_no_route(process));
  verdict(report, "container-has-no-vm-device", count_lines(mounts, " - devtmpfs ") == 0);
  verdict(report, "container-is-unprivileged", count_lines(status, capabilities) == 1);
  verdict(report, "container-is-filtered", count_lines(status, "Seccomp:\t2") == 1);
}
