#include "base/vital.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"

static struct dw_vital vitals[256];

void dw_vital_close(struct dw_vital *vital)
{
    const int fd = vital ? atomic_exchange(&vital->fd, 0) : 0;

    if (fd)
        close(fd);
}

DW_IN_FORKED_CHILD(drop_vitals)
{
    for (size_t i = 0; i < DW_COUNT(vitals); i++)
        dw_vital_close(&vitals[i]);
}

int dw_vital_keep(int fd, struct dw_vital **vital)
{
    int err = drop_vitals_register();

    if (!err && !dw_fd_lift(&fd))
        err = dw_fail_errno("cannot keep a descriptor");
    for (size_t i = 0; !err && i < DW_COUNT(vitals); i++) {
        int unused = 0;

        if (atomic_compare_exchange_strong(&vitals[i].fd, &unused, fd)) {
            *vital = &vitals[i];
            return 0;
        }
    }
    close(fd);
    return err ? err : dw_fail(-EMFILE, "this process has too many jobs and GPU exporters at once");
}
