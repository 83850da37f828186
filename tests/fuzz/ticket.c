/* Any text as a ticket, with its checksum put right or not, and any change to a good one. */
#include "share/ticket.h"

#include <inttypes.h>

#include "support/expect.h"
#include "util/hash.h"

static void read_any(const char *text)
{
    struct dw_share_ticket ticket;
    struct dw_share_ticket again;
    char written[DOWEL_TICKET_MAX];
    const int err = dw_share_ticket_read(text, &ticket);

    EXPECT(!err || err == -EINVAL || err == -EPROTO);
    if (err)
        return;
    EXPECT_EQ(dw_share_ticket_write(&ticket, written), strlen(written));
    OK(dw_share_ticket_read(written, &again));
    OK(memcmp(&ticket, &again, sizeof(ticket)));
}

/* The bytes are both the contents of a good ticket, and the change to its text. */
static void change_good(const uint8_t *data, size_t len)
{
    struct dw_share_ticket ticket = {0};
    char good[DOWEL_TICKET_MAX];
    char changed[DOWEL_TICKET_MAX];

    memcpy(&ticket, data, dw_min(len, sizeof(ticket)));
    ticket.contact.nips %= DW_CONTACT_IPS + 1;

    const size_t good_len = dw_share_ticket_write(&ticket, good);

    read_any(good);
    for (size_t i = 0; i <= good_len; i++)
        changed[i] = (char)(good[i] ^ (i < len && i < good_len ? data[i] : 0));
    EXPECT_EQ(dw_share_ticket_read(changed, &ticket) == 0, strcmp(changed, good) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    enum { ROOM = 32 };
    char *const text = calloc(1, len + ROOM);

    EXPECT(text != NULL);
    memcpy(text, data, len);
    read_any(text);

    const size_t covered =
        (size_t)snprintf(text, len + ROOM, "dowel1.%.*s.", (int)len, (const char *)data);

    snprintf(text + covered, len + ROOM - covered, "%016" PRIx64, dw_hash(text, covered));
    read_any(text);
    free(text);
    change_good(data, len);
    return 0;
}
