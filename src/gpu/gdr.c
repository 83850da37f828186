#include "gpu/gdr.h"

#include <pthread.h>

#include "gpu/cuda_abi.h"
#include "os/load.h"
#include "util/clock.h"
#include "util/error.h"

#define LIBRARY "libgdrapi.so.2"

static struct dw_gdr_api api;

/* GDRCopy is not thread-safe. This guards loading it, and all of its calls but the copies. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;

static int load(void)
{
    const struct dw_symbol symbols[] = {
        {"gdr_close", &api.close},
        {"gdr_pin_buffer", &api.pin_buffer},
        {"gdr_unpin_buffer", &api.unpin_buffer},
        {"gdr_map", &api.map},
        {"gdr_unmap", &api.unmap},
        {"gdr_get_info", &api.get_info},
        {"gdr_copy_to_mapping", &api.copy_to_mapping},
        {"gdr_copy_from_mapping", &api.copy_from_mapping},
        {"gdr_open", &api.open},
    };
    const struct dw_symbol newer = {"gdr_get_info_v2", &api.get_info};

    if (api.open)
        return 0;

    const int err = dw_load(LIBRARY, symbols, DW_COUNT(symbols));

    if (!err) {
        /* The dma-buf back end has only this form, and 2.3 only the other. */
        dw_load_optional(LIBRARY, &newer);
        dw_load_optional(LIBRARY, &(struct dw_symbol){"gdr_get_attribute", &api.get_attribute});
    }
    return err;
}

int dw_gdr_open(struct dw_gdr *gdr)
{
    int over_dmabuf = 0;

    pthread_mutex_lock(&control);

    int err = load();

    if (!err && !(gdr->handle = api.open()))
        err = dw_fail(-ENOENT, "GDRCopy cannot open its device; load the module gdrdrv");
    gdr->over_dmabuf =
        !err && api.get_attribute &&
        !api.get_attribute(gdr->handle, DW_GDR_ATTR_USING_DMA_BUF_MMAP, &over_dmabuf) &&
        over_dmabuf;
    pthread_mutex_unlock(&control);
    return err;
}

void dw_gdr_close(const struct dw_gdr *gdr)
{
    pthread_mutex_lock(&control);
    api.close(gdr->handle);
    pthread_mutex_unlock(&control);
}

static void tear_down(const struct dw_gdr *gdr, const struct dw_gdr_pin *pin)
{
    if (pin->host)
        api.unmap(gdr->handle, pin->handle, pin->host, pin->len);
    api.unpin_buffer(gdr->handle, pin->handle);
}

/* The dma-buf back end passes on the driver's codes. */
static int pin_error(const struct dw_gdr *gdr, int code)
{
    if (code == ENOMEM || (gdr->over_dmabuf && code == DW_CUDA_ERROR_OUT_OF_MEMORY))
        return -ENOMEM;
    if (code == EINVAL || code == ENOTSUP ||
        (gdr->over_dmabuf &&
         (code == DW_CUDA_ERROR_INVALID_VALUE || code == DW_CUDA_ERROR_NOT_SUPPORTED)))
        return -ENOTSUP;
    return -EIO;
}

static int set_up(const struct dw_gdr *gdr, uint64_t start, struct dw_gdr_pin *pin)
{
    int code = api.pin_buffer(gdr->handle, start, pin->len, 0, 0, &pin->handle);
    void *host;

    if (code)
        return pin_error(gdr, code);
    code = api.map(gdr->handle, pin->handle, &host, pin->len);
    if (!code) {
        pin->host = host;
        code = api.get_info(gdr->handle, pin->handle, &pin->info);
    }
    if (code)
        tear_down(gdr, pin);
    return !code ? 0 : code == ENOMEM ? -ENOMEM : -EIO;
}

int dw_gdr_pin(const struct dw_gdr *gdr, uint64_t start, size_t len, struct dw_gdr_pin *pin,
               uint64_t *ns)
{
    *pin = (struct dw_gdr_pin){.len = len};
    pthread_mutex_lock(&control);

    const uint64_t began = dw_now();
    const int err = set_up(gdr, start, pin);

    *ns = dw_now() - began;
    pthread_mutex_unlock(&control);
    return err;
}

uint64_t dw_gdr_unpin(const struct dw_gdr *gdr, const struct dw_gdr_pin *pin)
{
    pthread_mutex_lock(&control);

    const uint64_t began = dw_now();

    tear_down(gdr, pin);
    pthread_mutex_unlock(&control);
    return dw_now() - began;
}

int dw_gdr_copy(const struct dw_gdr_pin *pin, bool writes, void *dst, const void *src, size_t len)
{
    const int code = writes ? api.copy_to_mapping(pin->handle, dw_gdr_host(pin, dst), src, len)
                            : api.copy_from_mapping(pin->handle, dst, dw_gdr_host(pin, src), len);

    return code ? dw_fail(-EIO, "GDRCopy's copy of %zu bytes gave %d", len, code) : 0;
}
