#include "net/peers/handshake.h"

#include <errno.h>

#include "util/error.h"

static bool is_number(int32_t number)
{
    return number > 0 && number < DW_PEERS_MAX;
}

bool dw_hello_valid(const struct dw_hello *hello, const struct dw_contact *own)
{
    return dw_secrets_equal(hello->identity, own->identity) && hello->version == DW_WIRE_VERSION &&
           is_number(hello->caller.number);
}

int dw_contact_check(const struct dw_contact *contact)
{
    if (contact->version != DW_WIRE_VERSION)
        return dw_fail(-EPROTO,
                       "the owner's messages have version %u, and this library's %d; use one "
                       "release of Dowel for both",
                       contact->version, DW_WIRE_VERSION);
    if (contact->nips > DW_CONTACT_IPS || !contact->port != !contact->nips)
        return dw_fail(-EINVAL, "the owner's address makes no sense");
    return 0;
}

int dw_welcome_check(const struct dw_welcome *welcome, const struct dw_contact *called)
{
    switch (welcome->status) {
    case 0:
        if (dw_secrets_equal(welcome->owner.identity, called->identity) &&
            is_number(welcome->owner.number))
            return 0;
        break;
    case -ESTALE:
        return dw_fail(-ESTALE, "the owner has destroyed what the ticket is for");
    case -EACCES:
    case -EINVAL:
        return dw_fail((int)welcome->status, "the owner refuses the ticket");
    case -EMFILE:
        return dw_fail(-EMFILE, "the owner is out of descriptors; raise its `ulimit -n`");
    case -EUSERS:
        return dw_fail(-EMFILE, "the owner has %d peers, and can have no more", DW_PEERS_MAX - 1);
    case -ENOMEM:
        return dw_fail(-ENOMEM, "the owner is out of memory");
    case -EHOSTUNREACH:
        return dw_fail(-EHOSTUNREACH, "the owner's provider refuses this process's address; set "
                                      "DOWEL_INTERFACE to a network that both are on");
    default:
        break;
    }
    return dw_fail(-ECONNRESET, "the owner has ended, and something else answers at its address");
}

void dw_name_copy(char *to, const char *from, size_t len)
{
    const size_t used = strnlen(from, len - 1);

    for (size_t i = 0; i < used; i++)
        to[i] = (char)(from[i] >= ' ' && from[i] <= '~' ? from[i] : '?');
    memset(to + used, 0, len - used);
}
