#include "gmem/parcel.h"

#include "gmem/bytes.h"

/* Where a gather's run goes. */
struct destination {
    char *buf;
    uint64_t stride;
};

#define FULL_ROOM (sizeof(struct dw_parcel) + sizeof(struct dw_run) + DW_PARCEL_DATA)
#define RUN_ROOM (sizeof(struct dw_run) + sizeof(struct destination))

_Static_assert(FULL_ROOM <= DW_BODY_MAX, "a parcel must fit in a message");

void dw_packer_begin(struct dw_packer *packer, struct dw_batch *batch, enum dw_gmem_verb verb,
                     const struct dw_shape *shape)
{
    const uint64_t offset = shape->base + shape->offset;
    const uint64_t runs = shape->scattered ? shape->nspans : shape->bytes / dw_max(shape->len, 1);
    const size_t spared = shape->bytes > DW_PARCEL_DATA ? DW_PARCEL_DATA - DW_BODY_BULK : 0;
    const uint64_t data = verb == DW_GATHER ? 0 : dw_min(shape->bytes, FULL_ROOM);

    *packer = (struct dw_packer){
        .batch = batch,
        .verb = verb,
        .hull =
            shape->scattered ? DW_EVERYWHERE : (struct dw_range){offset, offset + shape->extent},
        .most = DW_PARCEL_DATA - spared,
        .room = dw_min(FULL_ROOM - spared,
                       dw_round_up(sizeof(struct dw_parcel) + data + DW_ELEMENT_MAX +
                                       dw_min(runs, FULL_ROOM) * RUN_ROOM,
                                   8)),
    };
}

static bool receive_gather(struct dw_errand *errand, int status, const char *body, size_t len)
{
    const struct destination *destination = (void *)errand->buf;
    const char *const runs = errand->op->body;
    int err = 0;

    if (status || len != errand->wanted)
        return false;
    for (size_t at = sizeof(struct dw_parcel); at < errand->len; at += sizeof(struct dw_run)) {
        struct dw_run run;

        memcpy(&run, runs + at, sizeof(run));
        destination--;
        for (uint64_t i = 0; !err && i < run.count; i++, body += run.len)
            err = dw_bytes_copy(errand->batch->gmem, destination->buf + i * destination->stride,
                                body, run.len);
    }
    if (err)
        dw_errand_fail(errand, err);
    return true;
}

static int send_parcel(struct dw_packer *packer, struct dw_open_parcel *parcel)
{
    struct dw_batch *const batch = packer->batch;
    struct dw_errand *const errand = parcel->errand;
    const bool gathers = packer->verb == DW_GATHER;

    dw_batch_enter(batch);
    if (!packer->ordered)
        dw_await_posted(batch->gmem, packer->hull, false);
    packer->ordered = true;

    const int err = dw_batch_throttle(batch);

    if (err)
        return err;
    parcel->errand = NULL;
    errand->len = dw_round_up(parcel->used, 8);
    memset(errand->op->body + parcel->used, 0, errand->len - parcel->used);
    errand->buf = errand->op->body + packer->room;
    errand->wanted = packer->most - parcel->unasked;
    errand->receipt = gathers ? receive_gather : dw_receive_bounce;
    dw_errand_request(batch->gmem, batch, errand, packer->verb, errand->len,
                      gathers ? errand->wanted : sizeof(struct dw_bounce));
    return 0;
}

static int open_parcel(const struct dw_packer *packer, struct dw_open_parcel *parcel,
                       const struct dw_part *part)
{
    *parcel = (struct dw_open_parcel){
        .used = sizeof(packer->head), .limit = packer->room, .unasked = packer->most};

    const int err = dw_errand_create(packer->batch->gmem, part, packer->room, &parcel->errand);

    if (!err)
        memcpy(parcel->errand->op->body, &packer->head, sizeof(packer->head));
    return err;
}

/* Whether the next piece of a series would be at `next`. A series of one takes any step upward. */
static bool continues(uint64_t first, uint64_t *stride, uint32_t count, uint64_t next)
{
    if (count == 1 && next >= first)
        *stride = next - first;
    return next >= first && next - first == count * *stride;
}

static bool extend_run(const struct dw_open_parcel *parcel, bool gathers, uint64_t offset,
                       const char *buf, uint64_t len)
{
    struct dw_run *const run = parcel->last;
    struct destination *const destination = (void *)(parcel->errand->op->body + parcel->limit);

    if (!run || run->len != len ||
        len > (gathers ? parcel->unasked : parcel->limit - parcel->used) ||
        !continues(run->offset, &run->stride, run->count, offset))
        return false;
    if (gathers &&
        !continues((uintptr_t)destination->buf, &destination->stride, run->count, (uintptr_t)buf))
        return false;
    run->count++;
    return true;
}

/* Returns how many bytes the new run has, which is 0 if the parcel is full. */
static uint64_t start_run(struct dw_open_parcel *parcel, bool gathers, uint64_t offset,
                          const char *buf, uint64_t len)
{
    char *const body = parcel->errand->op->body;
    const size_t at = dw_round_up(parcel->used, 8);
    const size_t needed = gathers ? RUN_ROOM : sizeof(struct dw_run);

    if (at + needed > parcel->limit)
        return 0;

    const uint64_t room = gathers ? parcel->unasked : parcel->limit - at - needed;
    const uint64_t n = len <= room ? len : dw_round_down(room, DW_ELEMENT_MAX);

    if (!n)
        return 0;
    memset(body + parcel->used, 0, at - parcel->used);
    parcel->last = (void *)(body + at);
    *parcel->last = (struct dw_run){offset, 0, (uint32_t)n, 1};
    parcel->used = at + sizeof(struct dw_run);
    if (gathers) {
        const struct destination destination = {dw_writable(buf), 0};

        parcel->limit -= sizeof(destination);
        memcpy(body + parcel->limit, &destination, sizeof(destination));
    }
    return n;
}

int dw_packer_add(struct dw_packer *packer, const struct dw_part *part, uint64_t offset,
                  const char *buf, uint64_t len)
{
    const struct dowel_gmem *const gmem = packer->batch->gmem;
    struct dw_open_parcel *const parcel = &packer->open[dw_part_rank(gmem, part) % DW_OPEN_PARCELS];
    const bool gathers = packer->verb == DW_GATHER;
    int err = parcel->errand && parcel->errand->part != part ? send_parcel(packer, parcel) : 0;

    for (uint64_t n; !err && len; offset += n, buf += n, len -= n) {
        if (!parcel->errand && (err = open_parcel(packer, parcel, part)))
            break;
        n = extend_run(parcel, gathers, offset, buf, len)
                ? len
                : start_run(parcel, gathers, offset, buf, len);
        if (!n) {
            err = send_parcel(packer, parcel);
        } else if (gathers) {
            parcel->unasked -= n;
        } else {
            err = dw_bytes_copy(gmem, parcel->errand->op->body + parcel->used, buf, n);
            parcel->used += n;
        }
    }
    return err;
}

int dw_packer_flush(struct dw_packer *packer, int err)
{
    for (struct dw_open_parcel *parcel = packer->open; parcel < packer->open + DW_OPEN_PARCELS;
         parcel++) {
        if (parcel->errand && !err)
            err = send_parcel(packer, parcel);
        if (parcel->errand)
            dw_op_drop(parcel->errand->remote->net, parcel->errand->op);
        parcel->errand = NULL;
    }
    return err;
}

static bool run_fits(const struct dw_part *part, const struct dw_run *run, uint64_t size,
                     uint64_t align)
{
    const uint64_t at = run->offset - part->start;
    uint64_t span;

    return run->len && run->count && at < part->size && run->len <= part->size - at &&
           !__builtin_mul_overflow(run->stride, run->count - 1, &span) &&
           span <= part->size - at - run->len && run->len % size == 0 && at % align == 0 &&
           (run->count == 1 || run->stride % align == 0);
}

int dw_parcel_check(const struct dowel_gmem *gmem, const struct dw_call *call,
                    struct dw_delivery *delivery)
{
    const struct dw_part *const part = &gmem->parts[gmem->team->rank];
    const bool adds = call->verb == DW_ACCUMULATE;
    struct dw_parcel head;

    if (call->len < sizeof(head))
        return dw_malformed(call);
    memcpy(&head, call->body, sizeof(head));
    if (adds && !dw_type_known(head.type))
        return dw_malformed(call);

    const uint64_t size = adds ? dw_type_size(head.type) : 1;

    *delivery = (struct dw_delivery){head, call->body + sizeof(head), call->body + call->len,
                                     call->verb != DW_GATHER, 0};
    for (size_t at = sizeof(head); at < call->len;) {
        struct dw_run run;

        if (call->len - at < sizeof(run))
            return dw_malformed(call);
        memcpy(&run, call->body + at, sizeof(run));

        const uint64_t bytes = (uint64_t)run.len * run.count;

        if (!run_fits(part, &run, size, adds ? dw_type_align(head.type) : 1) ||
            bytes > DW_PARCEL_DATA - delivery->bytes)
            return dw_malformed(call);
        delivery->bytes += bytes;
        at += sizeof(run) + (delivery->with_data ? dw_round_up(bytes, 8) : 0);
        if (at > call->len)
            return dw_malformed(call);
    }
    return head.skip % size || head.skip > (adds ? delivery->bytes : 0) ? dw_malformed(call) : 0;
}

int dw_parcel_walk(const struct dw_delivery *delivery, dw_run_fn *visit, void *ctx)
{
    uint64_t skip = delivery->head.skip;
    int err = 0;

    for (const char *at = delivery->runs; !err && at < delivery->end;) {
        struct dw_run run;

        memcpy(&run, at, sizeof(run));
        at += sizeof(run);

        char *const data = dw_writable(at);

        for (uint64_t i = 0; !err && i < run.count; i++) {
            const uint64_t passed = dw_min(skip, run.len);

            skip -= passed;
            if (passed < run.len)
                err = visit(ctx, run.offset + i * run.stride + passed,
                            delivery->with_data ? data + i * run.len + passed : NULL,
                            run.len - passed);
        }
        at += delivery->with_data ? dw_round_up((uint64_t)run.len * run.count, 8) : 0;
    }
    return err;
}
