#ifndef CLI_SPAWN_H
#define CLI_SPAWN_H

#include <signal.h>
#include <sys/resource.h>

struct launch {
    int nranks;
    char **argv;
    /* As the launcher found them, and as the ranks get them. */
    sigset_t mask;
    struct rlimit descriptors;
};

/* The rank's ends of its connections to the launcher. -1 leaves a stream as the launcher's. */
struct rank_fds {
    int pmi;
    int output[2];
};

/* Returns 0, or prints why not and returns an exit status. */
int spawn_rank(const struct launch *launch, int rank, const struct rank_fds *fds, pid_t *pid);

#endif
