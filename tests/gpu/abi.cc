/* The declarations of the driver, against cuda.h. It passes by compiling. */
#include <cuda.h>

#include <string_view>
#include <type_traits>

extern "C" {
#include "gpu/cuda_abi.h"
}

template <class A, class B> constexpr bool alike()
{
    if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
        using PointeeA = std::remove_pointer_t<A>;
        using PointeeB = std::remove_pointer_t<B>;

        if constexpr (std::is_void_v<PointeeA> || std::is_void_v<PointeeB>)
            return true;
        else
            return alike<PointeeA, PointeeB>();
    } else {
        return sizeof(A) == sizeof(B) && std::is_class_v<A> == std::is_class_v<B> &&
               std::is_pointer_v<A> == std::is_pointer_v<B>;
    }
}

template <class... Ours, class... Theirs>
constexpr bool same_parameters(int (*)(Ours...), CUresult (*)(Theirs...))
{
    return (alike<Ours, Theirs>() && ...);
}

/* The header turns a name into that of its current symbol. */
#define TEXT(name) #name
#define CHECK(name, suffix, parameters)                                             \
    static_assert(same_parameters(static_cast<int(*) parameters>(nullptr), &name)); \
    static_assert(std::string_view(#name suffix) == TEXT(name) ||                   \
                  std::string_view(#name) == "cuDeviceGetUuid");
DW_CUDA_CALLS(CHECK)
CHECK(cuCtxSetFlags, "", (unsigned))

#define SAME(name) static_assert(int(DW_##name) == int(name))
SAME(CUDA_ERROR_INVALID_VALUE);
SAME(CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_ERROR_NOT_INITIALIZED);
SAME(CUDA_ERROR_STUB_LIBRARY);
SAME(CUDA_ERROR_NO_DEVICE);
SAME(CUDA_ERROR_ALREADY_MAPPED);
SAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
SAME(CUDA_ERROR_INVALID_HANDLE);
SAME(CUDA_ERROR_NOT_READY);
SAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
SAME(CU_POINTER_ATTRIBUTE_CONTEXT);
SAME(CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(CU_POINTER_ATTRIBUTE_BUFFER_ID);
SAME(CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);
SAME(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
SAME(CUDA_ERROR_INVALID_DEVICE);
SAME(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
SAME(CUDA_ERROR_NOT_SUPPORTED);
SAME(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
SAME(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE);
SAME(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID);
SAME(CU_CTX_SYNC_MEMOPS);
SAME(CU_MEMORYTYPE_DEVICE);
SAME(CU_STREAM_NON_BLOCKING);
SAME(CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(CU_EVENT_DISABLE_TIMING);
SAME(CU_EVENT_INTERPROCESS);
SAME(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
SAME(CU_MEMHOSTREGISTER_PORTABLE);
SAME(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME(CU_MEM_LOCATION_TYPE_DEVICE);
SAME(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(offsetof(dw_access, device) == offsetof(CUmemAccessDesc, location.id));
static_assert(offsetof(dw_access, flags) == offsetof(CUmemAccessDesc, flags));
static_assert(offsetof(dw_memory_location, device) == offsetof(CUmemLocation, id));
