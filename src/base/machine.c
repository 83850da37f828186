#include "base/machine.h"

#include "base/fd.h"
#include "base/hash.h"

uint64_t dw_machine_id(void)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    char text[64];
    const ssize_t len = fd < 0 ? 0 : read(fd, text, sizeof(text));

    dw_close(&fd);
    return len > 0 ? dw_hash(text, (size_t)len) : 0;
}
