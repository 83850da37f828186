/* What a job costs besides its operations.
 *
 * Usage: job PATH_OF_DOWEL    It starts its own jobs, in which it runs as `job --MODE`.
 */
#include <dowel/dowel.h>

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "measure.h"

enum { MANY = 10000, IDLE_SECONDS = 2, CREATES = 1000 };

static void create_and_destroy(struct dowel_team *world, size_t size)
{
    struct dowel_gmem *gmem;

    must(dowel_gmem_create(world, size, NULL, &gmem));
    must(dowel_gmem_destroy(gmem));
}

static void two_ranks(struct dowel_team *world, double mib_before)
{
    const int rank = dowel_team_rank(world);
    double times[ROUNDS];

    bind_to_cpu(rank);
    for (int round = 0; round < ROUNDS; round++) {
        const double start = now_ns();

        for (int i = 0; i < CREATES; i++)
            create_and_destroy(world, 64 << 10);
        times[round] = (now_ns() - start) / CREATES / 1e3;
    }

    const double mib_small = resident_mib() - mib_before;

    /* The largest size whose pages are kept for the next. */
    create_and_destroy(world, (4 << 20) - (64 << 10));

    const double mib_kept = resident_mib() - mib_before;
    const double cpu_before = cpu_ns();

    if (rank == 1)
        sleep(IDLE_SECONDS);
    must(dowel_barrier(world));
    if (rank == 0) {
        figure("CPU of a rank that waits 2 s in a barrier",
               (cpu_ns() - cpu_before) / 1e7 / IDLE_SECONDS, "% of a core");
        figure("create plus destroy of 64 KiB", median(times, ROUNDS), "µs");
        figure("memory overhead per rank, 2 ranks", mib_small, "MiB");
        figure("memory overhead per rank, with the most freed pages kept", mib_kept, "MiB");
    }
}

static void many_ranks(struct dowel_team *world, double mib_before)
{
    struct dowel_gmem *gmem;

    must(dowel_gmem_create(world, 8, NULL, &gmem));
    for (uint64_t at = 0; at < dowel_gmem_offset(gmem, dowel_team_size(world)); at += 8)
        must(dowel_fetch_add(gmem, at, 1, NULL));
    must(dowel_sync(gmem));

    const double mib_one = resident_mib() - mib_before;
    const double start = now_ns();

    for (int i = 1; i < MANY; i++)
        must(dowel_gmem_create(world, 8, NULL, &gmem));
    if (dowel_team_rank(world) == 0) {
        figure("memory overhead per rank, 64 ranks", mib_one, "MiB");
        figure("64 ranks create 10,000 live memories, within 1,024 descriptors",
               (now_ns() - start) / 1e9, "s");
        figure("memory per rank for each of those memories",
               (resident_mib() - mib_before - mib_one) * 1024 / MANY, "KiB");
    }
}

/* Each creation takes fresh pages, and so checks the limits. */
static void time_creations(struct dowel_team *world)
{
    enum { COUNT = 20 };
    const int nranks = dowel_team_size(world);
    struct dowel_gmem *gmem;
    char name[64];

    must(dowel_gmem_create(world, 64 << 10, NULL, &gmem));

    double used = -cpu_ns();

    for (int i = 0; i < COUNT; i++)
        must(dowel_gmem_create(world, 64 << 10, NULL, &gmem));
    used += cpu_ns();
    must(dowel_allreduce(world, &used, &used, 1, DOWEL_DOUBLE, DOWEL_SUM));
    snprintf(name, sizeof(name), "CPU per rank to create 64 KiB each, %d ranks", nranks);
    if (dowel_team_rank(world) == 0)
        figure(name, used / nranks / COUNT / 1e3, "µs");
}

static int run_as_rank(const char *mode)
{
    const double mib_before = strcmp(mode, "--empty") != 0 ? resident_mib() : 0;
    struct dowel_team *world;

    must(dowel_init(NULL, &world));
    if (strcmp(mode, "--two") == 0)
        two_ranks(world, mib_before);
    else if (strcmp(mode, "--many") == 0)
        many_ranks(world, mib_before);
    else if (strcmp(mode, "--create") == 0)
        time_creations(world);
    must(dowel_finalize(world));
    return 0;
}

/* Returns the milliseconds that the job took. */
static double launch(char *dowel, char *self, int nranks, const char *mode)
{
    char words[4][16] = {"run", "-n"};
    char *const argv[] = {dowel, words[0], words[1], words[2], self, words[3], NULL};
    const double start = now_ns();
    int status = 0;
    pid_t pid;

    snprintf(words[2], sizeof(words[2]), "%d", nranks);
    snprintf(words[3], sizeof(words[3]), "%s", mode);
    if (posix_spawn(&pid, dowel, NULL, NULL, argv, environ) || waitpid(pid, &status, 0) < 0 ||
        status) {
        fprintf(stderr, "job %s failed\n", mode);
        exit(1);
    }
    return (now_ns() - start) / 1e6;
}

int main(int argc, char **argv)
{
    double times[ROUNDS];

    if (argc != 2) {
        fprintf(stderr, "Usage: job PATH_OF_DOWEL\n");
        return 2;
    }
    if (argv[1][0] == '-')
        return run_as_rank(argv[1]);

    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024});
    for (int round = 0; round < ROUNDS; round++)
        times[round] = launch(argv[1], argv[0], 2, "--empty");
    figure("a job of 2 ranks starts and ends", median(times, ROUNDS), "ms");
    figure("a job of 64 ranks starts and ends", launch(argv[1], argv[0], 64, "--empty"), "ms");
    launch(argv[1], argv[0], 2, "--two");
    launch(argv[1], argv[0], 64, "--many");
    launch(argv[1], argv[0], 64, "--create");
    launch(argv[1], argv[0], 256, "--create");
    return 0;
}
