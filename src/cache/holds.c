#include "cache/holds.h"

#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/wait.h"

#define TABLE_BYTES (DW_THREAD_INDICES * sizeof(struct dw_lane *))

int dw_lanes_init(struct dw_lanes *lanes)
{
    void *const table =
        mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (table == MAP_FAILED)
        return dw_fail_errno("cannot map the cache's table of threads");
    lanes->of_thread = table;
    lanes->usable = madvise(table, TABLE_BYTES, MADV_WIPEONFORK) == 0 &&
                    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    return 0;
}

void dw_lanes_destroy(struct dw_lanes *lanes)
{
    for (struct dw_lane *lane = lanes->all, *next; lane; lane = next) {
        next = lane->next;
        free(lane);
    }
    if (lanes->of_thread)
        munmap(lanes->of_thread, TABLE_BYTES);
}

void dw_lanes_join(struct dw_lanes *lanes)
{
    if (!lanes->usable || !dw_thread_index_claim() || dw_lane_of(lanes))
        return;

    struct dw_lane *const lane = dw_alloc_lines(sizeof(*lane));

    if (lane) {
        lane->next = lanes->all;
        lanes->all = lanes->of_thread[dw_thread_index] = lane;
    }
}

void dw_lanes_order(const struct dw_lanes *lanes)
{
    if (!lanes->all || (lanes->all == dw_lane_of(lanes) && !lanes->all->next))
        return;
    /* A seccomp filter installed since may refuse. No store stays in a CPU's buffer for this long.
     */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0))
        for (const uint64_t until = dw_now() + DW_MS; dw_now() < until;)
            dw_sleep(DW_MS);
}

int64_t dw_holds_on(const struct dw_lanes *lanes, const struct dw_cached *entry)
{
    int64_t holds = entry->holds;

    for (struct dw_lane *lane = lanes->all; lane; lane = lane->next) {
        /* Pairs with dw_lane_drop(). */
        const uint64_t slot = atomic_load_explicit(dw_slot_of(lane, entry), memory_order_acquire);

        if (slot >> 32 == entry->id)
            holds += (uint32_t)slot;
    }
    return holds;
}

uint64_t dw_lanes_hits(const struct dw_lanes *lanes)
{
    uint64_t hits = 0;

    for (const struct dw_lane *lane = lanes->all; lane; lane = lane->next)
        hits += atomic_load_explicit(&lane->hits, memory_order_relaxed);
    return hits;
}
