/* Appends to a file without end, and has a timer send it SIGCONT, so that SIGSTOP does not hold it. */
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static void wake(int number) { (void)number; }

int main(void) {
  signal(SIGCONT, wake);
  timer_t timer;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer);
  timer_settime(timer, 0, &(struct itimerspec){{0, 5000000}, {0, 5000000}}, NULL);
  alarm(120);
  for (int fd = creat("progress", 0644); write(fd, ".", 1) == 1;) usleep(1000);
  return 1;
}
