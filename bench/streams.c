/* Streams of small transfers to scattered addresses, each ending with one flush, against MPI's. The
 * two ranks are on different hosts. One with no stream of its own waits in a barrier of the library
 * that is being timed.
 *
 * Usage: mpiexec -n 2 streams NAME_OF_THE_MPI
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scatter.h"
#include "with_mpi.h"

enum { PART = 16 << 20 };

static const struct stream {
    const char *name;
    size_t count;
    size_t len;
    enum { PUT, GET, ADD } op;
    bool both_ranks;
} streams[] = {
    {"512 puts of 8 B", 512, 8, PUT, false},
    {"512 accumulates of 8 B", 512, 8, ADD, false},
    {"512 non-blocking gets of 8 B", 512, 8, GET, false},
    {"both ranks add to 20,000 random words of the other", 20000, 8, ADD, true},
    {"512 puts of 4 KiB", 512, 4096, PUT, false},
    {"512 accumulates of 4 KiB", 512, 4096, ADD, false},
    {"512 non-blocking gets of 4 KiB", 512, 4096, GET, false},
};

static struct dowel_team *world;
static struct dowel_gmem *gmem;
static MPI_Win win;
static void *win_part;
static int rank;
static char *buffer;
static struct scatter places;

static bool is_origin(const struct stream *stream)
{
    return rank == 0 || stream->both_ranks;
}

static bool is_owner(const struct stream *stream)
{
    return rank == 1 || stream->both_ranks;
}

static void dowel_stream(const struct stream *stream)
{
    const uint64_t base = dowel_gmem_offset(gmem, !rank);
    const size_t len = stream->len;
    struct dowel_request request;

    for (size_t i = 0; i < stream->count; i++) {
        const uint64_t offset = base + places.offsets[i];

        if (stream->op == PUT)
            must(dowel_put(gmem, offset, buffer + i * len, len));
        else if (stream->op == ADD)
            must(dowel_accumulate(gmem, offset, buffer + i * len, len / 8, DOWEL_DOUBLE));
        else
            must(dowel_get_at(gmem, DOWEL_GLOBAL, offset, buffer + i * len, len, &request));
    }
    must(dowel_flush(gmem));
}

static void mpi_stream(const struct stream *stream)
{
    const int words = (int)stream->len / 8;

    for (size_t i = 0; i < stream->count; i++) {
        const MPI_Aint at = (MPI_Aint)places.offsets[i];
        char *const buf = buffer + i * stream->len;

        if (stream->op == PUT)
            MPI_Put(buf, words, MPI_DOUBLE, !rank, at, words, MPI_DOUBLE, win);
        else if (stream->op == ADD)
            MPI_Accumulate(buf, words, MPI_DOUBLE, !rank, at, words, MPI_DOUBLE, MPI_SUM, win);
        else
            MPI_Get(buf, words, MPI_DOUBLE, !rank, at, words, MPI_DOUBLE, win);
    }
    MPI_Win_flush(!rank, win);
}

static void run_dowel(void *stream, uint64_t n, unsigned round)
{
    (void)round;
    for (uint64_t i = 0; i < n && is_origin(stream); i++)
        dowel_stream(stream);
    must(dowel_barrier(world));
}

static void run_mpi(void *stream, uint64_t n, unsigned round)
{
    (void)round;
    for (uint64_t i = 0; i < n && is_origin(stream); i++)
        mpi_stream(stream);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Orders direct use of either part against the other rank's transfers. */
static void synchronize(void)
{
    MPI_Win_sync(win);
    MPI_Barrier(MPI_COMM_WORLD);
    must(dowel_barrier(world));
    MPI_Win_sync(win);
}

/* Runs the stream twice, which tells an accumulate from a put. */
static void check(const struct contender *contender, void *part)
{
    const struct stream *const stream = contender->ctx;
    const bool reads = stream->op == GET;

    memset(buffer, 0, PART);
    if (!reads)
        scatter_fill_buffer(&places, buffer);
    scatter_fill_part(&places, part, reads);
    synchronize();
    contender->run(contender->ctx, 2, 0);
    synchronize();
    check_result(reads ? !is_origin(stream) || scatter_buffer_holds(&places, buffer)
                       : !is_owner(stream) ||
                             scatter_part_holds(&places, part, stream->op == ADD ? 2 : 1),
                 stream->name, contender->name);
    synchronize();
}

static void measure(struct stream stream, const char *mpi)
{
    const struct contender contenders[] = {{"Dowel", run_dowel, &stream}, {mpi, run_mpi, &stream}};

    places = scatter_create(stream.count, stream.len, 1, PART);
    check(&contenders[0], dowel_gmem_local(gmem));
    check(&contenders[1], win_part);
    compare(&(struct row){stream.name, mpi_largest, rank, 0}, contenders, 2);
    scatter_destroy(&places);
}

int main(int argc, char **argv)
{
    world = start_both_bound();
    rank = dowel_team_rank(world);
    if (argc != 2 || dowel_team_size(world) != 2) {
        fprintf(stderr, "Usage: mpiexec -n 2 streams NAME_OF_THE_MPI\n");
        exit(2);
    }
    buffer = allocate_zeroed(PART);
    must(dowel_gmem_create(world, PART, NULL, &gmem));
    MPI_Win_allocate(PART, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win_part, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);

    for (size_t i = 0; i < sizeof(streams) / sizeof(streams[0]); i++)
        if (selected(streams[i].name))
            measure(streams[i], argv[1]);

    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    free(buffer);
    must(dowel_finalize(world));
    return MPI_Finalize();
}
