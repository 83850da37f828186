/* What Dowel would do on this machine. */
#ifndef CLI_CHECKS_H
#define CLI_CHECKS_H

#include <dowel/domain.h>

#include <stdbool.h>

enum { MOST_OFFERS = 128 };

/* Of libfabric's. */
struct offer {
    char provider[32];
    char domain[64];
    char address[64]; /* Its IP address, or else its fabric. */
    char why[160];
    bool taken;
};

struct check_result {
    bool works;
    char text[1024];
    const char *fix; /* Empty if there is nothing to do. */
    bool has_cost;
    struct dowel_cost cost;
    struct offer offers[MOST_OFFERS];
    int noffers;
};

struct check {
    const char *name;
    void (*run)(struct check_result *result);
};

/* It ends with a NULL name. */
extern const struct check checks[];

/* Append to the text. */
__attribute__((format(printf, 2, 3))) void append(struct check_result *result, const char *format,
                                                  ...);

/* Append the last error, and set the fix. */
void append_error(struct check_result *result, const char *fix);

/* device_checks.c */
void check_uring(struct check_result *result);
void check_fabric(struct check_result *result);
void check_rdma(struct check_result *result);
void check_cuda(struct check_result *result);
void check_gdrcopy(struct check_result *result);

#endif
