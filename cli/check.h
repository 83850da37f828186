#ifndef CLI_CHECK_H
#define CLI_CHECK_H

/* `dowel check`. Returns the exit status. */
int check_command(int argc, char **argv);

#endif
