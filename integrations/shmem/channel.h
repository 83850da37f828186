/*
 * Messages between two members of a group, for the collectives that Dowel does not run: those on
 * active sets, and on long double. Any two PEs make their collective calls in the same order, so a
 * count of the signals from each is all that matches them up, and pSync is not needed.
 */
#ifndef DWS_CHANNEL_H
#define DWS_CHANNEL_H

#include "team.h"

/* Combines len bytes of elements into those at sum. */
typedef void dws_combine_fn(void *sum, const void *terms, size_t len, enum dowel_op op);

/* A send and a receive, which go on together. Either may be empty. Ranks are the group's. */
struct dws_exchange {
    int to;
    const void *out;
    size_t out_len;
    int from;
    void *in;
    size_t in_len;
    dws_combine_fn *combine; /* NULL copies. */
    enum dowel_op op;
};

/* Collective. Free it with free(); its memory ends with the team. */
struct dws_channel *dws_channel_open(const char *call, struct dowel_team *team);
void dws_channel_flush(const char *call, const struct dws_channel *channel);

void dws_notify(const char *call, const struct dws_group *group, int to);
void dws_await(const char *call, const struct dws_group *group, int from);
void dws_exchange(const char *call, const struct dws_group *group, const struct dws_exchange *what);

#endif
