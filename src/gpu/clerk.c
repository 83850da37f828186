/* Answers importers of the same user who show the secret, one at a time. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/helper.h"
#include "base/segment.h"
#include "base/unix.h"
#include "base/wait.h"
#include "gpu/export.h"

/* How long one caller may keep the others waiting. */
#define PATIENCE (1000 * DW_MS)

static int find_span(struct dw_exporter *exporter, const struct dw_question *question,
                     struct dw_span *span)
{
    pthread_mutex_lock(&exporter->lock);

    const bool open = question->slot < exporter->nslots && question->serial &&
                      exporter->slots[question->slot]->serial == question->serial;

    if (open)
        *span = exporter->slots[question->slot]->span;
    pthread_mutex_unlock(&exporter->lock);
    return open ? 0 : dw_fail(-ESTALE, "the export has been withdrawn");
}

/* Only on demand: a descriptor that was kept would keep the memory from being freed. */
static int share_piece(const struct dw_span *span, uint64_t address, uint64_t *size, int *fd)
{
    struct dw_allocation piece;
    uint64_t handle;
    int err = dw_allocation_at(address, &piece);

    if (!err && (address - span->base >= span->size || piece.kind != DW_MAPPED_MEMORY ||
                 piece.base != address))
        err = dw_fail(-ESTALE, "the exported memory has been unmapped");
    if (err || (err = dw_context_enter(piece.context)))
        return err;
    *size = piece.size;
    err = DW_CUDA(cuMemRetainAllocationHandle, &handle, (void *)address);
    if (!err) {
        err = DW_CUDA(cuMemExportToShareableHandle, fd, handle,
                      DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        dw_cuda.cuMemRelease(handle);
    }
    return dw_context_leave(err);
}

static int consider(struct dw_exporter *exporter, const struct dw_question *question,
                    uint64_t *size, int *piece)
{
    struct dw_span span;

    if (question->topic == DW_ASK_BOARD)
        return 0;

    const int err = find_span(exporter, question, &span);

    if (err || question->topic == DW_ASK_PIECE)
        return err ? err : share_piece(&span, question->address, size, piece);
    return dw_span_is_fresh(&span) ? 0 : dw_fail(-ESTALE, "the exported memory has been freed");
}

static void answer_caller(struct dw_exporter *exporter, int link)
{
    const uint64_t deadline = dw_now() + PATIENCE;
    const int board[] = {exporter->board_fd, exporter->pulse_out};
    struct dw_question question;
    struct dw_answer answer = {0};
    int piece = -1;

    if (dw_unix_receive(link, &question, sizeof(question), NULL, 0, deadline) ||
        question.version != DW_TICKET_VERSION ||
        ((question.secret[0] ^ exporter->secret[0]) | (question.secret[1] ^ exporter->secret[1])))
        return;
    answer.err = consider(exporter, &question, &answer.size, &piece);
    if (answer.err)
        snprintf(answer.why, sizeof(answer.why), "%s", dowel_last_error());
    if (dw_unix_send(link, &answer, sizeof(answer), NULL, 0, deadline) == 0 && !answer.err) {
        if (question.topic == DW_ASK_BOARD)
            dw_unix_send(link, "d", 1, board, DW_COUNT(board), deadline);
        else if (piece >= 0)
            dw_unix_send(link, "d", 1, &piece, 1, deadline);
    }
    dw_close(&piece);
}

/* It ends as importers see the exporter end. */
static void *serve(void *ctx)
{
    struct dw_exporter *const exporter = ctx;
    struct pollfd polled[] = {{.fd = exporter->listener->fd, .events = POLLIN},
                              {.fd = exporter->pulse_out}};

    while (!polled[1].revents) {
        int link;
        int err = dw_poll(polled, DW_COUNT(polled), dw_now() + 3600000 * DW_MS);

        if (!err && polled[0].revents && !(err = dw_unix_accept(polled[0].fd, &link))) {
            answer_caller(exporter, link);
            close(link);
        }
        if (err && err != -EAGAIN)
            dw_sleep(10 * DW_MS);
    }
    return NULL;
}

static int open_board(struct dw_exporter *exporter)
{
    exporter->board_fd = memfd_create("dowel-exports", MFD_CLOEXEC);
    if (exporter->board_fd < 0 || !dw_fd_lift(&exporter->board_fd))
        return dw_fail_errno("cannot create the list of exports");

    const int err = dw_segment_reserve(exporter->board_fd, 0, DW_BOARD_BYTES);

    if (err)
        return err;

    void *const board =
        mmap(NULL, DW_BOARD_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, exporter->board_fd, 0);

    if (board == MAP_FAILED)
        return dw_fail_errno("cannot map the list of exports");
    exporter->board = board;
    return 0;
}

static int open_line(struct dw_exporter *exporter)
{
    uint64_t random[3];
    int ends[2];
    int listener;

    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return dw_fail_errno("cannot draw the exports' secret");
    exporter->socket = random[0];
    memcpy(exporter->secret, &random[1], sizeof(exporter->secret));
    if (pipe2(ends, O_CLOEXEC))
        return dw_fail_errno("cannot create a pipe");
    exporter->pulse_out = ends[0];

    int err = dw_vital_keep(ends[1], &exporter->pulse);

    if (!err && !dw_fd_lift(&exporter->pulse_out))
        err = dw_fail_errno("cannot keep a pipe");
    if (!err)
        err = dw_unix_listen(exporter->socket, &listener);
    return err ? err : dw_vital_keep(listener, &exporter->listener);
}

int dw_clerk_start(struct dw_exporter *exporter)
{
    int err = open_board(exporter);

    if (!err)
        err = open_line(exporter);
    if (!err)
        err = dw_helper_create("dowel-exports", serve, exporter, &exporter->clerk);
    exporter->serving = !err;
    if (err)
        dw_clerk_stop(exporter);
    return err;
}

void dw_clerk_stop(struct dw_exporter *exporter)
{
    dw_vital_close(exporter->pulse);
    if (exporter->serving)
        pthread_join(exporter->clerk, NULL);
    dw_vital_close(exporter->listener);
    dw_close(&exporter->pulse_out);
    dw_close(&exporter->board_fd);
    if (exporter->board)
        munmap(exporter->board, DW_BOARD_BYTES);
    exporter->board = NULL;
    exporter->pulse = exporter->listener = NULL;
}
