/* A rank for the launcher tests, which checks that the job works or plays the part that it is
 * given.
 *
 * Usage: rank [twice | crash | quit | persist | launcher | thread_exit | worker_exit |
 *              parent COMMAND]
 * With MPI it brings its own allgather, unless told to use the launcher. A parent runs the shell
 * command on rank 0, in the middle of the job.
 */
#include <dowel/dowel.h>

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef WITH_MPI
#include <mpi.h>

static int allgather(void *ctx, const void *mine, void *all, size_t len)
{
    (void)ctx;
    return MPI_Allgather(mine, (int)len, MPI_BYTE, all, (int)len, MPI_BYTE, MPI_COMM_WORLD);
}
#endif

static void check(int err)
{
    if (err) {
        fprintf(stderr, "%s (%s)\n", dowel_last_error(), strerror(-err));
        exit(3);
    }
}

static void meet_until_lost(struct dowel_team *world)
{
    const int rank = dowel_team_rank(world);
    int err;

    printf("ready\n");
    fflush(stdout);
    while (!(err = dowel_barrier(world)))
        continue;
    printf("rank %d lost its team: %s: %s\n", rank, strerror(-err), dowel_last_error());
    fflush(stdout);
    /* Once one rank has gone, the launcher ends the others. */
    sleep(3);
    _exit(0);
}

static size_t count_variables(void)
{
    size_t count = 0;

    while (environ[count])
        count++;
    return count;
}

static void run_once(const struct dowel_init_opts *opts, const char *part, const char *command)
{
    struct dowel_team *world;
    struct dowel_gmem *gmem;
    int64_t sum;
    const size_t variables = count_variables();

    check(dowel_init(opts, &world));
    if (count_variables() != variables) {
        fprintf(stderr, "dowel_init has changed the environment\n");
        exit(3);
    }
    check(dowel_gmem_create(world, 8, NULL, &gmem));

    const int rank = dowel_team_rank(world);

    if (rank == 1 && strcmp(part, "crash") == 0)
        raise(SIGKILL);
    if (rank == 1 && strcmp(part, "quit") == 0)
        exit(0);
    if (strcmp(part, "persist") == 0)
        meet_until_lost(world);
    if (rank == 0 && command && system(command)) // NOLINT(cert-env33-c)
        printf("the child failed\n");
    check(dowel_fetch_add(gmem, 0, rank + 1, NULL));
    check(dowel_sync(gmem));
    check(dowel_get(gmem, 0, &sum, 8));
    printf("rank %d of %d: sum %d\n", rank, dowel_team_size(world), (int)sum);
    fflush(stdout);
    check(dowel_finalize(world));
}

static void *run_after(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    run_once(NULL, "", NULL);
    return NULL;
}

int main(int argc, char **argv)
{
    const char *const part = argc > 1 ? argv[1] : "";
    struct dowel_init_opts opts = {.size = sizeof(opts)};

#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
    if (strcmp(part, "launcher") != 0) {
        opts.allgather = allgather;
        MPI_Comm_rank(MPI_COMM_WORLD, &opts.rank);
        MPI_Comm_size(MPI_COMM_WORLD, &opts.nranks);
    }
#endif
    if (strcmp(part, "worker_exit") == 0) {
        static pthread_t threads[2];

        threads[0] = pthread_self();
        check(-pthread_create(&threads[1], NULL, run_after, &threads[0]));
        pthread_exit(NULL);
    }
    run_once(&opts, part, strcmp(part, "parent") == 0 ? argv[2] : NULL);
    if (strcmp(part, "twice") == 0)
        run_once(&opts, part, NULL);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    if (strcmp(part, "thread_exit") == 0)
        pthread_exit(NULL);
    return 0;
}
