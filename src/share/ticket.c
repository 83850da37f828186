#include "share/ticket.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/error.h"
#include "util/hash.h"

#define NAME "dowel"
#define PREFIX NAME "1."
#define SPACE " \t\n\v\f\r"

enum { CHECKSUM_DIGITS = 16 };

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

_Static_assert(sizeof(PREFIX) + sizeof(struct dw_share_ticket) * 4 / 3 + 2 + CHECKSUM_DIGITS <=
                   DOWEL_TICKET_MAX,
               "a ticket must fit");

static size_t bytes_with(size_t nips)
{
    return offsetof(struct dw_share_ticket, contact.ips) + nips * sizeof(struct dw_ip);
}

static void write_checksum(const char *text, size_t len, char checksum[CHECKSUM_DIGITS + 1])
{
    snprintf(checksum, CHECKSUM_DIGITS + 1, "%016" PRIx64, dw_hash(text, len));
}

size_t dw_share_ticket_write(const struct dw_share_ticket *ticket, char text[DOWEL_TICKET_MAX])
{
    const unsigned char *const bytes = (const void *)ticket;
    const size_t count = bytes_with(ticket->contact.nips);
    size_t len = (size_t)(stpcpy(text, PREFIX) - text);

    for (size_t bit = 0; bit < 8 * count; bit += 6) {
        const size_t at = bit / 8;
        const unsigned pair = (unsigned)bytes[at] << 8 | (at + 1 < count ? bytes[at + 1] : 0U);

        text[len++] = digits[pair >> (10 - bit % 8) & 63];
    }
    text[len++] = '.';
    write_checksum(text, len, text + len);
    return len + CHECKSUM_DIGITS;
}

static bool decode(const char *text, size_t len, struct dw_share_ticket *ticket)
{
    unsigned char *const bytes = memset(ticket, 0, sizeof(*ticket));
    const size_t count = len * 6 / 8;
    unsigned bits = 0;

    if (count > sizeof(*ticket) || strspn(text, digits) != len)
        return false;
    for (size_t i = 0, done = 0; i < len; i++) {
        bits = (bits & 0xff) << 6 | (unsigned)(strchr(digits, text[i]) - digits);
        if ((i + 1) * 6 / 8 > done)
            bytes[done++] = (unsigned char)(bits >> (i + 1) * 6 % 8);
    }
    return ticket->contact.nips <= DW_CONTACT_IPS && count == bytes_with(ticket->contact.nips);
}

static int altered(void)
{
    return dw_fail(-EINVAL, "the ticket has been altered; pass it on exactly as "
                            "dowel_share_ticket() wrote it");
}

int dw_share_ticket_read(const char *text, struct dw_share_ticket *ticket)
{
    char checksum[CHECKSUM_DIGITS + 1];

    text += strspn(text, SPACE);

    size_t len = strlen(text);

    while (len && strchr(SPACE, text[len - 1]))
        len--;
    if (strncmp(text, NAME, dw_min(len, strlen(NAME))) != 0)
        return dw_fail(-EINVAL,
                       "the text is foreign: a ticket of Dowel's begins with \"" NAME "\"");

    const char *const first_dot = memchr(text, '.', len);
    const char *const last_dot = memrchr(text, '.', len);
    const size_t covered = last_dot ? (size_t)(last_dot + 1 - text) : 0;

    if (first_dot == last_dot || len - covered < CHECKSUM_DIGITS)
        return dw_fail(-EINVAL,
                       "the ticket is truncated, after %zu characters; keep DOWEL_TICKET_MAX bytes "
                       "for one",
                       len);
    write_checksum(text, covered, checksum);
    if (len - covered != CHECKSUM_DIGITS || memcmp(text + covered, checksum, CHECKSUM_DIGITS) != 0)
        return altered();
    if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
        return dw_fail(-EPROTO, "the ticket is from a newer release of Dowel; upgrade this one");
    return decode(first_dot + 1, (size_t)(last_dot - first_dot - 1), ticket) ? 0 : altered();
}
