#include "util/per_thread.h"

#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/error.h"

/* Both tables. */
#define TABLE_BYTES (2 * (size_t)DW_THREAD_INDICES * sizeof(struct dw_thread_state *))

int dw_per_thread_init(struct dw_per_thread *states)
{
    void *const table =
        mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (table == MAP_FAILED)
        return dw_fail_errno("cannot map a table of threads");
    states->of_thread = table;
#ifdef DW_OWN_TLS_DESCRIPTOR
    states->of_thread_if_static = states->of_thread + (dw_tls_offset ? 0 : DW_THREAD_INDICES);
#endif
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
