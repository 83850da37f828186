#include "shm/node.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/fd.h"
#include "os/fork.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/hash.h"

#include "shm/rendezvous.h"

#define ACCOUNTS_OFFSET (64 * DW_KIB)
#define HEADER_BYTES (ACCOUNTS_OFFSET + DW_NODE_MAX_RANKS * sizeof(struct dw_node_account))

enum { MOST_REMOTE_RANKS = 64, PROBE_EVERY_MS = 50, PROBED_DEAD = 1 };

static uint64_t control_block_offset(int rank)
{
    return HEADER_BYTES + (uint64_t)rank * DW_NODE_WORLD_BYTES;
}

void *dw_node_world_control(const struct dw_node *node, int rank)
{
    return (char *)node->control + control_block_offset(rank);
}

static uint64_t control_bytes(const struct dw_node *node)
{
    return control_block_offset(node->size) + node->cell_bytes;
}

/* An owner also has cells for the locks that other nodes' ranks hold on its parts. */
static uint64_t cell_bytes(int size, int job_size)
{
    const uint64_t remote_ranks = (uint64_t)size * (uint64_t)(job_size - size);

    return ((uint64_t)size + dw_min(remote_ranks, MOST_REMOTE_RANKS)) * DW_NODE_CELL_BYTES;
}

static int create_segments(struct dw_node *node)
{
    int err = dw_segments_create(&node->segments, node->size);

    if (!err)
        err = dw_segments_reserve_control(&node->segments, 0, sizeof(struct dw_control));
    return err ? err
               : dw_segments_reserve_control(&node->segments, ACCOUNTS_OFFSET,
                                             (size_t)node->size * sizeof(*node->accounts));
}

/* A rank lives while it holds a lock on its byte of the control segment. The kernel drops such a
 * lock at exit and at exec, a forked child does not inherit it, and it needs no process id. */
static struct flock life_lock(int rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

static void declare_cpus(struct dw_control *control)
{
    cpu_set_t mine;
    const bool known = sched_getaffinity(0, sizeof(mine), &mine) == 0;

    for (size_t word = 0; word < DW_COUNT(control->cpus); word++) {
        uint64_t bits = 0;

        for (size_t bit = 0; bit < 64; bit++)
            if (!known || CPU_ISSET(64 * word + bit, &mine))
                bits |= (uint64_t)1 << bit;
        atomic_fetch_or(&control->cpus[word], bits);
    }
}

static int count_cpus(const struct dw_control *control)
{
    int count = 0;

    for (size_t word = 0; word < DW_COUNT(control->cpus); word++)
        count += __builtin_popcountll(control->cpus[word]);
    return count;
}

static int attach(void *ctx)
{
    struct dw_node *const node = ctx;

    for (size_t i = 0; i < node->segments.count; i++)
        if (!dw_fd_lift(&node->segments.fds[i]))
            return dw_fail_errno("cannot keep a segment");

    const struct flock lock = life_lock(node->rank);
    void *base;
    const int err = dw_segments_map_control(&node->segments, &base);

    if (err)
        return err;
    node->accounts = (void *)((char *)base + ACCOUNTS_OFFSET);
    node->control = base;
    node->cells = (char *)base + control_block_offset(node->size);
    declare_cpus(node->control);
    if (fcntl(node->segments.fds[0], F_SETLK, &lock))
        return dw_fail_errno("cannot register as rank %d", node->rank);
    return dw_segments_reserve_control(&node->segments, control_block_offset(node->rank),
                                       DW_NODE_WORLD_BYTES);
}

/* Other nodes on this machine may have CPUs of their own, or share these. */
static bool is_crowded(const struct dw_node *node, const struct dw_layout *layout)
{
    return node->size > count_cpus(node->control) ||
           (layout->spans && layout->machine_ranks > sysconf(_SC_NPROCESSORS_ONLN));
}

int dw_node_join(struct dw_node *node, const struct dw_layout *layout, int listener,
                 uint64_t deadline)
{
    const int size = layout->nneighbours;

    if (size > DW_NODE_MAX_RANKS)
        return dw_fail(-ENOTSUP, "this node has %d ranks, and one takes at most %d", size,
                       DW_NODE_MAX_RANKS);

    int err = dw_fork_watch();

    *node = (struct dw_node){
        .rank = layout->place,
        .size = size,
        .job_ranks = layout->neighbours,
        .cell_bytes = cell_bytes(size, layout->size),
        .fork_depth = dw_fork_depth,
        .seed = dw_hash(layout->peers[0].secret, sizeof(layout->peers[0].secret)),
    };
    dw_segments_init(&node->segments, size, control_bytes(node));
    if (!err && node->rank == 0)
        err = create_segments(node);
    if (!err)
        err = dw_rendezvous(&(struct dw_rendezvous_args){layout, deadline, listener,
                                                         &node->segments, attach, node});
    if (err) {
        dw_node_leave(node);
        return err;
    }
    node->crowded = is_crowded(node, layout);
    return 0;
}

int dw_node_open_alone(struct dw_node *node)
{
    static const int32_t only_rank = 0;
    const int err = dw_fork_watch();

    if (err)
        return err;
    *node = (struct dw_node){.size = 1, .job_ranks = &only_rank, .fork_depth = dw_fork_depth};

    void *const base =
        mmap(NULL, control_bytes(node), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (base == MAP_FAILED)
        return dw_fail_alloc("a control block");
    node->control = base;
    declare_cpus(node->control);
    /* Its peers are processes too. */
    node->crowded = count_cpus(node->control) < 2;
    return 0;
}

void dw_node_leave(struct dw_node *node)
{
    if (node->control)
        munmap(node->control, control_bytes(node));
    node->control = NULL;
    dw_segments_close(&node->segments);
}

bool dw_node_alive(const struct dw_node *node, int rank)
{
    struct flock probe = life_lock(rank);
    uint32_t nobody = 0;

    /* Unlike F_GETLK, this also sees the locks of our own process. */
    if (rank == node->rank || fcntl(node->segments.fds[0], F_OFD_GETLK, &probe) ||
        probe.l_type != F_UNLCK)
        return true;
    atomic_compare_exchange_strong(&node->control->dead, &nobody, (uint32_t)rank + 1);
    atomic_store_explicit(&node->control->probed[rank], PROBED_DEAD, memory_order_release);
    return false;
}

bool dw_node_found_dead(const struct dw_node *node, int rank)
{
    _Atomic uint32_t *const probed = &node->control->probed[rank];
    const uint32_t now = 2 * (uint32_t)(dw_now_roughly() / DW_MS);
    uint32_t last = atomic_load_explicit(probed, memory_order_acquire);

    if (last == PROBED_DEAD)
        return true;
    return now - last >= 2 * PROBE_EVERY_MS && atomic_compare_exchange_strong(probed, &last, now) &&
           !dw_node_alive(node, rank);
}

int dw_node_check_process(const struct dw_node *node)
{
    if (dw_likely(node->fork_depth == dw_fork_depth))
        return 0;
    if (!node->cell_bytes)
        return dw_fail(-EPERM, "this process is a forked child, and needs an endpoint of its own");
    return dw_fail(-EPERM, "this process is a forked child of rank %d, and is not in the job",
                   node->job_ranks[node->rank]);
}
