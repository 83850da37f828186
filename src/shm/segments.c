#include "shm/segments.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/fd.h"
#include "util/error.h"

/* Whole pages on every machine. */
#define SMALLEST_PIECE (64 * DW_KIB)

static int control_fd(const struct dw_segments *segments, uint64_t at)
{
    const uint64_t index = at / segments->plan.control_piece;

    return segments->fds[index ? segments->plan.heap_segments + index : 0];
}

int dw_segments_plan(struct dw_segments *segments, struct dw_segment_plan plan)
{
    const size_t count = plan.heap_segments + (plan.control_bytes - 1) / plan.control_piece + 1;
    int *fds = segments->usual_fds;

    if (count > DW_COUNT(segments->usual_fds)) {
        fds = calloc(count, sizeof(*fds));
        if (!fds)
            return dw_fail_alloc("the list of segments");
        memcpy(fds, segments->usual_fds, segments->count * sizeof(*fds));
    }
    while (segments->count < count)
        fds[segments->count++] = -1;
    segments->fds = fds;
    segments->plan = plan;
    return 0;
}

void dw_segments_init(struct dw_segments *segments, int nranks, uint64_t control_bytes)
{
    const uint64_t heaps = dw_min((uint64_t)nranks, DW_USUAL_HEAP_SEGMENTS);

    *segments = (struct dw_segments){0};
    dw_segments_plan(segments, (struct dw_segment_plan){control_bytes, control_bytes, heaps});
}

/* A segment that holds several heaps starts at its full length, so that no rank's limit meets it.
 */
static uint64_t heap_segment_bytes(struct dw_segment_plan plan, int nranks)
{
    const uint64_t heaps = ((uint64_t)nranks - 1) / plan.heap_segments + 1;

    return heaps > 1 ? heaps * DW_NODE_HEAP_BYTES : 0;
}

static int create(int *fd, const char *name, uint64_t len)
{
    *fd = memfd_create(name, MFD_CLOEXEC);
    /* With no permissions it cannot simply be opened again through /proc. */
    if (*fd < 0 || fchmod(*fd, 0))
        return dw_fail_errno("cannot create a shared memory segment%s",
                             errno == EMFILE ? " (raise `ulimit -n`, or lift `ulimit -f`)" : "");
    if (len && ftruncate(*fd, (off_t)len))
        return dw_fail_errno("cannot size a shared memory segment");
    return 0;
}

int dw_segments_create(struct dw_segments *segments, int nranks)
{
    const uint64_t limit = dw_segment_limit();
    struct dw_segment_plan plan = segments->plan;

    if (heap_segment_bytes(plan, nranks) > limit)
        plan.heap_segments = (uint64_t)nranks;
    if (plan.control_bytes > limit)
        plan.control_piece = dw_max(dw_round_down(limit, SMALLEST_PIECE), SMALLEST_PIECE);

    int err = dw_segment_check_limit(plan.control_piece);

    if (!err)
        err = dw_segments_plan(segments, plan);
    for (size_t i = 0; !err && i < segments->count; i++)
        err = i && i <= plan.heap_segments
                  ? create(&segments->fds[i], "dowel-data", heap_segment_bytes(plan, nranks))
                  : create(&segments->fds[i], "dowel-control", plan.control_piece);
    return err;
}

void dw_segments_close(struct dw_segments *segments)
{
    for (size_t i = 0; i < segments->count; i++)
        dw_close(&segments->fds[i]);
    if (segments->fds != segments->usual_fds)
        free(segments->fds);
    *segments = (struct dw_segments){0};
}

int dw_segments_map_control(const struct dw_segments *segments, void **base)
{
    const uint64_t len = segments->plan.control_bytes;
    const uint64_t piece = segments->plan.control_piece;
    char *const start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, segments->fds[0], 0);
    bool mapped = start != MAP_FAILED;

    for (uint64_t at = piece; mapped && at < len; at += piece)
        mapped = mmap(start + at, dw_min(piece, len - at), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_FIXED, control_fd(segments, at), 0) != MAP_FAILED;
    if (!mapped) {
        const int err = dw_fail_errno("cannot map the %" PRIu64 " bytes of the control area", len);

        if (start != MAP_FAILED)
            munmap(start, len);
        return err;
    }
    /* A core dump would allocate every page that it reads. */
    madvise(start, len, MADV_DONTDUMP);
    *base = start;
    return 0;
}

int dw_segments_reserve_control(const struct dw_segments *segments, uint64_t at, uint64_t len)
{
    const uint64_t piece = segments->plan.control_piece;
    int err = 0;

    for (uint64_t end = at + len, step; !err && at < end; at += step) {
        step = dw_min(end - at, piece - at % piece);
        err = dw_segment_fill(control_fd(segments, at), at % piece, step);
    }
    return err;
}
