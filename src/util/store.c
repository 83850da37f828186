#include "util/store.h"

#include <sys/mman.h>

#include "util/compiler.h"

#define CHUNK (256 * DW_KIB)
#define HEADER (2 * DW_LINE)

struct dw_store_chunk {
    struct dw_store_chunk *older;
    size_t len;
};

/* Present if the program has LeakSanitizer, which would else miss the handles that are kept here.
 */
extern void __lsan_register_root_region(const void *addr, size_t len) __attribute__((weak));
extern void __lsan_unregister_root_region(const void *addr, size_t len) __attribute__((weak));

void *dw_store_take(struct dw_store *store, size_t len)
{
    len = dw_round_up(len, HEADER);
    if (len > store->left) {
        const size_t size = dw_round_up(HEADER + len, CHUNK);
        struct dw_store_chunk *const chunk =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (chunk == MAP_FAILED)
            return NULL;
        if (__lsan_register_root_region)
            __lsan_register_root_region(chunk, size);
        *chunk = (struct dw_store_chunk){store->chunks, size};
        *store = (struct dw_store){chunk, (char *)chunk + HEADER, size - HEADER};
    }
    store->left -= len;
    store->next += len;
    return store->next - len;
}

void dw_store_free(struct dw_store *store)
{
    for (struct dw_store_chunk *chunk = store->chunks, *older; chunk; chunk = older) {
        older = chunk->older;
        if (__lsan_unregister_root_region)
            __lsan_unregister_root_region(chunk, chunk->len);
        munmap(chunk, chunk->len);
    }
}
