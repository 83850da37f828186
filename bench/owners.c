/* One scattered get of random words, from 16 owners and from 32. Rank 0 is alone on its host.
 *
 * Usage: mpiexec -n 33 owners
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>

#include "measure.h"

enum { WORDS = 50000, PART = 1 << 20, MOST_OWNERS = 32, TRIES = 7 };

static const char *const names[] = {"a scattered get of 50,000 words from 16 owners",
                                    "a scattered get of 50,000 words from 32 owners"};

/* Every word holds its own offset. */
static double time_get(struct dowel_gmem *gmem, const char *name, uint64_t owners)
{
    static struct dowel_span spans[WORDS];
    static uint64_t words[WORDS];
    static unsigned short seed[3] = {1, 2, 3};

    for (size_t i = 0; i < WORDS; i++) {
        const uint64_t word = (uint64_t)nrand48(seed) % (owners * PART / 8);

        spans[i] = (struct dowel_span){PART + 8 * word, &words[i], 8};
    }

    const double start = now_ns();

    must(dowel_get_scattered(gmem, DOWEL_GLOBAL, spans, WORDS, NULL));

    const double elapsed = now_ns() - start;

    for (size_t i = 0; i < WORDS; i++)
        check_result(words[i] == spans[i].offset, name, "Dowel");
    return elapsed;
}

static void measure(struct dowel_gmem *gmem)
{
    double times[2][TRIES] = {{0}};

    for (size_t try = 0; try < TRIES; try++)
        for (size_t i = 0; i < 2; i++)
            if (selected(names[i]))
                times[i][try] = time_get(gmem, names[i], (i + 1) * MOST_OWNERS / 2);
    for (size_t i = 0; i < 2; i++)
        figure(names[i], median(times[i], TRIES) / 1e6, "ms");
}

int main(void)
{
    struct dowel_team *world;
    struct dowel_gmem *gmem;

    if (!selected(names[0]) && !selected(names[1]))
        return 0;
    must(dowel_init(NULL, &world));
    if (dowel_team_size(world) != MOST_OWNERS + 1) {
        fprintf(stderr, "Usage: mpiexec -n 33 owners\n");
        exit(2);
    }
    must(dowel_gmem_create(world, PART, NULL, &gmem));

    const int rank = dowel_team_rank(world);
    uint64_t *const part = dowel_gmem_local(gmem);

    for (uint64_t i = 0; i < PART / 8; i++)
        part[i] = dowel_gmem_offset(gmem, rank) + 8 * i;
    must(dowel_barrier(world));
    if (rank == 0)
        measure(gmem);
    must(dowel_barrier(world));
    must(dowel_finalize(world));
    return 0;
}
