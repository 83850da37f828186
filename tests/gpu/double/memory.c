/* Allocations, and what is known of a pointer. */
#include <fcntl.h>

#include "double.h"

#define SPACE ((size_t)16 << 30)
#define CAPACITY ((size_t)1 << 30)
#define IDS_BYTES (BLOCK / GRAIN * sizeof(uint64_t))

struct range *ranges;
static uint64_t space;
static uint64_t ids;

static size_t round_up(size_t size, size_t step)
{
    return (size + step - 1) / step * step;
}

uint64_t inode_of(int fd)
{
    struct stat info;

    return fstat(fd, &info) ? 0 : info.st_ino;
}

int borrow_fd(int pid, int fd, uint64_t inode)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
    fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0 && inode_of(fd) != inode) {
        close(fd);
        return -1;
    }
    return fd;
}

struct backing *backing_open(int fd, size_t size, int device)
{
    struct backing *const backing = calloc(1, sizeof(*backing));
    const bool fresh = fd < 0;

    if (fresh) {
        fd = memfd_create("device", MFD_CLOEXEC);
        REQUIRE(ftruncate(fd, (off_t)(size + IDS_BYTES)) == 0);
    }

    char *const bytes = mmap(NULL, size + IDS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    REQUIRE(bytes != MAP_FAILED);
    *backing =
        (struct backing){fd, size, bytes, (void *)(bytes + size), 1, device, false, false, ++ids};
    return backing;
}

void backing_drop(struct backing *backing)
{
    if (!backing || --backing->users)
        return;
    munmap(backing->bytes, backing->size + IDS_BYTES);
    close(backing->fd);
    free(backing);
}

struct range *range_at(uint64_t address)
{
    struct range *found = NULL;

    for (struct range *range = ranges; range; range = range->next)
        if (address - range->base < range->size && (!found || found->kind == RESERVED))
            found = range;
    return found;
}

struct range *range_add(enum kind kind, uint64_t base, size_t size, struct backing *backing)
{
    struct range *const range = calloc(1, sizeof(*range));

    *range = (struct range){.next = ranges,
                            .kind = kind,
                            .base = base,
                            .size = size,
                            .id = ++ids,
                            .backing = backing,
                            .devices = kind == POOLED ? 1U << backing->device : 0};
    range->context = kind == MAPPED || kind == POOLED ? NULL : current();
    live_objects++;
    return ranges = range;
}

void range_remove(struct range *range)
{
    struct range **link = &ranges;

    while (*link != range)
        link = &(*link)->next;
    *link = range->next;
    backing_drop(range->backing);
    free(range);
    live_objects--;
}

static bool takes_blocks(const struct range *range, uint64_t base, size_t size)
{
    return range->base / BLOCK * BLOCK < base + size &&
           base < round_up(range->base + range->size, BLOCK);
}

uint64_t find_address(size_t size, size_t offset)
{
    if (!space)
        space = round_up((uintptr_t)mmap(NULL, SPACE + BLOCK, PROT_NONE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                         BLOCK);

    uint64_t base = space;

    for (const struct range *range = ranges; range;) {
        if (takes_blocks(range, base, round_up(offset + size, BLOCK))) {
            base = round_up(range->base + range->size, BLOCK);
            range = ranges;
        } else {
            range = range->next;
        }
    }
    REQUIRE(base + size < space + SPACE);
    return base + offset;
}

char *locate(uint64_t address, size_t *len)
{
    const struct range *const range = range_at(address);

    if (address - space >= SPACE)
        return (char *)address;
    REQUIRE(range && range->backing && (range->kind != MAPPED || range->devices));
    if (*len > range->base + range->size - address)
        *len = range->base + range->size - address;
    REQUIRE(range->kind == MAPPED || *len);
    return range->backing->bytes + range->offset + (address - range->base);
}

bool reaches(const struct context *context, uint64_t address)
{
    const struct range *const range = range_at(address);

    if (!range || range->kind == RESERVED)
        return false;
    if (range->kind == MAPPED || range->kind == POOLED)
        return range->devices & 1U << context->device;
    return range->context == context || range->kind == MANAGED || range->kind == HOST ||
           (range->kind == PLAIN && context->peers & 1U << range->context->device);
}

API bool double_reaches(uint64_t address)
{
    pthread_mutex_lock(&big_lock);
    return leave(reaches(current(), address));
}

static bool is_pinnable(const struct range *range)
{
    return !is_set("DOUBLE_NO_RDMA") &&
           (range->kind == PLAIN || (range->kind == MAPPED && range->backing->rdma_capable));
}

/* Small allocations share a block. Returns a range that this one fits right behind. */
static const struct range *find_neighbour(size_t size)
{
    for (const struct range *range = ranges; range && size < BLOCK / 2; range = range->next) {
        const uint64_t start = round_up(range->base + range->size, GRAIN);
        bool fits = range->kind == PLAIN && range->context == current() &&
                    range->size < BLOCK / 2 && start + size <= range->base / BLOCK * BLOCK + BLOCK;

        for (const struct range *other = ranges; other; other = other->next)
            fits &= other->base >= start + size || other->base + other->size <= start;
        if (fits)
            return range;
    }
    return NULL;
}

static int allocate(enum kind kind, uint64_t *address, size_t size)
{
    if (!size || size > CAPACITY)
        return size ? DW_CUDA_ERROR_OUT_OF_MEMORY : INVALID_VALUE;

    const struct range *const neighbour = kind == PLAIN ? find_neighbour(size) : NULL;

    *address =
        neighbour ? round_up(neighbour->base + neighbour->size, GRAIN) : find_address(size, 0);

    struct range *const range =
        range_add(kind, *address, size,
                  neighbour ? neighbour->backing
                            : backing_open(-1, round_up(size, BLOCK), current()->device));

    range->backing->users += neighbour != NULL;
    range->offset = *address % BLOCK;
    range->backing->ids[range->offset / GRAIN] = range->id;
    /* New memory is not zero. */
    memset(range->backing->bytes + range->offset, 0xdd, size < BLOCK ? size : BLOCK);
    return 0;
}

API int cuMemAlloc_v2(uint64_t *address, size_t size)
{
    ENTER(true);
    return leave(allocate(PLAIN, address, size));
}

API int cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags)
{
    ENTER(true);
    return leave(flags ? allocate(MANAGED, address, size) : INVALID_VALUE);
}

API int cuMemAllocAsync(uint64_t *address, size_t size, void *stream)
{
    (void)stream;
    ENTER(true);
    return leave(allocate(POOLED, address, size));
}

API int cuMemFree_v2(uint64_t address)
{
    ENTER(true);
    settle_all();

    struct range *const range = range_at(address);

    REQUIRE(range && range->base == address && range->kind != IMPORTED && range->kind != MAPPED);
    range->backing->ids[range->offset / GRAIN] = 0;
    range_remove(range);
    return leave(0);
}

API int cuMemGetAddressRange_v2(uint64_t *base, size_t *size, uint64_t address)
{
    ENTER(true);

    const struct range *const range = range_at(address);

    if (!range || range->kind == RESERVED)
        return leave(500);
    *base = range->base;
    *size = range->size;
    return leave(0);
}

static uint64_t attribute_of(const struct range *range, int attribute)
{
    const struct range *whole = range;

    for (const struct range *other = ranges; other; other = other->next)
        if (other->kind == RESERVED && range->base - other->base < other->size)
            whole = other;
    switch (attribute) {
    case DW_CU_POINTER_ATTRIBUTE_CONTEXT:
        return (uintptr_t)range->context;
    case DW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return range->kind == HOST ? 1 : DW_CU_MEMORYTYPE_DEVICE;
    case DW_CU_POINTER_ATTRIBUTE_BUFFER_ID:
        /* Nothing promises a new one for a new mapping in a reservation. */
        return is_set("DOUBLE_CUDA_11") ? range->id : whole->id;
    case DW_CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return range->backing ? range->backing->block_id : 0;
    case DW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return range->sync_memops;
    case DW_CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return is_pinnable(range);
    case DW_CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return range->kind == MANAGED;
    case DW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return range->backing ? (uint64_t)range->backing->device : 0;
    case DW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return whole->base;
    case DW_CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return whole->size;
    case DW_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return range->kind == MAPPED && range->backing->shareable;
    default:
        REQUIRE(attribute == DW_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
        return range->kind == POOLED ? 0x9001 : 0;
    }
}

API int cuPointerGetAttributes(unsigned count, int *attributes, void **places, uint64_t address)
{
    ENTER(false);

    const struct range *const range = range_at(address);

    for (unsigned i = 0; i < count; i++) {
        const int attribute = attributes[i];
        const uint64_t value = range && range->kind != RESERVED ? attribute_of(range, attribute)
                               : attribute == DW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? (uint64_t)-2
                                                                                     : 0;
        const bool narrow =
            attribute == 2 || attribute == 6 || attribute == 8 || attribute == 9 || attribute == 15;

        if (attribute > DW_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE && is_set("DOUBLE_CUDA_11"))
            return leave(INVALID_VALUE);
        memcpy(places[i], &value, narrow ? 4 : 8);
    }
    return leave(0);
}

API int cuPointerSetAttribute(const unsigned *value, int attribute, uint64_t address)
{
    ENTER(false);

    struct range *const range = range_at(address);

    if (!range || attribute != DW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return leave(INVALID_VALUE);
    if (!range->context)
        return leave(NOT_SUPPORTED);
    range->sync_memops = *value;
    finish_blocking_calls(range->context);
    return leave(0);
}

API int cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags)
{
    (void)flags;
    ENTER(true);
    for (const struct range *range = ranges; range; range = range->next)
        if (range->base < (uintptr_t)pointer + size &&
            (uintptr_t)pointer < range->base + range->size)
            return leave(DW_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    range_add(HOST, (uintptr_t)pointer, size, NULL);
    return leave(0);
}

API int cuMemHostUnregister(void *pointer)
{
    ENTER(true);

    struct range *const range = range_at((uintptr_t)pointer);

    REQUIRE(range && range->kind == HOST && range->base == (uintptr_t)pointer);
    range_remove(range);
    return leave(0);
}

/* For the double of GDRCopy: a descriptor and an offset for whole pages; or -1. */
API int double_pages(uint64_t address, size_t len, size_t *offset)
{
    int fd = -1;

    pthread_mutex_lock(&big_lock);
    for (const struct range *range = ranges; range && fd < 0; range = range->next) {
        if (!is_pinnable(range) || range->base >= address + len ||
            address >= range->base + range->size)
            continue;
        *offset = range->offset + (address - range->base);
        REQUIRE(*offset < range->backing->size && len <= range->backing->size - *offset);
        fd = dup(range->backing->fd);
    }
    return leave(fd);
}
