/* Buffers that the provider can use. */
#include "net/state.h"
#include "pool/pool.h"

#define LARGE_OPS (32 * DW_KIB)

int dw_net_alloc(struct dw_net *net, size_t len, struct dw_work **work)
{
    const struct dowel_region *region;
    void *block;
    const int err = dw_pool_alloc(net->buffers, len, 0, &block);

    if (err)
        return dw_fail(err, "no network buffer of %zu bytes: %s", len, dowel_last_error());
    *work = block;
    **work = (struct dw_work){0};
    if (net->cache && dowel_pool_region(net->buffers, block, net->domain, &region) == 0)
        dowel_region_fabric(region, NULL, &(*work)->wr.descriptor, NULL);
    return 0;
}

int dw_message_grow(struct dw_net *net, struct dw_message **message, size_t len, bool with_ops)
{
    const bool small = !*message && sizeof(struct dw_header) + len <= DW_SMALL_MESSAGE;
    const size_t capacity = small ? DW_SMALL_MESSAGE : DW_MESSAGE_BYTES;
    const size_t ops_capacity = !with_ops ? 0 : small ? DW_SMALL_MESSAGE : LARGE_OPS;

    return dw_message_resize(net, message, capacity, ops_capacity);
}

int dw_message_resize(struct dw_net *net, struct dw_message **message, size_t capacity,
                      size_t ops_capacity)
{
    struct dw_message *const old = *message;
    struct dw_work *work;
    const int err =
        dw_net_alloc(net, offsetof(struct dw_message, header) + capacity + ops_capacity, &work);

    if (err)
        return err;

    struct dw_message *const made = DW_CONTAINER(work, struct dw_message, work);
    void *const descriptor = work->wr.descriptor;

    *made = old ? *old : (struct dw_message){.holds = 1, .len = sizeof(struct dw_header)};
    made->work.wr.descriptor = descriptor;
    made->capacity = (uint32_t)capacity;
    made->ops_capacity = (uint32_t)ops_capacity;
    if (old) {
        memcpy(dw_message_at(made, 0), dw_message_at(old, 0), old->len);
        memcpy(dw_message_at(made, capacity), dw_message_at(old, old->capacity), old->ops_len);
        dw_message_drop(net, old);
    }
    *message = made;
    return 0;
}

void dw_message_drop(struct dw_net *net, struct dw_message *message)
{
    if (!--message->holds)
        dowel_pool_free(net->buffers, message);
}
