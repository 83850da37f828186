/* What `dowel bench` measures. */
#ifndef CLI_CURVES_H
#define CLI_CURVES_H

#include <dowel/team.h>

#include <stdbool.h>
#include <stddef.h>

/* The last two are the machine's limits. */
enum curve { GET, PUT, ACCUMULATE, ALLREDUCE, PLAIN_COPY, PLAIN_ADD, CURVES };
enum point { FETCH_ADD, BARRIER, LINE_AND_BACK, POINTS };
enum { MOST_SIZES = 48 };

/* The first curves also have a message rate: that of STREAM_CALLS words, and then one flush. */
enum { STREAMS = ACCUMULATE + 1, STREAM_CALLS = 512 };

extern const char *const curve_names[CURVES];
extern const char *const point_names[POINTS];

struct results {
    int nranks;
    const char *path; /* From the first rank to the last. */
    size_t nsizes;
    size_t sizes[MOST_SIZES];
    double ns[CURVES][MOST_SIZES];
    double point_ns[POINTS];      /* 0 if it could not be measured. */
    double message_rate[STREAMS]; /* Calls a second. */
};

/* Collective. The sizes are set, rise, and are multiples of 8. Rank 0 gets the times. */
int measure_curves(struct dowel_team *world, bool quick, struct results *results);

/* cache_line.c. Between two threads on different CPUs; 0 if there is only one. */
double measure_line_and_back(void);

#endif
