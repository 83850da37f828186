/* The copy kernel, for vectors of WIDTH bytes. */
#ifndef DW_SIMD_COPY_KERNEL_H
#define DW_SIMD_COPY_KERNEL_H

#include "simd/tuning.h"

typedef uint64_t bytes16 __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t bytes32 __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint64_t vector __attribute__((vector_size(WIDTH), aligned(1), may_alias));

#define AT(type, address) (*(type *)(void *)(address))
#define LOAD(type, address) (*(const type *)(const void *)(address))

#define BLOCK (4 * WIDTH)

struct block {
    vector a, b, c, d;
};

DW_INLINE struct block load_block(const char *src)
{
    return (struct block){LOAD(vector, src), LOAD(vector, src + WIDTH),
                          LOAD(vector, src + 2 * WIDTH), LOAD(vector, src + 3 * WIDTH)};
}

DW_INLINE void store_block(char *dst, struct block block)
{
    AT(vector, dst) = block.a;
    AT(vector, dst + WIDTH) = block.b;
    AT(vector, dst + 2 * WIDTH) = block.c;
    AT(vector, dst + 3 * WIDTH) = block.d;
}

/* Both loops store to aligned addresses. They load the ragged ends first and store them last,
 * which keeps them right for overlapping buffers. */
DW_INLINE void copy_up(char *dst, const char *src, size_t len)
{
    const vector head = LOAD(vector, src);
    const struct block tail = load_block(src + len - BLOCK);

    for (size_t at = -(uintptr_t)dst % WIDTH; at + BLOCK < len; at += BLOCK)
        store_block(dst + at, load_block(src + at));
    store_block(dst + len - BLOCK, tail);
    AT(vector, dst) = head;
}

DW_INLINE void copy_down(char *dst, const char *src, size_t len)
{
    const struct block head = load_block(src);
    const vector tail = LOAD(vector, src + len - WIDTH);

    for (size_t end = len - ((uintptr_t)dst + len) % WIDTH; end > BLOCK; end -= BLOCK)
        store_block(dst + end - BLOCK, load_block(src + end - BLOCK));
    store_block(dst, head);
    AT(vector, dst + len - WIDTH) = tail;
}

DW_INLINE void copy_long(char *dst, const char *src, size_t len)
{
    /* CPUs match a load against earlier stores by the low 12 bits alone. Going up, with dst just
     * ahead of src in those bits, each load would wait for a store that it does not depend on. */
    const size_t ahead = ((uintptr_t)dst - (uintptr_t)src) % 4096;
    bool down = ahead > 0 && ahead < 512;

    if (dw_unlikely(dw_overlap(dst, src, len))) {
        down = (uintptr_t)dst > (uintptr_t)src;
    } else if (len >= DW_BULK_LEAST && (!dw_strings_stall(dst, src) || len >= 512 * DW_KIB)) {
        dw_copy_bulk(dst, src, len);
        return;
    } else if (len >= dw_strings_from() && !dw_strings_stall(dst, src)) {
        dw_copy_string(dst, src, len);
        return;
    }
    if (down)
        copy_down(dst, src, len);
    else
        copy_up(dst, src, len);
}

#define COPY_ENDS(type)                                         \
    do {                                                        \
        const type head = LOAD(type, src);                      \
        const type tail = LOAD(type, src + len - sizeof(type)); \
        AT(type, dst) = head;                                   \
        AT(type, dst + len - sizeof(type)) = tail;              \
    } while (0)

DW_INLINE void copy_any(char *dst, const char *src, size_t len)
{
    if (len <= 32) {
        COPY_ENDS(bytes16);
    } else if (len <= 64) {
        COPY_ENDS(bytes32);
    } else if (len <= 2 * WIDTH) {
        COPY_ENDS(vector);
    } else if (len <= BLOCK) {
        const vector second = LOAD(vector, src + WIDTH);
        const vector third = LOAD(vector, src + len - 2 * WIDTH);

        COPY_ENDS(vector);
        AT(vector, dst + WIDTH) = second;
        AT(vector, dst + len - 2 * WIDTH) = third;
    } else {
        copy_long(dst, src, len);
    }
}

static void copy(char *dst, const char *src, size_t len)
{
    copy_any(dst, src, len);
}

static void copy_strided(char *dst, const char *src, size_t len, const struct dw_strides *given)
{
    const struct dw_strides runs = *given;

    if (len > 16)
        for (size_t i = 0; i < runs.count; i++)
            copy_any(dst + i * runs.dst_stride, src + i * runs.src_stride, len);
    else if (len == 8)
        for (size_t i = 0; i < runs.count; i++)
            dw_copy_ends(dst + i * runs.dst_stride, src + i * runs.src_stride, 8, 8);
    else
        for (size_t i = 0; i < runs.count; i++)
            dw_copy_short(dst + i * runs.dst_stride, src + i * runs.src_stride, len);
}

#define COPY_KERNELS .copy = copy, .copy_strided = copy_strided

#endif
