/* Appends to a file for a minute, and is hard to stop: a timer sends it SIGCONT, or with an argument it keeps moving. */
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static void wake(int number) { (void)number; }

int main(int argc, char **argv) {
  (void)argv;
  signal(SIGCONT, wake);
  timer_t timer;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer);
  timer_settime(timer, 0, &(struct itimerspec){{0, 5000000}, {0, 5000000}}, NULL);
  int fd = creat("progress", 0644);
  for (time_t end = time(NULL) + 60; time(NULL) < end && write(fd, ".", 1) == 1;) {
    if (argc == 1) usleep(1000);
    else if (fork() > 0) return 0;
  }
  return 0;
}
