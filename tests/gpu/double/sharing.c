/* Memory handles, and memory that a program maps by itself. */
#include "double.h"

struct handle {
    int pid;
    int fd;
    int device;
    uint64_t inode;
    uint64_t backing_size;
    uint64_t base;
    uint64_t size;
    uint64_t id;
};

API int cuIpcGetMemHandle(struct dw_ipc_handle *out, uint64_t address)
{
    ENTER(true);

    const struct range *const range = range_at(address);

    if (!range || range->kind != PLAIN)
        return leave(INVALID_VALUE);

    const struct backing *const backing = range->backing;
    const struct handle handle = {
        getpid(),      backing->fd, backing->device, inode_of(backing->fd),
        backing->size, range->base, range->size,     range->id};

    memset(out, 0, sizeof(*out));
    memcpy(out, &handle, sizeof(handle));
    return leave(0);
}

/* DOUBLE_OLD_DRIVER refuses a second opening, as drivers before 11.2 do. */
API int cuIpcOpenMemHandle_v2(uint64_t *address, struct dw_ipc_handle in, unsigned flags)
{
    struct handle handle;

    ENTER(true);
    REQUIRE(flags == DW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    memcpy(&handle, &in, sizeof(handle));
    if (handle.pid == getpid())
        return leave(INVALID_CONTEXT);
    if (is_set("DOUBLE_HIDDEN_PEERS"))
        return leave(INVALID_VALUE);
    if (handle.device != current()->device && is_set("DOUBLE_NO_PEERS"))
        return leave(DW_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    for (struct range *range = ranges; range; range = range->next) {
        if (range->kind != IMPORTED || range->exporter != handle.pid ||
            range->context != current() || range->their_base >= handle.base + handle.size ||
            handle.base >= range->their_base + range->size)
            continue;
        if (range->their_id != handle.id || is_set("DOUBLE_OLD_DRIVER"))
            return leave(DW_CUDA_ERROR_ALREADY_MAPPED);
        range->opens++;
        *address = range->base;
        return leave(0);
    }

    const int fd = borrow_fd(handle.pid, handle.fd, handle.inode);
    struct backing *const backing =
        fd < 0 ? NULL : backing_open(fd, handle.backing_size, handle.device);

    if (!backing || backing->ids[handle.base % BLOCK / GRAIN] != handle.id) {
        backing_drop(backing);
        return leave(INVALID_HANDLE);
    }
    *address = find_address(handle.size, handle.base % BLOCK);

    struct range *const range = range_add(IMPORTED, *address, handle.size, backing);

    range->offset = handle.base % BLOCK;
    range->opens = 1;
    range->exporter = handle.pid;
    range->their_base = handle.base;
    range->their_id = handle.id;
    return leave(0);
}

API int cuIpcCloseMemHandle(uint64_t address)
{
    ENTER(true);

    struct range *const range = range_at(address);

    REQUIRE(range && range->kind == IMPORTED && range->base == address &&
            range->context == current());
    settle_all();
    if (!--range->opens)
        range_remove(range);
    return leave(0);
}

static uint64_t hand_out(struct backing *backing)
{
    live_objects++;
    return (uintptr_t)backing;
}

/* properties: the type, the handle types, the kind of location, the device, a pointer, and flags.
 */
API int cuMemCreate(uint64_t *handle, size_t size, const int *properties, uint64_t flags)
{
    const bool rdma_capable = properties[6] >> 8 & 1;

    ENTER(false);
    if (size % BLOCK || flags)
        return leave(INVALID_VALUE);
    if (rdma_capable && is_set("DOUBLE_NO_RDMA"))
        return leave(DW_CUDA_ERROR_INVALID_DEVICE);

    struct backing *const backing = backing_open(-1, size, properties[3]);

    backing->rdma_capable = rdma_capable;
    backing->shareable = properties[1] & DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    *handle = hand_out(backing);
    return leave(0);
}

API int cuMemRetainAllocationHandle(uint64_t *handle, void *address)
{
    ENTER(false);

    const struct range *const range = range_at((uintptr_t)address);

    if (!range || range->kind != MAPPED)
        return leave(INVALID_VALUE);
    range->backing->users++;
    *handle = hand_out(range->backing);
    return leave(0);
}

API int cuMemRelease(uint64_t handle)
{
    ENTER(false);
    backing_drop((struct backing *)handle);
    live_objects--;
    return leave(0);
}

API int cuMemExportToShareableHandle(int *fd, uint64_t handle, int type, uint64_t flags)
{
    const struct backing *const backing = (const void *)handle;

    ENTER(false);
    if (!backing->shareable || type != DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return leave(INVALID_VALUE);
    backing->ids[1] = (uint64_t)backing->device;
    *fd = dup(backing->fd);
    return leave(0);
}

API int cuMemImportFromShareableHandle(uint64_t *handle, void *fd, int type)
{
    struct stat info;

    ENTER(true);
    REQUIRE(type == DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            !fstat((int)(intptr_t)fd, &info));
    if (is_set("DOUBLE_HIDDEN_PEERS"))
        return leave(DW_CUDA_ERROR_INVALID_DEVICE);

    struct backing *const backing =
        backing_open(dup((int)(intptr_t)fd), (size_t)info.st_size / BLOCK * BLOCK, 0);

    backing->device = (int)backing->ids[1];
    *handle = hand_out(backing);
    return leave(0);
}

API int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint,
                            uint64_t flags)
{
    ENTER(false);
    if (size % BLOCK || alignment || hint || flags)
        return leave(INVALID_VALUE);
    *address = range_add(RESERVED, find_address(size, 0), size, NULL)->base;
    return leave(0);
}

API int cuMemAddressFree(uint64_t address, size_t size)
{
    ENTER(false);

    struct range *const range = range_at(address);

    REQUIRE(range && range->kind == RESERVED && range->base == address && range->size == size);
    range_remove(range);
    return leave(0);
}

API int cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
    struct backing *const backing = (void *)handle;

    ENTER(false);

    const struct range *const reservation = range_at(address);

    if (!reservation || reservation->kind != RESERVED || offset || flags || size != backing->size ||
        address + size > reservation->base + reservation->size)
        return leave(INVALID_VALUE);
    backing->users++;
    range_add(MAPPED, address, size, backing);
    return leave(0);
}

API int cuMemUnmap(uint64_t address, size_t size)
{
    ENTER(false);
    settle_all();
    for (const uint64_t end = address + size; address < end;) {
        struct range *const range = range_at(address);

        REQUIRE(range && range->kind == MAPPED && range->base == address &&
                range->size <= end - address);
        address += range->size;
        range_remove(range);
    }
    return leave(0);
}

API int cuMemSetAccess(uint64_t address, size_t size, const struct dw_access *access, size_t count)
{
    ENTER(false);
    REQUIRE(count == 1 && access->location_type == DW_CU_MEM_LOCATION_TYPE_DEVICE);
    for (const uint64_t end = address + size; address < end;) {
        struct range *const range = range_at(address);

        if (!range || range->kind != MAPPED)
            return leave(INVALID_VALUE);
        if (access->device != range->backing->device && is_set("DOUBLE_NO_PEERS"))
            return leave(DW_CUDA_ERROR_INVALID_DEVICE);
        range->devices &= ~(1U << access->device);
        if (access->flags == DW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            range->devices |= 1U << access->device;
        address += range->size;
    }
    return leave(0);
}

API int cuMemGetAccess(uint64_t *flags, const struct dw_memory_location *location, uint64_t address)
{
    ENTER(false);

    const struct range *const range = range_at(address);

    if (!range || range->kind != MAPPED || location->type != DW_CU_MEM_LOCATION_TYPE_DEVICE)
        return leave(INVALID_VALUE);
    *flags = range->devices & 1U << location->device ? DW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return leave(0);
}
