#include "base/per_thread.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/wait.h"

enum { INDICES = 512 };

#define TABLE_BYTES (INDICES * sizeof(struct dw_thread_state *))

DW_THREAD_LOCAL uint32_t dw_thread_index;

/* No lock, so that a forked child finds it in order. */
static struct {
    /* Release by a thread that exits, acquire by the next: hands over the state under the index. */
    _Atomic bool taken;
} indices[INDICES];
static pthread_key_t exit_key;
static bool have_key;
/* Sequentially consistent, as is the counter: the claimant's next look at it sees the change. */
static _Atomic uint64_t *_Atomic claims;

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

void dw_thread_index_claim(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_key);
    for (uint32_t index = 1; have_key && !dw_thread_index && index < INDICES; index++) {
        if (atomic_load_explicit(&indices[index].taken, memory_order_relaxed) ||
            atomic_exchange_explicit(&indices[index].taken, true, memory_order_acquire))
            continue;
        if (pthread_setspecific(exit_key, &indices[index])) {
            indices[index].taken = false;
            break;
        }
        if (claims)
            ++*claims;
        dw_thread_index = index;
    }
}

void dw_thread_claims_count(_Atomic uint64_t *counter)
{
    claims = counter;
}

int dw_per_thread_init(struct dw_per_thread *states)
{
    void *const table =
        mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (table == MAP_FAILED)
        return dw_fail_errno("cannot map a table of threads");
    states->of_thread = table;
    states->usable = madvise(table, TABLE_BYTES, MADV_WIPEONFORK) == 0 &&
                     syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    return 0;
}

void dw_per_thread_destroy(struct dw_per_thread *states)
{
    dw_store_free(&states->store);
    if (states->of_thread)
        munmap(states->of_thread, TABLE_BYTES);
}

void dw_per_thread_join(struct dw_per_thread *states, size_t size)
{
    if (!states->usable || !dw_thread_index || dw_per_thread_own(states))
        return;

    struct dw_thread_state *const state = dw_store_take(&states->store, size);

    if (state) {
        state->next = states->all;
        states->all = states->of_thread[dw_thread_index] = state;
    }
}

void dw_per_thread_order(const struct dw_per_thread *states)
{
    if (!states->all || (states->all == dw_per_thread_own(states) && !states->all->next))
        return;
    /* A seccomp filter installed since may refuse. No store stays in a CPU's buffer for this long.
     */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0))
        for (const uint64_t until = dw_now() + DW_MS; dw_now() < until;)
            dw_sleep(DW_MS);
}
