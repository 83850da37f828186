#include "transport/shm/node.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"

#include "transport/shm/rendezvous.h"

#define HEADER_BYTES (64 * DW_KIB)

static uint64_t desk_offset(int rank)
{
    return HEADER_BYTES + (uint64_t)rank * DW_NODE_DESK_BYTES;
}

void *dw_node_desk(const struct dw_node *node, int rank)
{
    return (char *)node->control + desk_offset(rank);
}

static uint64_t control_bytes(const struct dw_node *node)
{
    return desk_offset(node->size) + (uint64_t)node->size * DW_NODE_CELL_BYTES;
}

static int create_segments(struct dw_node *node)
{
    for (size_t i = 0; i < node->nfds; i++) {
        node->fds[i] = memfd_create(i ? "dowel-data" : "dowel-control", MFD_CLOEXEC);
        /* With no permissions it cannot simply be opened again through /proc. */
        if (node->fds[i] < 0 || fchmod(node->fds[i], 0))
            return dw_fail_errno("cannot create a shared memory segment");
    }

    const int err = dw_segment_check_limit(control_bytes(node));

    if (err)
        return err;
    if (ftruncate(node->fds[0], (off_t)control_bytes(node)))
        return dw_fail_errno("cannot size the control segment");
    return dw_segment_reserve(node->fds[0], 0, sizeof(struct dw_control));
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

    for (size_t i = 0; i < node->nfds; i++)
        if (!dw_fd_lift(&node->fds[i]))
            return dw_fail_errno("cannot keep a segment");

    const struct flock lock = life_lock(node->rank);
    void *const base =
        mmap(NULL, control_bytes(node), PROT_READ | PROT_WRITE, MAP_SHARED, node->fds[0], 0);

    if (base == MAP_FAILED)
        return dw_fail_errno("cannot map the %" PRIu64 " bytes of the control segment",
                             control_bytes(node));
    /* A core dump would allocate every page that it reads. */
    madvise(base, control_bytes(node), MADV_DONTDUMP);
    node->control = base;
    node->cells = (char *)base + desk_offset(node->size);
    declare_cpus(node->control);
    if (fcntl(node->fds[0], F_SETLK, &lock))
        return dw_fail_errno("cannot register as rank %d", node->rank);
    return dw_segment_reserve(node->fds[0], desk_offset(node->rank), DW_NODE_DESK_BYTES);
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
        .fork_depth = dw_fork_depth,
        .nfds = 1 + dw_min((uint64_t)size, DW_NODE_MAX_SEGMENTS),
    };
    for (size_t i = 0; i < node->nfds; i++)
        node->fds[i] = -1;
    if (!err && node->rank == 0)
        err = create_segments(node);
    if (!err)
        err = dw_rendezvous(
            &(struct dw_meeting){layout, deadline, listener, node->fds, node->nfds, attach, node});
    if (err) {
        dw_node_leave(node);
        return err;
    }
    node->crowded = is_crowded(node, layout);
    return 0;
}

void dw_node_leave(struct dw_node *node)
{
    if (node->control)
        munmap(node->control, control_bytes(node));
    node->control = NULL;
    for (size_t i = 0; i < node->nfds; i++)
        dw_close(&node->fds[i]);
}

bool dw_node_alive(const struct dw_node *node, int rank)
{
    struct flock probe = life_lock(rank);
    uint32_t nobody = 0;

    /* Unlike F_GETLK, this also sees the locks of our own process. */
    if (rank == node->rank || fcntl(node->fds[0], F_OFD_GETLK, &probe) || probe.l_type != F_UNLCK)
        return true;
    atomic_compare_exchange_strong(&node->control->dead, &nobody, (uint32_t)rank + 1);
    return false;
}

int dw_node_check_process(const struct dw_node *node)
{
    if (dw_unlikely(node->fork_depth != dw_fork_depth))
        return dw_fail(-EPERM, "this process is a forked child of rank %d, and is not in the job",
                       node->job_ranks[node->rank]);
    return 0;
}
