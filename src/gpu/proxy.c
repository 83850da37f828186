#include "gpu/proxy.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "gpu/copy.h"
#include "gpu/source.h"

int dw_proxy_create(const struct dowel_ticket *ticket, struct dw_proxy **created)
{
    struct dw_proxy *const proxy = malloc(sizeof(*proxy));

    if (!proxy)
        return dw_fail_alloc("an import");

    int err = dw_ticket_read(ticket, sizeof(*ticket), &proxy->ticket);

    if (!err)
        err = dw_exporter_ask(&proxy->ticket, &(struct dw_question){.topic = DW_ASK_FRESH});
    if (!err &&
        (proxy->bytes = mmap(NULL, proxy->ticket.len, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) == MAP_FAILED)
        err = dw_fail_errno("cannot reserve addresses for another process's device memory");
    if (err)
        free(proxy);
    else
        *created = proxy;
    return err;
}

void dw_proxy_destroy(struct dw_proxy *proxy)
{
    munmap(proxy->bytes, proxy->ticket.len);
    free(proxy);
}

static uint64_t address_in_exporter(const struct dw_proxy *proxy, const char *at)
{
    return proxy->ticket.base + proxy->ticket.offset + (uint64_t)(at - proxy->bytes);
}

/* staging is NULL if the other end is the host's. */
static int copy_piece(const struct dw_proxy *proxy, struct dowel_gpu *gpu, char *staging, char *dst,
                      const char *src, size_t len)
{
    const bool writes = (uintptr_t)dst - (uintptr_t)proxy->bytes < proxy->ticket.len;
    const struct dw_question question = {.topic = writes ? DW_ASK_WRITE : DW_ASK_READ,
                                         .address = address_in_exporter(proxy, writes ? dst : src),
                                         .len = len,
                                         .src = !writes   ? NULL
                                                : staging ? staging
                                                          : src,
                                         .dst = writes    ? NULL
                                                : staging ? staging
                                                          : dst};
    int err = staging && writes ? dw_gpu_copy(gpu, staging, src, len) : 0;

    if (!err)
        err = dw_exporter_ask(&proxy->ticket, &question);
    return !err && staging && !writes ? dw_gpu_copy(gpu, dst, staging, len) : err;
}

int dw_proxy_copy(const struct dw_proxy *proxy, struct dowel_gpu *gpu, char *dst, const char *src,
                  size_t len)
{
    char *const staging = gpu && len ? malloc(dw_min(len, DW_ASK_BYTES)) : NULL;
    int err = gpu && len && !staging ? dw_fail_alloc("a copy of device memory") : 0;

    for (size_t done = 0; !err && done < len; done += DW_ASK_BYTES)
        err = copy_piece(proxy, gpu, staging, dst + done, src + done,
                         dw_min(len - done, DW_ASK_BYTES));
    free(staging);
    return err;
}
