/* This asks about the machine, and not the process: a program can load CUDA and start a kernel at
 * any time, with no call to the cache in between. */
#include "cache/hmm.h"

#include <string.h>

#include "os/file.h"

/* Where the driver turns HMM on unless it is told otherwise. */
#ifdef __x86_64__
enum { ON_BY_DEFAULT = true };
#else
enum { ON_BY_DEFAULT = false };
#endif

bool dw_hmm_possible(void)
{
    char version[128];
    char disabled[2];
    const bool driver = dw_read_file("/proc/driver/nvidia/version", version, sizeof(version));

    /* Only the open kernel modules have HMM. */
    if (driver && !strstr(version, "Open Kernel Module"))
        return false;
    if (dw_read_file("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm", disabled,
                     sizeof(disabled)))
        return *disabled != 'Y';
    /* CUDA loads that module when it starts. */
    return driver && ON_BY_DEFAULT;
}
