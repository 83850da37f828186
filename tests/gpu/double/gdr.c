/* A strict double of GDRCopy 2.6, whose mappings outlive their memory; or with OLDEST, of 2.3.
 * DOUBLE_BAR sets its BAR space in bytes, and GDRCOPY_USE_DMABUF_MMAP chooses that back end. */
#include <errno.h>

#include "double.h"
#include "gpu/gdr_abi.h"

int double_enter(const char *name);
int cuPointerGetAttributes(unsigned count, int *attributes, void **places, uint64_t address);
int double_pages(uint64_t address, size_t len, size_t *offset);

static struct pin {
    _Atomic bool live;
    uint64_t address;
    size_t len;
    int fd; /* Only the dma-buf back end keeps it. */
    char *pages;
    char *host;
} pins[65536];

static unsigned long npins;
static size_t bar_used;
static _Atomic int inside;

static bool over_dmabuf(void)
{
    return getenv("GDRCOPY_USE_DMABUF_MMAP") != NULL;
}

/* It lingers, so that two callers at once do meet. */
static int begin(const char *name)
{
    REQUIRE(!inside++);
    usleep(20);
    return double_enter(name);
}

static int end(int code)
{
    inside--;
    return code;
}

static struct pin *pin_of(struct dw_gdr_handle handle)
{
    REQUIRE(pins[handle.h].live);
    return &pins[handle.h];
}

API void *gdr_open(void)
{
    return end(begin(__func__)) || getenv("DOUBLE_NO_GDRDRV") ? NULL : pins;
}

API int gdr_close(void *gdr)
{
    REQUIRE(gdr == pins);
    return end(begin(__func__));
}

static size_t page_size(void)
{
    return over_dmabuf() ? (size_t)sysconf(_SC_PAGESIZE) : DW_GPU_PAGE;
}

/* The dma-buf back end asks the driver for the device of the first page's first byte. */
static bool is_allocated(uint64_t address)
{
    int attribute = DW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    int ordinal = -1;
    void *place = &ordinal;

    return cuPointerGetAttributes(1, &attribute, &place, address) == 0 && ordinal >= 0;
}

API int gdr_pin_buffer(void *gdr, unsigned long address, size_t len, uint64_t token, uint32_t space,
                       struct dw_gdr_handle *handle)
{
    const char *const bar = getenv("DOUBLE_BAR");
    const int code = begin(__func__);
    struct pin *const pin = &pins[npins];
    size_t offset;

    REQUIRE(gdr == pins && !token && !space && npins < 65536);
    REQUIRE(address % page_size() == 0 && len % page_size() == 0);
    if (code)
        return end(code);
    if ((over_dmabuf() && !is_allocated(address)) ||
        (pin->fd = double_pages(address, len, &offset)) < 0)
        return end(over_dmabuf() ? INVALID_VALUE : EINVAL);
    if (bar && bar_used + len > strtoul(bar, NULL, 10)) {
        close(pin->fd);
        return end(over_dmabuf() ? DW_CUDA_ERROR_OUT_OF_MEMORY : ENOMEM);
    }
    pin->pages = mmap(NULL, len, PROT_NONE, MAP_SHARED, pin->fd, (off_t)offset);
    REQUIRE(pin->pages != MAP_FAILED);
    if (!over_dmabuf())
        close(pin->fd);
    bar_used += len;
    pin->address = address;
    pin->len = len;
    pin->live = true;
    handle->h = npins++;
    return end(0);
}

API int gdr_unpin_buffer(void *gdr, struct dw_gdr_handle handle)
{
    const int code = begin(__func__);
    struct pin *const pin = pin_of(handle);

    REQUIRE(gdr == pins && !pin->host);
    pin->live = false;
    bar_used -= pin->len;
    munmap(pin->pages, pin->len);
    if (over_dmabuf())
        close(pin->fd);
    return end(code);
}

API int gdr_map(void *gdr, struct dw_gdr_handle handle, void **host, size_t len)
{
    const int code = begin(__func__);
    struct pin *const pin = pin_of(handle);

    if (code || gdr != pins || pin->host || len > pin->len)
        return end(code ? code : pin->host ? EAGAIN : EINVAL);
    REQUIRE(mprotect(pin->pages, len, PROT_READ | PROT_WRITE) == 0);
    *host = pin->host = pin->pages;
    return end(0);
}

API int gdr_unmap(void *gdr, struct dw_gdr_handle handle, void *host, size_t len)
{
    const int code = begin(__func__);
    struct pin *const pin = pin_of(handle);

    REQUIRE(gdr == pins && host && host == pin->host && len == pin->len);
    REQUIRE(mprotect(host, len, PROT_NONE) == 0);
    pin->host = NULL;
    return end(code);
}

static int describe(const char *name, struct dw_gdr_handle handle, void *info, size_t len)
{
    const int code = begin(name);
    const struct pin *const pin = pin_of(handle);
    const struct dw_gdr_info whole = {.va = pin->address,
                                      .mapped_size = pin->len,
                                      .page_size = (uint32_t)page_size(),
                                      .mapped = pin->host != NULL,
                                      .wc_mapping = 1,
                                      .mapping_type = 1};

    memcpy(info, &whole, len);
    return end(code);
}

API int gdr_get_info(void *gdr, struct dw_gdr_handle handle, void *info)
{
    return gdr != pins || over_dmabuf()
               ? EINVAL
               : describe(__func__, handle, info, offsetof(struct dw_gdr_info, mapping_type));
}

#ifndef OLDEST
API int gdr_get_info_v2(void *gdr, struct dw_gdr_handle handle, void *info)
{
    return gdr != pins ? EINVAL : describe(__func__, handle, info, sizeof(struct dw_gdr_info));
}

API int gdr_get_attribute(void *gdr, int attribute, int *value)
{
    REQUIRE(gdr == pins && attribute == DW_GDR_ATTR_USING_DMA_BUF_MMAP);
    *value = over_dmabuf();
    return 0;
}
#endif

API int gdr_driver_get_version(void *gdr, int *major, int *minor)
{
    REQUIRE(gdr == pins && !over_dmabuf());
    *major = 2;
    *minor = 3;
    return 0;
}

static int copy(const char *name, struct dw_gdr_handle handle, const char *map, void *dst,
                const void *src, size_t len)
{
    const struct pin *const pin = pin_of(handle);

    REQUIRE(pin->host && map >= pin->host && len <= pin->len - (size_t)(map - pin->host));
    if (double_enter(name))
        return EIO;
    memcpy(dst, src, len);
    return 0;
}

API int gdr_copy_to_mapping(struct dw_gdr_handle handle, void *map, const void *host, size_t len)
{
    return copy(__func__, handle, map, map, host, len);
}

API int gdr_copy_from_mapping(struct dw_gdr_handle handle, void *host, const void *map, size_t len)
{
    return copy(__func__, handle, map, host, map, len);
}
