#ifndef CLI_KEEPER_H
#define CLI_KEEPER_H

#include "spawn.h"

/* From the front to the keeper. */
struct signal_note {
    int number;
    int delivered; /* The ranks have it already. */
};

/* Run the job to its end, and return its exit status; the process must then exit. If the socket to
 * the front closes, the job is killed. */
int keep_job(struct launch *launch, int front);

#endif
