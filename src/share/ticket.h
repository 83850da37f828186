/* A ticket is "dowel", a version, a dot, its contents in base64url, a dot, and a checksum of all
 * that in 16 hex digits. Every version keeps this frame, so that an altered ticket is never taken
 * for a newer one. */
#ifndef DW_SHARE_TICKET_H
#define DW_SHARE_TICKET_H

#include <dowel/share.h>

#include "net/listen.h"

struct dw_share_ticket {
    uint64_t id;
    uint64_t secret[2];
    struct dw_contact contact; /* Its unused addresses are left out. */
};

/* Gives the length. */
size_t dw_share_ticket_write(const struct dw_share_ticket *ticket, char text[DOWEL_TICKET_MAX]);

/* -EINVAL or -EPROTO. No message quotes the text, which is a secret. */
int dw_share_ticket_read(const char *text, struct dw_share_ticket *ticket);

#endif
