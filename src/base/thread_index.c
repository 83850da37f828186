#include "base/thread_index.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

DW_THREAD_LOCAL uint32_t dw_thread_index;

/* No lock, so that a forked child finds it in order. */
static struct {
    _Atomic bool taken;
} indices[DW_THREAD_INDICES];
static pthread_key_t exit_key;
static bool have_key;

static void give_back(void *flag)
{
    dw_thread_index = 0;
    /* Pairs with the exchange below, and so hands over all state under this index. */
    atomic_store_explicit((_Atomic bool *)flag, false, memory_order_release);
}

static void create_key(void)
{
    have_key = pthread_key_create(&exit_key, give_back) == 0;
}

uint32_t dw_thread_index_claim(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_key);
    for (uint32_t index = 1; have_key && !dw_thread_index && index < DW_THREAD_INDICES; index++) {
        if (atomic_load_explicit(&indices[index].taken, memory_order_relaxed) ||
            atomic_exchange_explicit(&indices[index].taken, true, memory_order_acquire))
            continue;
        if (pthread_setspecific(exit_key, &indices[index])) {
            indices[index].taken = false;
            break;
        }
        dw_thread_index = index;
    }
    return dw_thread_index;
}
