/* What Dowel would do on this machine. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include <dowel/domain.h>

#include <stdbool.h>

struct finding {
    bool works;
    char text[1024];
    const char *fix; /* Empty if there is nothing to do. */
    bool has_cost;
    struct dowel_cost cost;
};

struct subject {
    const char *name;
    void (*look)(struct finding *finding);
};

/* It ends with a NULL name. */
extern const struct subject subjects[];

/* Append to the text. */
__attribute__((format(printf, 2, 3))) void say(struct finding *finding, const char *format, ...);

/* Append the last error, and set the fix. */
void say_error(struct finding *finding, const char *fix);

/* survey_devices.c */
void look_at_uring(struct finding *finding);
void look_at_fabric(struct finding *finding);
void look_at_rdma(struct finding *finding);
void look_at_cuda(struct finding *finding);
void look_at_gdrcopy(struct finding *finding);

#endif
