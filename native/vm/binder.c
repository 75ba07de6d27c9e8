/*
 * A thread of init that binds a run's paths into the container. The container has given up the right to do so before
 * the guest is saved, and init's own thread serves the files that this one looks up.
 */
#include "vm.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static int mounts, container;
static sem_t given;
static struct words settings;

void set_access(const char *path, bool writable) {
  if (strcmp(path, "/")) MUST(mount(path, path, NULL, MS_BIND, NULL), "bind %s", path);
  unsigned long flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | (writable ? 0 : MS_RDONLY);
  MUST(mount(NULL, path, NULL, flags, NULL), "restrict %s", path);
}

static void *run(void *unused) {
  MUST(unshare(CLONE_FS), "give the binder a root of its own");
  if (read(container, &(char){0}, 1) != 1) die("wait for the container's root");
  MUST(setns(mounts, CLONE_NEWNS), "enter the container's root");
  while (sem_wait(&given) < 0) continue;
  char **word = settings.word;
  for (size_t at = FIXED_SETTINGS; at + 1 < settings.count; at += 2)
    if (!strcmp(word[at + 1], "ro") || !strcmp(word[at + 1], "rw")) set_access(word[at], !strcmp(word[at + 1], "rw"));
  struct start start = {.checks = *word[SET_CHECKS]};
  strncpy(start.file_size, word[SET_FILE_SIZE], sizeof start.file_size - 1);
  MUST(write_all(container, &start, sizeof start), "start the container");
  /* An emulator would translate the end of a thread while the run waits. */
  for (;;) sem_wait(&given);
  return unused;
}

void start_binder(pid_t inner, int socket) {
  mounts = MUST(open(format("/proc/%d/ns/mnt", inner), O_RDONLY | O_CLOEXEC), "open the container's mounts");
  container = socket;
  sem_init(&given, 0, 0);
  if ((errno = pthread_create(&(pthread_t){0}, NULL, run, NULL))) die("start the binder");
}

void bind_and_start(struct words words) {
  settings = words;
  sem_post(&given);
}
