/* Linked into the dowel command, to spoil one call of one rank as a faulty provider would.
 * $SPOIL names the fault. */
#include <dowel/dowel.h>

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "util/clock.h"

/* The bytes of the one transfer that goes wrong: just past a limit. */
enum { LEN = 16 * 1024 + 1, COUNT = (LEN + 7) / 8 };

/* Time that seems to have passed, to the thread that runs the steps. */
static _Thread_local uint64_t clock_jump;

static bool spoils(const char *fault)
{
    const char *const chosen = getenv("SPOIL"), *const rank = getenv("PMI_RANK");

    return chosen && rank && strcmp(chosen, fault) == 0 && strcmp(rank, "1") == 0;
}

/* Takes err, so that it comes after the call. */
static int flip(int err, const char *fault, bool now, void *bytes, size_t index)
{
    if (now && spoils(fault))
        ((char *)bytes)[index] ^= 1;
    return err;
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's names
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(dowel_put_at);
WRAP(dowel_get_at);
WRAP(dowel_put_strided);
WRAP(dowel_get_scattered);
WRAP(dowel_accumulate_at);
WRAP(dowel_release);
WRAP(dowel_swap);
WRAP(dowel_accumulate);
WRAP(dowel_barrier);
WRAP(dowel_broadcast);
WRAP(dowel_reduce);
WRAP(dowel_allreduce);
WRAP(dowel_allgather);
WRAP(dowel_allgatherv);
WRAP(dowel_alltoall);
WRAP(dowel_atomic);
WRAP(dowel_signal);
WRAP(dowel_gmem_attach);
WRAP(process_vm_readv);
WRAP(dw_now);

uint64_t __wrap_dw_now(void)
{
    return __real_dw_now() + clock_jump;
}

int __wrap_dowel_put_at(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                        size_t len, struct dowel_request *request)
{
    while (len == LEN && spoils("hang"))
        pause();
    if (len == LEN && spoils("death"))
        raise(SIGKILL);
    if (len == LEN && spoils("error"))
        offset = UINT64_MAX;
    if (len == LEN && spoils("slowness"))
        clock_jump += 30 * DW_SECOND;
    if (len == LEN && spoils("lateness"))
        clock_jump += 55 * DW_SECOND;
    flip(0, "put", len == LEN, (void *)src, LEN - 1);
    return __real_dowel_put_at(gmem, rank, offset, src, len + (len == LEN && spoils("overrun")),
                               request);
}

int __wrap_dowel_get_at(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst, size_t len,
                        struct dowel_request *request)
{
    return flip(__real_dowel_get_at(gmem, rank, offset, dst, len, request), "get", len == LEN, dst,
                0);
}

int __wrap_dowel_put_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                             size_t len, const struct dowel_dim *dims, size_t ndims,
                             struct dowel_request *request)
{
    flip(0, "put-strided", true, (void *)src, len - 1);
    return __real_dowel_put_strided(gmem, rank, offset, src, len, dims, ndims, request);
}

int __wrap_dowel_get_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                               size_t nspans, struct dowel_request *request)
{
    return flip(__real_dowel_get_scattered(gmem, rank, spans, nspans, request), "get-scattered",
                nspans > 2, spans[nspans / 2].buf, 0);
}

int __wrap_dowel_accumulate_at(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                               size_t count, enum dowel_type type, const void *scale,
                               struct dowel_request *request)
{
    return __real_dowel_accumulate_at(gmem, rank, offset, src,
                                      count - (count > 1000 && spoils("accumulate")), type, scale,
                                      request);
}

int __wrap_dowel_release(struct dowel_view *view)
{
    flip(0, "view-writeonly", true, dowel_view_data(view), 0);
    return __real_dowel_release(view);
}

int __wrap_dowel_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t value, int64_t *before)
{
    return flip(__real_dowel_swap(gmem, offset, value, before), "atomics", true, before, 0);
}

int __wrap_dowel_accumulate(struct dowel_gmem *gmem, uint64_t offset, const void *src, size_t count,
                            enum dowel_type type)
{
    return __real_dowel_accumulate(gmem, offset, src, count - spoils("contention"), type);
}

/* On every rank, so that their calls still match. */
int __wrap_dowel_barrier(struct dowel_team *team)
{
    const char *const chosen = getenv("SPOIL");

    return chosen && strcmp(chosen, "barrier") == 0 ? 0 : __real_dowel_barrier(team);
}

int __wrap_dowel_broadcast(struct dowel_team *team, void *buf, size_t len, int root)
{
    return flip(__real_dowel_broadcast(team, buf, len, root), "broadcast", len == LEN, buf, 9);
}

int __wrap_dowel_reduce(struct dowel_team *team, const void *in, void *out, size_t count,
                        enum dowel_type type, enum dowel_op op, int root)
{
    return flip(__real_dowel_reduce(team, in, out, count, type, op, root), "reduce", out, out, 0);
}

int __wrap_dowel_allreduce(struct dowel_team *team, const void *in, void *out, size_t count,
                           enum dowel_type type, enum dowel_op op)
{
    const int err = __real_dowel_allreduce(team, in, out, count, type, op);

    flip(0, "agreement", true, out, 3);
    return flip(err, "allreduce", count == COUNT, out, LEN);
}

int __wrap_dowel_allgather(struct dowel_team *team, const void *in, void *out, size_t len)
{
    return flip(__real_dowel_allgather(team, in, out, len), "allgather", len == LEN, out, LEN);
}

int __wrap_dowel_allgatherv(struct dowel_team *team, const void *in, void *out, const size_t *lens)
{
    return flip(__real_dowel_allgatherv(team, in, out, lens), "allgatherv", lens[0] > 0, out, 0);
}

int __wrap_dowel_alltoall(struct dowel_team *team, const void *in, void *out, size_t len)
{
    return flip(__real_dowel_alltoall(team, in, out, len), "alltoall", len == LEN, out, LEN);
}

int __wrap_dowel_atomic(struct dowel_gmem *gmem, int rank, uint64_t offset,
                        const struct dowel_change *change, void *before,
                        struct dowel_request *request)
{
    struct dowel_change done = *change;

    if (done.op == DOWEL_ATOMIC_XOR && !before && spoils("atomic-ops"))
        done.op = DOWEL_ATOMIC_OR;
    return __real_dowel_atomic(gmem, rank, offset, &done, before, request);
}

int __wrap_dowel_signal(struct dowel_gmem *gmem, uint64_t offset, enum dowel_signal_op op,
                        int64_t value)
{
    flip(0, "put-signal", op == DOWEL_SIGNAL_SET, &value, 3);
    return __real_dowel_signal(gmem, offset, op, value);
}

int __wrap_dowel_gmem_attach(struct dowel_team *team, void *addr, size_t len,
                             const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem)
{
    return __real_dowel_gmem_attach(team, spoils("attach") ? NULL : addr, len, opts, gmem);
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long nlocal,
                                const struct iovec *remote, unsigned long nremote,
                                unsigned long flags)
{
    if (!spoils("kernel"))
        return __real_process_vm_readv(pid, local, nlocal, remote, nremote, flags);
    errno = EPERM;
    return -1;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)
