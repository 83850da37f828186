/* What the driver knows of a pointer. */
#include <inttypes.h>

#include "gpu/driver.h"

/* The buffer id may outlast a cuMemUnmap inside one reservation; the physical allocation's cannot.
 * A driver that does not know that attribute refuses the whole query, so it has one of its own. */
static int add_block_id(uint64_t address, uint64_t *id)
{
    int attribute = DW_CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID;
    uint64_t block = 0;
    void *place = &block;
    const int code = dw_cuda.cuPointerGetAttributes(1, &attribute, &place, address);

    *id += code ? 0 : block * 0x9e3779b97f4a7c15U;
    return code == DW_CUDA_ERROR_INVALID_VALUE ? 0 : code;
}

uint64_t dw_buffer_id(uint64_t address)
{
    int attributes[] = {DW_CU_POINTER_ATTRIBUTE_BUFFER_ID, DW_CU_POINTER_ATTRIBUTE_CONTEXT};
    uint64_t id = 0;
    void *context = NULL;
    void *places[] = {&id, &context};

    if (dw_cuda.cuPointerGetAttributes(2, attributes, places, address) ||
        (id && !context && add_block_id(address, &id)))
        return 0;
    return id;
}

bool dw_device_has_access(int ordinal, uint64_t address)
{
    const struct dw_memory_location location = {DW_CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
    uint64_t flags = 0;

    return dw_cuda.cuMemGetAccess(&flags, &location, address) == 0 && flags;
}

/* An import, for one, is open only to the importer's device. */
static int device_with_access(uint64_t address, int owner)
{
    const int count = dw_cuda_count_devices();

    for (int i = 0; count > 1 && i < count; i++)
        if (dw_device_has_access((owner + i) % count, address))
            return (owner + i) % count;
    return owner;
}

/* Memory with no context of its own. Its attributes describe the reservation, not the mapping. */
static int describe_contextless(uint64_t address, struct dw_allocation *allocation)
{
    size_t size = 0;
    int err = dw_cuda_result("cuPointerGetAttributes", add_block_id(address, &allocation->id));

    if (!err)
        err = dw_context_primary(allocation->kind == DW_MAPPED_MEMORY
                                     ? device_with_access(address, allocation->ordinal)
                                     : allocation->ordinal,
                                 &allocation->context);
    if (err || allocation->kind != DW_MAPPED_MEMORY ||
        (err = dw_context_enter(allocation->context)))
        return err;
    err = dw_context_leave(DW_CUDA(cuMemGetAddressRange, &allocation->base, &size, address));
    allocation->size = size;
    return err;
}

int dw_allocation_at(uint64_t address, struct dw_allocation *allocation)
{
    enum { CONTEXT, TYPE, ID, MANAGED, ORDINAL, BASE, SIZE, HANDLE_TYPES, POOL, RDMA, SYNC, COUNT };
    int attributes[COUNT] = {
        DW_CU_POINTER_ATTRIBUTE_CONTEXT,        DW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        DW_CU_POINTER_ATTRIBUTE_BUFFER_ID,      DW_CU_POINTER_ATTRIBUTE_IS_MANAGED,
        DW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, DW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        DW_CU_POINTER_ATTRIBUTE_RANGE_SIZE,     DW_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        DW_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, DW_CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
        DW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS};
    /* The driver writes 4 bytes or 8, not always as documented. */
    uint64_t values[COUNT] = {0};
    void *places[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        places[i] = &values[i];

    const int err = DW_CUDA(cuPointerGetAttributes, COUNT, attributes, places, address);

    *allocation = (struct dw_allocation){
        .kind = values[MANAGED]                           ? DW_MANAGED_MEMORY
                : values[TYPE] != DW_CU_MEMORYTYPE_DEVICE ? DW_HOST_MEMORY
                : values[POOL]                            ? DW_POOLED_MEMORY
                : values[CONTEXT]                         ? DW_PLAIN_MEMORY
                                                          : DW_MAPPED_MEMORY,
        .ordinal = (int32_t)values[ORDINAL] < 0 ? 0 : (int32_t)values[ORDINAL],
        .context = (void *)values[CONTEXT],
        .id = values[ID],
        .base = values[BASE],
        .size = values[SIZE],
        .has_descriptors = values[HANDLE_TYPES] & DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .pinnable = values[RDMA] && !values[MANAGED] && values[TYPE] == DW_CU_MEMORYTYPE_DEVICE,
        .sync_memops = values[SYNC],
    };
    if (err || allocation->kind == DW_HOST_MEMORY || allocation->context)
        return err;
    return describe_contextless(address, allocation);
}

int dw_allocation_of(const void *pointer, size_t len, struct dw_allocation *allocation)
{
    const uint64_t address = (uintptr_t)pointer;

    if (!pointer || !len)
        return dw_fail(-EINVAL, "%zu bytes at %p are no range", len, pointer);

    int err = dw_allocation_at(address, allocation);

    if (err || allocation->kind == DW_HOST_MEMORY)
        return err;
    for (struct dw_allocation piece = *allocation; len > piece.base + piece.size - address;) {
        const uint64_t end = piece.base + piece.size;

        if (piece.kind == DW_MAPPED_MEMORY && (err = dw_allocation_at(end, &piece)))
            return err;
        if (piece.kind != DW_MAPPED_MEMORY)
            return dw_fail(-ERANGE,
                           "%zu bytes at %p pass the end of their device allocation, at %#" PRIx64,
                           len, pointer, end);
        allocation->several_contexts |= piece.context != allocation->context;
    }
    return 0;
}

int dw_device_allocation_of(const void *pointer, size_t len, struct dw_allocation *allocation)
{
    const int err = dw_allocation_of(pointer, len, allocation);

    if (!err && allocation->kind == DW_HOST_MEMORY)
        return dw_fail(-EINVAL, "%p is not device memory: it is the host's, or was freed", pointer);
    return err;
}
