#ifndef CLI_INFO_H
#define CLI_INFO_H

/* `dowel info`. Returns the exit status. */
int info_command(int argc, char **argv);

#endif
