#include "boot/pmi_wire.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

int dw_pmi_fill(struct dw_pmi_input *input, int fd)
{
    const size_t left = sizeof(input->bytes) - input->len;

    if (!left)
        return -EPROTO;

    const ssize_t got = recv(fd, input->bytes + input->len, left, MSG_DONTWAIT);

    if (got > 0) {
        input->len += (size_t)got;
        return 0;
    }
    return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -ECONNRESET;
}

bool dw_pmi_take_line(struct dw_pmi_input *input, char line[DW_PMI_LINE_MAX])
{
    const char *const newline = memchr(input->bytes, '\n', input->len);

    if (!newline)
        return false;

    const size_t len = (size_t)(newline - input->bytes);

    memcpy(line, input->bytes, len);
    line[len] = '\0';
    input->len -= len + 1;
    memmove(input->bytes, newline + 1, input->len);
    return true;
}

int dw_pmi_send(int fd, const char *line)
{
    const size_t len = strlen(line);

    return send(fd, line, len, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)len ? 0 : -ECONNRESET;
}

bool dw_pmi_field(const char *line, const char *name, char *value, size_t capacity)
{
    const size_t name_len = strlen(name);

    while (*line) {
        const size_t word_len = strcspn(line, " ");

        if (word_len > name_len && line[name_len] == '=' && memcmp(line, name, name_len) == 0) {
            const size_t len = word_len - name_len - 1;

            if (len >= capacity)
                return false;
            memcpy(value, line + name_len + 1, len);
            value[len] = '\0';
            return true;
        }
        line += word_len;
        line += strspn(line, " ");
    }
    return false;
}

bool dw_pmi_field_is(const char *line, const char *name, const char *expected)
{
    char value[DW_PMI_KEY_MAX];

    return dw_pmi_field(line, name, value, sizeof(value)) && strcmp(value, expected) == 0;
}
