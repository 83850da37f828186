#include "spy.h"

#include <dowel/dowel.h>

#include <stdbool.h>
#include <stdlib.h>

/* Declares the real function as real_NAME, and starts the definition of its wrapper. */
#define WRAP(name, ...)                                          \
    int real_##name(__VA_ARGS__) __asm__("__real_dowel_" #name); \
    int wrap_##name(__VA_ARGS__) __asm__("__wrap_dowel_" #name); \
    int wrap_##name(__VA_ARGS__)

enum { MOST_DEFERRED = 1 << 16 };

struct spy spy;

static struct operation {
    struct dowel_gmem *gmem;
    uint64_t offset;
    void *dst;
    const void *src;
    size_t len; /* 0 once it is done. */
} operations[MOST_DEFERRED];
static size_t count;

static int defer(struct operation operation, struct dowel_request *request)
{
    if (count == MOST_DEFERRED)
        abort();
    request->id = ~(uint64_t)count;
    operations[count++] = operation;
    spy.deferred++;
    return 0;
}

static int perform(struct operation *op)
{
    const size_t len = op->len;

    if (!len)
        return 0;
    op->len = 0;
    spy.deferred--;
    return op->dst ? dowel_get(op->gmem, op->offset, op->dst, len)
                   : dowel_put(op->gmem, op->offset, op->src, len);
}

static bool issued(const struct dowel_gmem *gmem, struct dowel_request request)
{
    return ~request.id < count && operations[~request.id].gmem == gmem;
}

WRAP(get_at, struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst, size_t len,
     struct dowel_request *request)
{
    return spy.defers ? defer((struct operation){gmem, offset, dst, NULL, len}, request)
                      : real_get_at(gmem, rank, offset, dst, len, request);
}

WRAP(put_at, struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src, size_t len,
     struct dowel_request *request)
{
    return spy.defers ? defer((struct operation){gmem, offset, NULL, src, len}, request)
                      : real_put_at(gmem, rank, offset, src, len, request);
}

WRAP(wait, struct dowel_gmem *gmem, struct dowel_request request)
{
    spy.waits++;
    if (!spy.defers)
        return real_wait(gmem, request);
    return issued(gmem, request) ? perform(&operations[~request.id]) : -EINVAL;
}

WRAP(test, struct dowel_gmem *gmem, struct dowel_request request)
{
    if (!spy.defers)
        return real_test(gmem, request);
    if (!issued(gmem, request))
        return -EINVAL;
    return operations[~request.id].len ? -EAGAIN : 0;
}

WRAP(flush, struct dowel_gmem *gmem)
{
    void (*const hook)(void) = spy.before_flush;
    int err = 0;

    spy.flushes++;
    if (hook)
        hook();
    for (size_t i = 0; !err && spy.deferred && i < count; i++)
        if (operations[i].gmem == gmem)
            err = perform(&operations[i]);
    return err ? err : real_flush(gmem);
}

WRAP(gmem_destroy, struct dowel_gmem *gmem)
{
    for (size_t i = 0; i < count; i++)
        if (operations[i].gmem == gmem)
            operations[i].gmem = NULL;
    return real_gmem_destroy(gmem);
}

WRAP(allreduce, struct dowel_team *team, const void *in, void *out, size_t elements,
     enum dowel_type type, enum dowel_op op)
{
    spy.allreduces++;
    return real_allreduce(team, in, out, elements, type, op);
}

WRAP(team_split, struct dowel_team *team, int color, int key, struct dowel_team **part)
{
    spy.teams += color >= 0;
    return real_team_split(team, color, key, part);
}

WRAP(team_destroy, struct dowel_team *team)
{
    spy.teams--;
    return real_team_destroy(team);
}
