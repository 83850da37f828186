#ifndef CLI_BENCH_H
#define CLI_BENCH_H

/* `dowel bench`. Returns the exit status. */
int bench_command(int argc, char **argv);

#endif
