#include "gpu/source.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "os/cancel.h"
#include "os/fd.h"
#include "os/unix.h"
#include "os/wait.h"

#define TIMEOUT (10000 * DW_MS)
#define PROBE_PERIOD (500 * DW_MS)

/* An exporter hangs up on a caller that was held up before its request, and has then done nothing.
 */
enum { MOST_TRIES = 4 };

static int fail_exporter_gone(void)
{
    return dw_fail(-ECONNRESET, "the ticket's exporter has ended, or is in another network "
                                "namespace");
}

/* A child that the exporter forked may keep the connection open after its end, but not the
 * listener. */
static int receive(int link, const struct dw_ticket *ticket, void *data, size_t len,
                   uint64_t deadline)
{
    struct pollfd readable = {.fd = link, .events = POLLIN};

    while (deadline == UINT64_MAX && dw_poll(&readable, 1, dw_now() + PROBE_PERIOD) == -ETIMEDOUT) {
        int probe;
        const int err = dw_unix_connect(ticket->socket, 0, &probe);

        if (err == -ECONNRESET)
            return err;
        if (!err)
            close(probe);
    }
    return dw_unix_receive(link, data, len, NULL, 0, deadline);
}

static int converse(int link, const struct dw_ticket *ticket, const struct dw_question *question,
                    uint64_t deadline, struct dw_export_reply *reply)
{
    const struct dw_export_request request = {
        DW_TICKET_VERSION, question->topic, {ticket->secret[0], ticket->secret[1]},
        ticket->serial,    ticket->slot,    question->address,
        question->len};
    char token;
    int err = dw_unix_send(link, &request, sizeof(request), NULL, 0, deadline);

    if (!err && question->src)
        err = dw_unix_send(link, question->src, question->len, NULL, 0, deadline);
    if (err || (err = receive(link, ticket, reply, sizeof(*reply), deadline)) || reply->err)
        return err;
    if (question->dst)
        return receive(link, ticket, question->dst, question->len, deadline);
    return question->nfds
               ? dw_unix_receive(link, &token, 1, question->fds, question->nfds, deadline)
               : 0;
}

int dw_exporter_ask(const struct dw_ticket *ticket, const struct dw_question *question)
{
    DW_NO_CANCEL();
    /* A copy waits for as long as the exporter lives: a write that was given up could land later.
     */
    const uint64_t deadline = question->len ? UINT64_MAX : dw_now() + TIMEOUT;
    struct dw_export_reply reply = {0};
    int err = -ECONNRESET;

    for (int tries = 0, link; err == -ECONNRESET && tries < MOST_TRIES; tries++) {
        if ((err = dw_unix_connect(ticket->socket, deadline, &link)))
            break;
        err = converse(link, ticket, question, deadline, &reply);
        close(link);
    }
    if (err == -ETIMEDOUT)
        return dw_fail(err, "the ticket's exporter did not answer in 10 s; is it stopped?");
    if (err)
        return err == -ECONNRESET ? fail_exporter_gone() : err;
    if (reply.err == -EAGAIN)
        return -EAGAIN;
    if (reply.err)
        return dw_fail(dw_negate_errno((int)-reply.err), "in the exporter, %.*s",
                       (int)sizeof(reply.why), reply.why);
    if (question->size)
        *question->size = reply.size;
    return 0;
}

int dw_source_open(const struct dw_ticket *ticket, void *context, struct dw_source **opened)
{
    int fds[2];
    int err = dw_exporter_ask(
        ticket, &(struct dw_question){.topic = DW_ASK_TABLE, .fds = fds, .nfds = DW_COUNT(fds)});

    if (err)
        return err;

    struct dw_source *const source = calloc(1, sizeof(*source));
    void *const table = mmap(NULL, DW_EXPORT_TABLE_BYTES, PROT_READ, MAP_SHARED, fds[0], 0);

    if (table == MAP_FAILED || !dw_fd_lift(&fds[1]))
        err = dw_fail_errno("cannot keep the exporter's list");
    close(fds[0]);
    if (err || !source) {
        if (table != MAP_FAILED)
            munmap(table, DW_EXPORT_TABLE_BYTES);
        close(fds[1]);
        free(source);
        return err ? err : dw_fail_alloc("an exporter's record");
    }
    *source = (struct dw_source){
        .socket = ticket->socket, .context = context, .table = table, .keepalive = fds[1]};
    *opened = source;
    return 0;
}

void dw_source_close(struct dw_source *source)
{
    if (source->nevents && dw_context_enter(source->context) == 0) {
        for (uint32_t slot = 0; slot < source->nevents; slot++)
            if (source->events[slot])
                dw_cuda.cuEventDestroy(source->events[slot]);
        dw_context_leave(0);
    }
    munmap(source->table, DW_EXPORT_TABLE_BYTES);
    close(source->keepalive);
    free(source->events);
    free(source);
}

bool dw_source_alive(const struct dw_source *source)
{
    DW_NO_CANCEL();
    struct pollfd keepalive = {.fd = source->keepalive};

    return poll(&keepalive, 1, 0) <= 0;
}

int dw_source_check(const struct dw_source *source, uint32_t slot, uint64_t serial)
{
    if (source->table[slot].serial != serial)
        return dw_fail(-ESTALE, "the export has been withdrawn, or its memory freed");
    return dw_source_alive(source) ? 0 : fail_exporter_gone();
}

int dw_source_event(struct dw_source *source, const struct dw_ticket *ticket, void **event)
{
    /* The driver does not open a process's own. */
    if (dw_ticket_is_own(ticket)) {
        *event = (void *)ticket->own_event;
        return 0;
    }
    if (ticket->slot >= source->nevents) {
        const uint32_t count = 2 * ticket->slot + 8;
        void **const events = reallocarray(source->events, count, sizeof(*events));

        if (!events)
            return dw_fail_alloc("an exporter's events");
        memset(events + source->nevents, 0, (count - source->nevents) * sizeof(*events));
        source->events = events;
        source->nevents = count;
    }
    *event = source->events[ticket->slot];

    const int err = *event ? 0 : DW_CUDA(cuIpcOpenEventHandle, event, ticket->event);

    if (!err)
        source->events[ticket->slot] = *event;
    return err;
}
