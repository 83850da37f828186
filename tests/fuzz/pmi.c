/* Any bytes from a launcher, or from a rank to `dowel run`. */
#include <sys/socket.h>

#include "boot/pmi_wire.h"
#include "support/expect.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static const char *const names[] = {"cmd", "key", "value", "rc"};
    struct dw_pmi_input input = {0};
    char line[DW_PMI_LINE_MAX];
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    EXPECT_EQ(write(ends[0], data, len), len);
    close(ends[0]);
    while (dw_pmi_fill(&input, ends[1]) == 0) {
        while (dw_pmi_take_line(&input, line)) {
            EXPECT(!strchr(line, '\n'));
            for (size_t i = 0; i < COUNT(names); i++) {
                char value[16];

                if (dw_pmi_field(line, names[i], value, sizeof(value)))
                    EXPECT(strstr(line, value) && dw_pmi_field_is(line, names[i], value));
            }
        }
    }
    close(ends[1]);
    return 0;
}
