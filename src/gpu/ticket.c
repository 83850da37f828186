#include "gpu/ticket.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "os/machine.h"
#include "os/wait.h"
#include "util/hash.h"

enum { MAGIC = 0x544c5744 }; /* "DWLT" */

static uint64_t machine;
static uint64_t process;

/* Containers repeat process ids, but not at the same nanosecond. */
static void identify(void)
{
    const uint64_t traits[] = {(uint64_t)getpid(), dw_now(), (uintptr_t)&process};

    machine = dw_machine_id();
    process = dw_hash(traits, sizeof(traits));
}

static void identify_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, identify);
}

/* By words, for speed. Each step is one-to-one, so a change to any one of them always shows. */
uint64_t dw_ticket_checksum(const struct dw_ticket *ticket)
{
    uint64_t words[offsetof(struct dw_ticket, checksum) / sizeof(uint64_t)];
    uint64_t sum = 0;

    memcpy(words, ticket, sizeof(words));
    for (size_t i = 0; i < DW_COUNT(words); i++) {
        sum = (sum ^ words[i]) * 0x9e3779b97f4a7c15U;
        sum ^= sum >> 32;
    }
    return sum;
}

void dw_ticket_seal(struct dw_ticket *ticket)
{
    identify_once();
    ticket->magic = MAGIC;
    ticket->version = DW_TICKET_VERSION;
    ticket->machine = machine;
    ticket->process = process;
    ticket->checksum = dw_ticket_checksum(ticket);
}

static bool is_coherent(const struct dw_ticket *ticket)
{
    return ticket->slot < DW_EXPORT_SLOTS && ticket->serial && ticket->len &&
           ticket->base < DW_DEVICE_ADDRESS_END &&
           ticket->size <= DW_DEVICE_ADDRESS_END - ticket->base && ticket->offset < ticket->size &&
           ticket->len <= ticket->size - ticket->offset;
}

int dw_ticket_read(const void *bytes, size_t len, struct dw_ticket *ticket)
{
    *ticket = (struct dw_ticket){0};
    memcpy(ticket, bytes, dw_min(len, sizeof(*ticket)));
    if (len >= offsetof(struct dw_ticket, machine) && ticket->magic == MAGIC &&
        ticket->version != DW_TICKET_VERSION)
        return dw_fail(
            -EPROTO,
            "the ticket has format %u, and this release reads %d; use one release on both sides",
            ticket->version, DW_TICKET_VERSION);
    if (len < sizeof(*ticket))
        return dw_fail(-EBADMSG, "the ticket is truncated: it has %zu of %zu bytes", len,
                       sizeof(*ticket));
    if (ticket->magic != MAGIC || ticket->checksum != dw_ticket_checksum(ticket) ||
        !is_coherent(ticket))
        return dw_fail(-EBADMSG, "the bytes are not a ticket, or have been altered");
    identify_once();
    if (ticket->machine != machine)
        return dw_fail(-EXDEV, "the ticket is from another host, or from before this one booted");
    return 0;
}

bool dw_ticket_is_own(const struct dw_ticket *ticket)
{
    return ticket->process == process;
}
