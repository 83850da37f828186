#ifndef CLI_RUN_H
#define CLI_RUN_H

enum { EXIT_LAUNCHER = 125, EXIT_NOT_RUNNABLE = 126, EXIT_NOT_FOUND = 127 };

/* `dowel run`. Returns the exit status. */
int run_command(int argc, char **argv);

/* The same, past its command line. */
int run_job(int nranks, char **argv);

#endif
