/* Fences and handles. A fence visits only the allocations that were used since the last one. */
#include <pthread.h>
#include <string.h>

#include "memory.h"

/* A handle is 0, or an allocation's slot above a request, or this: it then stands for all that is
 * under way. So it may be shared, reused, or never initialised. */
#define EVERYTHING UINT64_MAX

enum { REQUEST_BITS = 40 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the list and its flags. */
static struct dwa_allocation *_Atomic unfenced;

void dwa_enlist(struct dwa_allocation *allocation)
{
    pthread_mutex_lock(&lock);
    if (!allocation->unfenced) {
        allocation->next_unfenced = unfenced;
        atomic_store_explicit(&allocation->unfenced, true, memory_order_relaxed);
        atomic_store_explicit(&unfenced, allocation, memory_order_relaxed);
    }
    pthread_mutex_unlock(&lock);
}

void PARMCI_AllFence(void)
{
    /* Acquire: an empty list may be the work of another thread's fence. */
    if (!atomic_load_explicit(&unfenced, memory_order_acquire))
        return;
    pthread_mutex_lock(&lock);
    for (struct dwa_allocation *allocation = unfenced; allocation;
         allocation = allocation->next_unfenced) {
        atomic_store_explicit(&allocation->unfenced, false, memory_order_relaxed);
        dwa_check("ARMCI_AllFence", dowel_flush(allocation->gmem));
    }
    atomic_store_explicit(&unfenced, NULL, memory_order_release);
    pthread_mutex_unlock(&lock);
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

static uint64_t read_handle(const armci_hdl_t *handle)
{
    uint64_t word = EVERYTHING;

    if (handle)
        memcpy(&word, handle, sizeof(word));
    return word;
}

static void write_handle(armci_hdl_t *handle, uint64_t word)
{
    if (handle)
        memcpy(handle, &word, sizeof(word));
}

void dwa_remember(armci_hdl_t *handle, struct dwa_allocation *allocation, uint64_t request)
{
    const bool fits = !(request >> REQUEST_BITS) && !(allocation->slot >> (63 - REQUEST_BITS));

    write_handle(handle, fits && !read_handle(handle)
                             ? (uint64_t)allocation->slot << REQUEST_BITS | request
                             : EVERYTHING);
}

void ARMCI_INIT_HANDLE(armci_hdl_t *handle)
{
    write_handle(handle, 0);
}

/* Every handle can stand for several operations. */
void ARMCI_SET_AGGREGATE_HANDLE(armci_hdl_t *handle)
{
    (void)handle;
}

void ARMCI_UNSET_AGGREGATE_HANDLE(armci_hdl_t *handle)
{
    (void)handle;
}

/* Returns whether it is complete. A freed allocation has completed all of its own. */
static bool finish(const char *call, armci_hdl_t *handle, dwa_ask_fn *ask)
{
    const uint64_t word = read_handle(handle);

    if (!word)
        return true;

    const struct dowel_request request = {word & (((uint64_t)1 << REQUEST_BITS) - 1)};
    const int err = dwa_ask_in((uint32_t)(word >> REQUEST_BITS), ask, request);

    if (word == EVERYTHING)
        PARMCI_AllFence();
    if (err == -EAGAIN)
        return false;
    dwa_check(call, err == -EINVAL ? 0 : err);
    write_handle(handle, 0);
    return true;
}

int PARMCI_Wait(armci_hdl_t *handle)
{
    return !finish("ARMCI_Wait", handle, dowel_wait);
}
DWA_ALIAS(Wait);

int PARMCI_Test(armci_hdl_t *handle)
{
    dwa_polled();
    return !finish("ARMCI_Test", handle, dowel_test);
}
DWA_ALIAS(Test);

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
