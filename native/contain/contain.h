/* The kill switch's part of the helper. */
#ifndef COFFERDAM_CONTAIN_H
#define COFFERDAM_CONTAIN_H

#include <stdbool.h>

/* freeze.c, in the keeper. `thaw` does nothing once the kill switch has frozen the sandbox. */
void freeze(void);
void thaw(void);
bool is_frozen(void);
/* SIGTSTP is the kill switch's order to freeze, which needs no supervisor. The keeper's loop calls `heed_kill_switch`. */
void heed_kill_switch(void);

/* signal.c */
int signal_main(int argc, char **argv);

/* busy.c */
int busy_main(int argc, char **argv);

#endif
