#include "os/burst.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "os/fork.h"
#include "util/compiler.h"

#define MOST_IN_HEAP (4 * DW_MIB)
#define SLAB_BYTES (2 * DW_MIB)

/* At the start of its mapping. */
struct slab {
    alignas(16) size_t used; /* Bytes, with this. */
    size_t blocks;
};

/* Before each block. */
struct header {
    alignas(16) struct slab *slab; /* NULL in the heap. */
    size_t len;                    /* With this. */
};

/* Sequentially consistent, but only a count. */
static _Atomic size_t in_heap;

static struct {
    pthread_mutex_t lock; /* Guards the slabs. No other is taken under it. */
    struct slab *current; /* Or NULL. */
    size_t mapped;
    size_t live; /* The bytes of their blocks. */
} slabs = {.lock = PTHREAD_MUTEX_INITIALIZER};

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&slabs.lock, NULL);
    slabs.current = NULL;
}

/* A few long-lived blocks can keep whole slabs, whose freed bytes are never used again. */
static struct slab *map_slab(void)
{
    if (slabs.mapped > 2 * slabs.live + 2 * SLAB_BYTES)
        return NULL;

    struct slab *const slab =
        mmap(NULL, SLAB_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (slab == MAP_FAILED)
        return NULL;
    slab->used = sizeof(*slab);
    slabs.mapped += SLAB_BYTES;
    return slab;
}

static struct header *cut(size_t len)
{
    struct header *header = NULL;

    pthread_mutex_lock(&slabs.lock);
    if (!slabs.current || slabs.current->used + len > SLAB_BYTES)
        slabs.current = map_slab();
    if (slabs.current) {
        header = (void *)((char *)slabs.current + slabs.current->used);
        *header = (struct header){slabs.current, len};
        slabs.current->used += len;
        slabs.current->blocks++;
        slabs.live += len;
    }
    pthread_mutex_unlock(&slabs.lock);
    return header;
}

static struct header *allocate(size_t len)
{
    const bool in_burst = in_heap + len > MOST_IN_HEAP && len < SLAB_BYTES / 2;
    struct header *header = in_burst && !forget_parent_register() ? cut(len) : NULL;

    if (!header && (header = malloc(len))) {
        *header = (struct header){NULL, len};
        in_heap += len;
    }
    return header;
}

void *dw_burst_realloc(void *block, size_t len)
{
    struct header *const header = allocate(sizeof(*header) + dw_round_up(len, sizeof(*header)));

    if (!header)
        return NULL;
    if (block)
        memcpy(header + 1, block, dw_min(len, ((struct header *)block)[-1].len - sizeof(*header)));
    dw_burst_free(block);
    return header + 1;
}

void dw_burst_free(void *block)
{
    if (!block)
        return;

    struct header *const header = (struct header *)block - 1;
    struct slab *const slab = header->slab;

    if (!slab) {
        in_heap -= header->len;
        free(header);
        return;
    }
    pthread_mutex_lock(&slabs.lock);

    const bool last = !--slab->blocks;

    slabs.live -= header->len;
    slabs.mapped -= last ? SLAB_BYTES : 0;
    if (last && slab == slabs.current)
        slabs.current = NULL;
    pthread_mutex_unlock(&slabs.lock);
    if (last)
        munmap(slab, SLAB_BYTES);
}
