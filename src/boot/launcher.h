/* A launcher's protocol. There is one connection per process; boot.c serialises the calls. */
#ifndef DW_BOOT_LAUNCHER_H
#define DW_BOOT_LAUNCHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Work for while a fence waits: serve is called whenever *fd, unless it is -1, is readable. */
struct dw_service {
    const int *fd;
    void (*serve)(void *ctx);
    void *ctx;
};

struct dw_launcher {
    const char *name;
    const char *variable;        /* Set in the environment by a launcher of this kind. */
    const char *const *identity; /* The variables that name one rank of one job, and then NULL. */

    int (*connect)(int *rank, int *size, uint64_t deadline);
    int (*put)(const char *key, const void *value, size_t len, uint64_t deadline);
    /* A barrier, after which every rank's earlier puts can be read. */
    int (*fence)(uint64_t deadline);
    /* Only where a get is slow, so that the ranks of a node should share what they fetch. */
    int (*fence_and_serve)(const struct dw_service *service, uint64_t deadline);
    int (*get)(int rank, const char *key, void *value, size_t len, uint64_t deadline);
    /* Tell the launcher that this process's exit is no failure. */
    void (*disconnect)(uint64_t deadline);
    /* Optional. Tell it that this process's exit is a failure, though its status is 0. */
    void (*report_failure)(void);
    /* Open MPI 5 can hang if one rank disconnects while another's requests are still under way. */
    bool fence_before_leaving;
    bool has_thread; /* While it is connected. */
};

extern const struct dw_launcher dw_launcher_pmi, dw_launcher_pmix;

#endif
