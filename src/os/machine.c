#include "os/machine.h"

#include "os/file.h"
#include "util/hash.h"

uint64_t dw_machine_id(void)
{
    char text[64];
    const size_t len = dw_read_file("/proc/sys/kernel/random/boot_id", text, sizeof(text));

    return len ? dw_hash(text, len) : 0;
}
