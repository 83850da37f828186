/* The trees are binomial: rank r's parent is r without its lowest bit. */
#include "tree.h"

#include <string.h>

void dws_tree_barrier(const char *call, const struct dws_group *group)
{
    const int size = group->members.size;

    for (int distance = 1; distance < size; distance *= 2) {
        dws_notify(call, group, (group->rank + distance) % size);
        dws_await(call, group, (group->rank - distance + size) % size);
    }
}

static void send_to(const char *call, const struct dws_group *group, int to, const void *buf,
                    size_t len)
{
    dws_exchange(call, group, &(struct dws_exchange){.to = to, .out = buf, .out_len = len});
}

static void receive_from(const char *call, const struct dws_group *group, int from, void *buf,
                         size_t len)
{
    dws_exchange(call, group, &(struct dws_exchange){.from = from, .in = buf, .in_len = len});
}

void dws_tree_broadcast(const char *call, const struct dws_group *group, void *buf, size_t len,
                        int root)
{
    const int size = group->members.size;
    const int rank = (group->rank - root + size) % size;
    int bit = 1;

    while (bit < size && !(rank & bit))
        bit *= 2;
    if (rank)
        receive_from(call, group, (rank - bit + root) % size, buf, len);
    for (bit /= 2; bit; bit /= 2)
        if (rank + bit < size)
            send_to(call, group, (rank + bit + root) % size, buf, len);
}

void dws_tree_allreduce(const char *call, const struct dws_group *group, void *buf, size_t len,
                        dws_combine_fn *combine, enum dowel_op op)
{
    const int rank = group->rank;
    struct dws_exchange child = {.in = buf, .in_len = len, .combine = combine, .op = op};

    for (int bit = 1; rank + bit < group->members.size && !(rank & bit); bit *= 2) {
        child.from = rank + bit;
        dws_exchange(call, group, &child);
    }
    if (rank)
        send_to(call, group, rank & (rank - 1), buf, len);
    dws_tree_broadcast(call, group, buf, len, 0);
}

/* The bytes of count ranks from first, or of as many as there are. */
static size_t bytes_of(const struct dws_group *group, int first, int count, size_t len,
                       const size_t *lens)
{
    size_t bytes = 0;

    for (int rank = first; rank < first + count && rank < group->members.size; rank++)
        bytes += lens ? lens[rank] : len;
    return bytes;
}

void dws_tree_allgather(const char *call, const struct dws_group *group, const void *in, void *out,
                        size_t len, const size_t *lens)
{
    const int rank = group->rank;
    const int size = group->members.size;
    char *const subtree = (char *)out + bytes_of(group, 0, rank, len, lens);
    size_t gathered = bytes_of(group, rank, 1, len, lens);

    if (gathered)
        memmove(subtree, in, gathered);
    for (int bit = 1; rank + bit < size && !(rank & bit); bit *= 2) {
        const size_t more = bytes_of(group, rank + bit, bit, len, lens);

        receive_from(call, group, rank + bit, subtree + gathered, more);
        gathered += more;
    }
    if (rank)
        send_to(call, group, rank & (rank - 1), subtree, gathered);
    dws_tree_broadcast(call, group, out, bytes_of(group, 0, size, len, lens), 0);
}

void dws_tree_alltoall(const char *call, const struct dws_group *group, const void *in, void *out,
                       size_t len)
{
    const int rank = group->rank;
    const int size = group->members.size;

    memcpy((char *)out + (size_t)rank * len, (const char *)in + (size_t)rank * len, len);
    for (int distance = 1; distance < size; distance++) {
        const int to = (rank + distance) % size;
        const int from = (rank - distance + size) % size;
        const struct dws_exchange step = {.to = to,
                                          .out = (const char *)in + (size_t)to * len,
                                          .out_len = len,
                                          .from = from,
                                          .in = (char *)out + (size_t)from * len,
                                          .in_len = len};

        dws_exchange(call, group, &step);
    }
}
