#include "gpu/source.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/unix.h"
#include "base/wait.h"

#define PATIENCE (10000 * DW_MS)

static int mourn(void)
{
    return dw_fail(-ECONNRESET, "the ticket's exporter has ended, or is in another network "
                                "namespace");
}

int dw_exporter_ask(const struct dw_ticket *ticket, enum dw_topic topic, uint64_t address,
                    uint64_t *size, int *fds, size_t nfds)
{
    const uint64_t deadline = dw_now() + PATIENCE;
    const struct dw_question question = {
        DW_TICKET_VERSION, topic,        {ticket->secret[0], ticket->secret[1]},
        ticket->serial,    ticket->slot, address};
    struct dw_answer answer = {0};
    char token;
    int link = -1;
    int err = dw_unix_connect(ticket->socket, deadline, &link);

    if (!err)
        err = dw_unix_send(link, &question, sizeof(question), NULL, 0, deadline);
    if (!err)
        err = dw_unix_receive(link, &answer, sizeof(answer), NULL, 0, deadline);
    if (!err && !answer.err && nfds)
        err = dw_unix_receive(link, &token, 1, fds, nfds, deadline);
    dw_close(&link);
    if (err == -ETIMEDOUT)
        return dw_fail(err, "the ticket's exporter did not answer in 10 s; is it stopped?");
    if (err)
        return err == -ECONNRESET ? mourn() : err;
    if (answer.err)
        return dw_fail(dw_negate_errno((int)-answer.err), "in the exporter, %.*s",
                       (int)sizeof(answer.why), answer.why);
    if (size)
        *size = answer.size;
    return 0;
}

int dw_source_open(const struct dw_ticket *ticket, void *context, struct dw_source **opened)
{
    int fds[2];
    int err = dw_exporter_ask(ticket, DW_ASK_BOARD, 0, NULL, fds, DW_COUNT(fds));

    if (err)
        return err;

    struct dw_source *const source = calloc(1, sizeof(*source));
    void *const board = mmap(NULL, DW_BOARD_BYTES, PROT_READ, MAP_SHARED, fds[0], 0);

    if (board == MAP_FAILED || !dw_fd_lift(&fds[1]))
        err = dw_fail_errno("cannot keep the exporter's list");
    close(fds[0]);
    if (err || !source) {
        if (board != MAP_FAILED)
            munmap(board, DW_BOARD_BYTES);
        close(fds[1]);
        free(source);
        return err ? err : dw_fail_alloc("an exporter's record");
    }
    *source = (struct dw_source){
        .socket = ticket->socket, .context = context, .board = board, .pulse = fds[1]};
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
    munmap(source->board, DW_BOARD_BYTES);
    close(source->pulse);
    free(source->events);
    free(source);
}

bool dw_source_alive(const struct dw_source *source)
{
    struct pollfd pulse = {.fd = source->pulse};

    return poll(&pulse, 1, 0) <= 0;
}

int dw_source_check(const struct dw_source *source, uint32_t slot, uint64_t serial)
{
    if (source->board[slot].serial != serial)
        return dw_fail(-ESTALE, "the export has been withdrawn, or its memory freed");
    return dw_source_alive(source) ? 0 : mourn();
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
