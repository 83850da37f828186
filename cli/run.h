#ifndef CLI_RUN_H
#define CLI_RUN_H

#include <stdbool.h>

enum { EXIT_LAUNCHER = 125, EXIT_NOT_RUNNABLE = 126, EXIT_NOT_FOUND = 127 };

/* `dowel run`. Returns the exit status. */
int run_command(int argc, char **argv);

/* Whether a launcher started this process, even one for which dowel_init() can only say why not. */
bool started_as_task(void);

/* Run this program again as a job. argv is a command's, and so follows the program's name. */
int run_command_as_job(int nranks, char **argv);

#endif
