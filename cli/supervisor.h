#ifndef CLI_SUPERVISOR_H
#define CLI_SUPERVISOR_H

#include "spawn.h"

/* From the frontend to the supervisor. */
struct signal_message {
    int number;
    int delivered; /* The ranks have it already. */
};

/* Run the job to its end, and return its exit status; the process must then exit. If the socket to
 * the frontend closes, the job is killed. */
int supervise_job(struct launch *launch, int frontend);

#endif
