#include "gmem/sharing.h"

#include <sys/eventfd.h>

#include "gmem/gmem.h"
#include "os/cancel.h"
#include "util/error.h"

int dw_sharing_deny(unsigned rights)
{
    return dw_fail(-EACCES, "this needs %s, which the share's owner did not give",
                   rights == DOWEL_REMOTE_READ     ? "DOWEL_REMOTE_READ"
                   : rights == DOWEL_REMOTE_WRITE  ? "DOWEL_REMOTE_WRITE"
                   : rights == DOWEL_REMOTE_ATOMIC ? "DOWEL_REMOTE_ATOMIC"
                                                   : "DOWEL_REMOTE_WRITE or DOWEL_REMOTE_ATOMIC");
}

int dw_sharing_check_slowly(struct dw_sharing *sharing, unsigned rights)
{
    if (sharing->ops->check)
        return sharing->rights & rights ? sharing->ops->check(sharing) : dw_sharing_deny(rights);
    return sharing->rights & rights
               ? 0
               : dw_fail(-EACCES, "the range was not mapped for writing when it was shared");
}

void dw_event_fd_raise(_Atomic int *event_fd)
{
    int fd = *event_fd;

    if (fd == DW_NO_EVENT_YET)
        atomic_compare_exchange_strong(event_fd, &fd, DW_EVENT_MISSED);
    if (fd < 0)
        return;

    DW_NO_CANCEL();

    eventfd_write(fd, 1);
}

int dw_sharing_refuse(const struct dowel_gmem *gmem, const char *what, const char *remedy)
{
    const int err = dw_team_check(gmem->team);

    return err ? err : dw_fail(-ENOTSUP, "a share has no team to %s; %s", what, remedy);
}

int dw_sharing_destroy(struct dowel_gmem *gmem)
{
    const int err = gmem->child.check_idle(&gmem->child);

    return err ? err : gmem->sharing->ops->destroy(gmem->sharing);
}
