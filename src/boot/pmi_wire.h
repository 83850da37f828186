/* PMI-1's text, for both its client and its server: lines of "name=value", separated by spaces. */
#ifndef DW_BOOT_PMI_WIRE_H
#define DW_BOOT_PMI_WIRE_H

#include <stdbool.h>
#include <stddef.h>

enum {
    DW_PMI_NAME_MAX = 256,
    DW_PMI_KEY_MAX = 64,
    DW_PMI_VALUE_MAX = 1024,
    DW_PMI_LINE_MAX = 2048,
};

/* Bytes received and not yet taken. Starts zeroed. */
struct dw_pmi_input {
    size_t len;
    char bytes[DW_PMI_LINE_MAX];
};

/* Read what the socket has, without waiting: 0, -ECONNRESET, or -EPROTO for too long a line. */
int dw_pmi_fill(struct dw_pmi_input *input, int fd);

/* Move the first whole line, if there is one, to line, without its newline. */
bool dw_pmi_take_line(struct dw_pmi_input *input, char line[DW_PMI_LINE_MAX]);

/* Send a whole line, newline included, without waiting: 0 or -ECONNRESET. Each side sends one line
 * and awaits the other's, so a socket without room for it has a broken peer. */
int dw_pmi_send(int fd, const char *line);

/* Copy a field's value. False if it is absent, or does not fit. */
bool dw_pmi_field(const char *line, const char *name, char *value, size_t capacity);

bool dw_pmi_field_is(const char *line, const char *name, const char *expected);

#endif
