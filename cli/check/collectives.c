/* The collectives. Each rank works out its result from the number of ranks alone. */
#include <string.h>

#include "steps.h"
#include "util/clock.h"

static int root_of(const struct checker *checker)
{
    return (int)(data_word(checker, 0, PART_DATA, 0) % (uint64_t)checker->size);
}

/* Give the buffer, and what is expected of it, the same old bytes. Returns the place for len. */
static char *prepare_buffer(struct checker *checker, size_t len)
{
    fill(checker, checker->rank, PART_DATA, DOWEL_INT64, checker->buffer, MARGIN + len + MARGIN);
    memcpy(checker->expected, checker->buffer, MARGIN + len + MARGIN);
    return checker->buffer + MARGIN;
}

/* One rank comes late, with a word that the others must find afterwards. */
void try_barrier(struct checker *checker, const struct step *step)
{
    const int late = root_of(checker);
    const int64_t serial = checker->serial;
    struct dowel_request request;
    int64_t found = 0;

    if (checker->rank == late) {
        dw_sleep(2 * DW_MS);
        succeeded(checker, dowel_put_at(checker->gmem, late, 0, &serial, sizeof(serial), NULL));
        succeeded(checker, dowel_flush(checker->gmem));
    }
    if (!(step->flags & NONBLOCKING)) {
        succeeded(checker, dowel_barrier(checker->world));
    } else if (succeeded(checker, dowel_barrier_start(checker->world, &request))) {
        const int err = dowel_barrier_test(checker->world, request);

        succeeded(checker, err == -EAGAIN ? dowel_barrier_wait(checker->world, request) : err);
    }
    /* A sample, so that a large job does not connect every rank to each late one. */
    if ((checker->rank - late) % (1 + checker->size / 64) == 0) {
        succeeded(checker, dowel_get_at(checker->gmem, late, 0, &found, sizeof(found), NULL));
        verify_number(checker, "what the last rank wrote before the barrier", found, serial);
    }
}

void try_broadcast(struct checker *checker, const struct step *step)
{
    const size_t len = checker->len;
    const int root = root_of(checker);
    char *const data = prepare_buffer(checker, len);

    (void)step;
    fill(checker, root, BUFFER_DATA, DOWEL_INT64, checker->scratch, len);
    memcpy(checker->expected + MARGIN, checker->scratch, len);
    if (checker->rank == root)
        memcpy(data, checker->scratch, len);
    succeeded(checker, dowel_broadcast(checker->world, data, len, root));
    verify(checker, "the buffer with data", root, checker->buffer, MARGIN + len + MARGIN);
}

static void store(void *elements, size_t index, enum dowel_type type, uint64_t value)
{
    if (type == DOWEL_DOUBLE)
        ((double *)elements)[index] = (double)value;
    else
        ((uint64_t *)elements)[index] = value;
}

/* An element is base + rank * slope, small enough for exact sums. root is -1 for an allreduce. */
static void reduce(struct checker *checker, int root)
{
    static const enum dowel_op ops[] = {DOWEL_SUM, DOWEL_SUM, DOWEL_MIN, DOWEL_MAX};
    const uint64_t choice = data_word(checker, 0, PART_DATA, 1);
    const enum dowel_op op = ops[choice % DW_COUNT(ops)];
    const enum dowel_type type = choice & 4 ? DOWEL_DOUBLE : DOWEL_INT64;
    const uint64_t size = (uint64_t)checker->size;
    const size_t count = (checker->len + 7) / 8;
    const bool receives = root < 0 || root == checker->rank;
    char *const out = prepare_buffer(checker, 8 * count);
    char *const in = receives && choice & 8 ? out : checker->scratch;

    for (size_t i = 0; i < count; i++) {
        const uint64_t word = data_word(checker, 0, BUFFER_DATA, i);
        const uint64_t base = word >> 34, slope = 1 + (word & 0xff);

        store(in, i, type, base + (uint64_t)checker->rank * slope);
        if (receives)
            store(checker->expected + MARGIN, i, type,
                  op == DOWEL_SUM ? size * base + size * (size - 1) / 2 * slope
                                  : base + (op == DOWEL_MAX ? (size - 1) * slope : 0));
    }
    succeeded(checker, root < 0 ? dowel_allreduce(checker->world, in, out, count, type, op)
                                : dowel_reduce(checker->world, in, receives ? out : NULL, count,
                                               type, op, root));
    verify(checker, "the result", -1, checker->buffer, MARGIN + 8 * count + MARGIN);
}

void try_reduce(struct checker *checker, const struct step *step)
{
    (void)step;
    reduce(checker, root_of(checker));
}

void try_allreduce(struct checker *checker, const struct step *step)
{
    (void)step;
    reduce(checker, -1);
}

/* lens is NULL if all ranks give checker->len. */
static void gather(struct checker *checker, const size_t *lens)
{
    const size_t len = checker->len, most = (size_t)checker->size * len;
    char *const out = prepare_buffer(checker, most);
    char *place = checker->expected + MARGIN;

    for (int rank = 0; rank < checker->size; rank++) {
        fill(checker, rank, BUFFER_DATA, DOWEL_INT64, checker->scratch, len);
        place = mempcpy(place, checker->scratch, lens ? lens[rank] : len);
    }
    fill(checker, checker->rank, BUFFER_DATA, DOWEL_INT64, checker->scratch, len);
    succeeded(checker, lens ? dowel_allgatherv(checker->world, checker->scratch, out, lens)
                            : dowel_allgather(checker->world, checker->scratch, out, len));
    verify(checker, "the result", -1, checker->buffer, MARGIN + most + MARGIN);
}

void try_allgather(struct checker *checker, const struct step *step)
{
    (void)step;
    gather(checker, NULL);
}

/* The ranks take turns at the whole length, at nothing, and at a length in between. */
void try_allgatherv(struct checker *checker, const struct step *step)
{
    (void)step;
    for (int rank = 0; rank < checker->size; rank++) {
        const size_t lens[] = {checker->len, 0,
                               data_word(checker, rank, PART_DATA, 0) % (checker->len + 1)};

        checker->lens[rank] = lens[(checker->serial + (uint32_t)rank) % DW_COUNT(lens)];
    }
    gather(checker, checker->lens);
}

/* The block from one rank to another. Unlike fill(), it writes only its own bytes. */
static void fill_block(const struct checker *checker, int from, int to, char *block)
{
    const size_t len = checker->len;

    for (size_t at = 0; at < len; at += sizeof(uint64_t)) {
        const uint64_t word = data_word(checker, from, BUFFER_DATA, (size_t)to * len + at);

        if (len - at >= sizeof(word))
            memcpy(block + at, &word, sizeof(word));
        else
            memcpy(block + at, &word, len - at);
    }
}

void try_alltoall(struct checker *checker, const struct step *step)
{
    const size_t len = checker->len, total = (size_t)checker->size * len;
    char *const out = prepare_buffer(checker, total);

    (void)step;
    for (int rank = 0; rank < checker->size; rank++) {
        fill_block(checker, checker->rank, rank, checker->scratch + (size_t)rank * len);
        fill_block(checker, rank, checker->rank, checker->expected + MARGIN + (size_t)rank * len);
    }
    succeeded(checker, dowel_alltoall(checker->world, checker->scratch, out, len));
    verify(checker, "the result", -1, checker->buffer, MARGIN + total + MARGIN);
}

/* Ranks are dealt to the teams in turn, and each team is in reverse order. */
void try_split(struct checker *checker, const struct step *step)
{
    const int colors = 1 + (int)(checker->serial % 3), color = checker->rank % colors;
    const int64_t members = (checker->size - color + colors - 1) / colors;
    int64_t sum = checker->rank;
    struct dowel_team *team;

    (void)step;
    if (!succeeded(checker, dowel_team_split(checker->world, color, -checker->rank, &team)))
        return;
    verify_number(checker, "the rank in the new team", dowel_team_rank(team),
                  members - 1 - checker->rank / colors);
    succeeded(checker, dowel_allreduce(team, &sum, &sum, 1, DOWEL_INT64, DOWEL_SUM));
    verify_number(checker, "the sum of the new team's old ranks", sum,
                  members * color + members * (members - 1) / 2 * colors);
    succeeded(checker, dowel_team_destroy(team));
}

static size_t resized(const struct checker *checker, int rank)
{
    return 1 + data_word(checker, rank, PART_DATA, 0) % (256 * DW_KIB);
}

/* Each new part reads as zero, and is then left dirty for the next round. */
void try_resize(struct checker *checker, const struct step *step)
{
    const size_t theirs = resized(checker, checker->target);

    (void)step;
    if (!succeeded(checker, dowel_gmem_resize(checker->gmem, resized(checker, checker->rank))))
        return;
    verify_number(checker, "the size of the next rank's part",
                  (int64_t)dowel_gmem_size(checker->gmem, checker->target), (int64_t)theirs);
    memset(checker->buffer, 1, theirs);
    memset(checker->expected, 0, theirs);
    succeeded(checker,
              dowel_get_at(checker->gmem, checker->target, 0, checker->buffer, theirs, NULL));
    verify(checker, "a new part", checker->target, checker->buffer, theirs);
    memset(checker->buffer, 1, theirs);
    succeeded(checker,
              dowel_put_at(checker->gmem, checker->target, 0, checker->buffer, theirs, NULL));
    meet(checker);
}
