/* Sharing a range, and ending that. */
#include "share/share.h"

#include <stdio.h>
#include <sys/random.h>

#include "gmem/lifecycle.h"
#include "gmem/table.h"
#include "gpu/driver.h"
#include "share/ticket.h"
#include "util/alloc.h"

static int destroy(struct dw_sharing *sharing)
{
    struct dw_share *const share = DW_CONTAINER(sharing, struct dw_share, sharing);
    struct dowel_endpoint *const endpoint = share->endpoint;
    const int err = dw_share_withdraw(share);

    if (err)
        return err;
    dw_registrar_forget(share);
    pthread_mutex_lock(&endpoint->lock);
    dw_interval_remove(&endpoint->shares, &share->by_id);
    dw_list_remove(&share->gmem->child.link);
    pthread_mutex_unlock(&endpoint->lock);
    dw_gmem_discard(share->gmem);
    explicit_bzero(share->secret, sizeof(share->secret));
    free(share);
    return 0;
}

static const char *way(struct dw_sharing *sharing)
{
    (void)sharing;
    return "shared from here";
}

static const struct dw_sharing_ops ops = {.destroy = destroy, .way = way};

/* A program that has any device memory has initialised the driver. */
static bool is_on_device(const char *addr, size_t len, void **context)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    struct dw_allocation allocation;
    const bool found = dw_cuda_join() && !dw_device_allocation_of(addr, len, &allocation);

    dw_error_swap(own_error);
    *context = found ? allocation.context : NULL;
    return found;
}

static int check_range(char *addr, size_t len, unsigned access, bool *writable, void **context)
{
    if (!addr)
        return dw_fail_null("addr");
    if (!len)
        return dw_fail(-EINVAL, "the range at %p is empty", (void *)addr);
    if (!access || access & ~(unsigned)DW_ALL_RIGHTS)
        return dw_fail(-EINVAL,
                       "access is %#x, and takes one or more of DOWEL_REMOTE_READ, "
                       "DOWEL_REMOTE_WRITE and DOWEL_REMOTE_ATOMIC",
                       access);

    *writable = true;

    const int err = is_on_device(addr, len, context) ? 0 : dw_host_range_check(addr, len, writable);

    if (err)
        return err;
    if (access != DOWEL_REMOTE_READ && !*writable)
        return dw_fail(-EFAULT,
                       "not all of the %zu bytes at %p can be written; share them with "
                       "DOWEL_REMOTE_READ alone",
                       len, (void *)addr);
    /* A record has no room for a place beyond that. */
    if (len > DW_NODE_HEAP_BYTES)
        return dw_fail(-ENOMEM, "a range of %zu bytes is more than any machine has", len);
    return 0;
}

static void publish(struct dw_share *share)
{
    struct dowel_endpoint *const endpoint = share->endpoint;
    const uint64_t id = dw_share_id(share);

    pthread_mutex_lock(&endpoint->lock);
    dw_interval_insert(&endpoint->shares, &share->by_id, id, (dw_point)id + 1);
    dw_list_append(&endpoint->memories, &share->gmem->child.link);
    pthread_mutex_unlock(&endpoint->lock);
    dw_port_enable(endpoint->net, id, true);
}

static int share_range(struct dowel_endpoint *endpoint, char *addr, size_t len, unsigned access,
                       struct dowel_gmem **gmem)
{
    void *context = NULL;
    bool writable;
    int err = check_range(addr, len, access, &writable, &context);

    if (err)
        return err;

    struct dw_share *const share = dw_alloc_lines(sizeof(*share) + dw_part_header(len));

    if (!share)
        return dw_fail_alloc("a share");
    share->sharing.ops = &ops;
    share->sharing.address = (uintptr_t)addr;
    share->sharing.rights = writable ? DW_ALL_RIGHTS : DOWEL_REMOTE_READ;
    share->endpoint = endpoint;
    share->access = access;
    share->on_device = context != NULL;
    dw_list_init(&share->openings);
    dw_list_init(&share->unanswered);
    if (getrandom(share->secret, sizeof(share->secret), 0) != (ssize_t)sizeof(share->secret))
        err = dw_fail_errno("cannot draw the share's secret");
    else
        err = dw_endpoint_new_gmem(endpoint, endpoint->team, &share->sharing, &dw_share_port_ops,
                                   context, addr, &share->gmem);
    if (err) {
        if (share->gmem)
            dw_gmem_discard(share->gmem);
        free(share);
        return err;
    }
    dw_table_open_own(share->gmem, len, share->header, context ? NULL : addr);
    dw_share_export(share);
    publish(share);
    *gmem = share->gmem;
    return 0;
}

int dowel_share(struct dowel_endpoint *endpoint, void *addr, size_t len, unsigned access,
                struct dowel_gmem **gmem)
{
    DW_NO_CANCEL();
    const int err = gmem ? dw_endpoint_check(endpoint) : dw_fail_null("gmem");

    return dw_report(__func__, err ? err : share_range(endpoint, addr, len, access, gmem));
}

static int check_shared(const struct dowel_gmem *gmem)
{
    if (!gmem)
        return dw_fail_null("gmem");
    if (!gmem->sharing || gmem->sharing->ops != &ops)
        return dw_fail(-EINVAL, "\"%s\" is not from dowel_share(), and so has no ticket",
                       gmem->name);
    return dw_team_check(gmem->team);
}

int dowel_share_ticket(const struct dowel_gmem *gmem, char *buf, size_t len)
{
    const int err = len && !buf ? dw_fail_null("buf") : check_shared(gmem);
    char text[DOWEL_TICKET_MAX];

    if (err)
        return dw_report(__func__, err);

    const struct dw_share *const share = DW_CONTAINER(gmem->sharing, struct dw_share, sharing);
    const struct dw_share_ticket ticket = {
        dw_share_id(share), {share->secret[0], share->secret[1]}, share->endpoint->contact};

    dw_share_ticket_write(&ticket, text);
    return snprintf(buf, len, "%s", text);
}
