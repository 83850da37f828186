#include "base/segment.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "base/error.h"

/* Past the limit the kernel sends SIGXFSZ, which would end the process. */
int dw_segment_check_limit(uint64_t end)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur)
        return dw_fail(-EFBIG,
                       "shared memory would reach byte %" PRIu64 " of its segment, past "
                       "the file size limit of %" PRIu64 "; raise `ulimit -f`",
                       end, (uint64_t)limit.rlim_cur);
    return 0;
}

int dw_segment_reserve(int fd, uint64_t at, uint64_t len)
{
    /* A signal undoes the whole call, so a long one might never finish under a profiler. */
    const uint64_t piece = 2 * DW_MIB;
    const int err = dw_segment_check_limit(at + len);
    uint64_t done = 0;

    if (err)
        return err;
    while (done < len) {
        if (fallocate(fd, 0, (off_t)(at + done), (off_t)dw_min(piece, len - done)) == 0) {
            done += piece;
        } else if (errno != EINTR) {
            if (errno == ENOSPC)
                errno = ENOMEM;
            return dw_fail_errno("cannot reserve %" PRIu64 " bytes of shared memory", len);
        }
    }
    return 0;
}
