/* Fences. A fence visits only the allocations that were used since the last one. */
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "threads.h"

/* Held for a whole fence, since it may have taken over another thread's list. No transfer takes it.
 */
static pthread_mutex_t fence_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t bit_of(const struct dwa_thread *thread)
{
    return (uint64_t)1 << (thread - dwa_threads);
}

static void append(struct dwa_allocation_list *list, struct dwa_allocation *allocation)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;

        struct dwa_allocation **const items =
            dwa_calloc(list->capacity, sizeof(struct dwa_allocation *));

        if (list->count)
            memcpy(items, list->items, list->count * sizeof(struct dwa_allocation *));
        free(list->items);
        list->items = items;
    }
    list->items[list->count++] = allocation;
}

/* A lone thread has no need of the locked instruction. */
static void flip(struct dwa_allocation *allocation, const struct dwa_thread *thread)
{
    if (dwa.threaded)
        atomic_fetch_xor_explicit(&allocation->listed_by, bit_of(thread), memory_order_relaxed);
    else
        atomic_store_explicit(&allocation->listed_by, allocation->listed_by ^ 1,
                              memory_order_relaxed);
}

/* The lock orders the caller's operation before the flush of any fence that clears the bit. */
void dwa_enlist(struct dwa_allocation *allocation)
{
    struct dwa_thread *const self = dwa_thread_self();

    dwa_lock(&self->lock);
    if (!(atomic_load_explicit(&allocation->listed_by, memory_order_relaxed) & bit_of(self))) {
        append(&self->unfenced, allocation);
        flip(allocation, self);
    }
    dwa_unlock(&self->lock);
}

/* Meanwhile the thread may append to its list, also what has just been flushed. */
static void fence_thread(struct dwa_thread *thread)
{
    struct dwa_allocation_list *const list = &thread->unfenced;

    dwa_lock(&thread->lock);

    const size_t count = list->count;

    for (size_t i = 0; i < count; i++) {
        struct dwa_allocation *const allocation = list->items[i];

        flip(allocation, thread);
        dwa_unlock(&thread->lock);
        dwa_check("ARMCI_AllFence", dowel_flush(allocation->gmem));
        dwa_lock(&thread->lock);
    }
    list->count -= count;
    if (list->count)
        memmove(list->items, list->items + count, list->count * sizeof(struct dwa_allocation *));
    dwa_unlock(&thread->lock);
}

void PARMCI_AllFence(void)
{
    if (!dwa.threaded) {
        dwa.unordered = false;
        if (dwa_threads->unfenced.count)
            fence_thread(dwa_threads);
        return;
    }
    pthread_mutex_lock(&fence_lock);
    for (size_t i = 0; i < dwa_thread_count; i++)
        fence_thread(&dwa_threads[i]);
    pthread_mutex_unlock(&fence_lock);
}
DWA_ALIAS(AllFence);

void PARMCI_Fence(int proc)
{
    dwa_rank_in("ARMCI_Fence", &dwa.world, proc);
    PARMCI_AllFence();
}
DWA_ALIAS(Fence);

void PARMCI_Barrier(void)
{
    parmci_msg_barrier();
}
DWA_ALIAS(Barrier);

/* A rank's own memory is always the real thing, so these only order its loads and stores. */
void PARMCI_Access_begin(void *address)
{
    dwa_check("ARMCI_Access_begin",
              dowel_flush(dwa_locate("ARMCI_Access_begin", address, 1, dwa.rank).allocation->gmem));
}
DWA_ALIAS(Access_begin);

void PARMCI_Access_end(void *address)
{
    dwa_check("ARMCI_Access_end",
              dowel_flush(dwa_locate("ARMCI_Access_end", address, 1, dwa.rank).allocation->gmem));
}
DWA_ALIAS(Access_end);

int PARMCI_WaitProc(int proc)
{
    PARMCI_Fence(proc);
    return 0;
}
DWA_ALIAS(WaitProc);

int PARMCI_WaitAll(void)
{
    PARMCI_AllFence();
    return 0;
}
DWA_ALIAS(WaitAll);
