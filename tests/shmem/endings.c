/* A job that ends in the way that its arguments name. It is C99, and C++ too. */
#include <mpp/shmem.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef WITH_MPI
#include <mpi.h>
#endif

static long word;
static long lock;
static const char *part;

static int is(const char *name)
{
    return strcmp(part, name) == 0;
}

static void make_mistake(long *heap)
{
    long local = 0;

    if (is("stack"))
        shmem_long_p(&local, 1, 0);
    if (is("pe"))
        shmem_long_atomic_inc(heap, shmem_n_pes());
    if (is("overrun"))
        shmem_long_iget(&local, heap, 0, 1L << 40, 2, 0);
    if (is("misaligned"))
        shmem_long_atomic_inc((long *)((char *)heap + 4), 0);
    if (is("wait"))
        shmem_long_wait_until(&local, SHMEM_CMP_EQ, 1);
    if (is("free"))
        shmem_free(heap + 1);
    if (is("unlock"))
        shmem_clear_lock(&lock);
    if (is("set"))
        shmem_barrier(0, 1, 2, heap);
}

/* Each PE in a way of its own, and none of them ever ends. */
static void stay_busy(int me, long *heap)
{
    static volatile int forever = 1;

    while (forever) {
        if (me == 1)
            shmem_long_atomic_fetch(heap, me);
        if (me == 2)
            shmem_set_lock(&lock);
        if (me == 3)
            shmem_barrier_all();
    }
}

static void say_goodbye(void)
{
    if (is("again"))
        shmem_barrier_all();
    shmem_finalize();
    printf("goodbye\n");
}

static void interrupt(int me, long *heap, int status)
{
    const int last = shmem_n_pes() - 1;

    printf("unflushed %d\n", me);
    if (me == last)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == last && is("die"))
        raise(SIGKILL);
    if (me == last)
        atexit(say_goodbye);
    if (me == last || is("all_exit"))
        shmem_global_exit(status);
    stay_busy(me, heap);
}

/* Longer than it takes to find that a job cannot go on. */
static void *set_late(void *flag)
{
    usleep(800000); // NOLINT(bugprone-signal-handler): it is only a system call
    __atomic_store_n((long *)flag, 1, __ATOMIC_RELEASE);
    return NULL;
}

static void *wait_for_one(void *flag)
{
    shmem_long_wait_until((long *)flag, SHMEM_CMP_EQ, 1);
    return NULL;
}

static long *handlers_flag;

/* It draws the first thread out of a join that has been seen, as a cancellation might. */
static void set_late_in_handler(int number)
{
    (void)number;
    __atomic_store_n(&word, 1, __ATOMIC_RELEASE);
    set_late(handlers_flag);
}

/* With the first thread in a wait too, or else joining them. */
static void wait_in_threads(int me, long *heap)
{
    enum { THREADS = 40 };
    pthread_t threads[THREADS];
    const int count = me == 1 && is("left_threads") ? THREADS : 2;
    struct timespec until;
    uint64_t address;

    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, wait_for_one, heap))
            exit(2);
    /* Without that call, the layer cannot tell whom a thread joins. */
    if (is("left_threads") && (me == 1 || prctl(PR_GET_TID_ADDRESS, &address, 0, 0, 0)))
        wait_for_one(heap);
    if (is("late_timed_join")) {
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec++;
        pthread_timedjoin_np(threads[0], NULL, &until);
        shmem_long_atomic_set(heap, 1, me);
    }
    if (is("late_cancel")) {
        usleep(200000);
        for (int i = 0; i < count; i++)
            pthread_cancel(threads[i]);
    }
    if (is("late_handler") && me == 1) {
        handlers_flag = heap;
        signal(SIGALRM, set_late_in_handler);
        ualarm(400000, 0);
    }
    while (is("late_handler") && me == 2 && !*heap)
        *heap = usleep(1000) == 0 && shmem_long_atomic_fetch(&word, 1);
    if (is("late_relay") && me == 2) {
        set_late(heap);
        shmem_long_p(heap + 1, 1, 1);
    }
    if (is("late_relay") && me == 1) {
        wait_for_one(heap + 1);
        set_late(heap);
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    if (is("late_cancel"))
        set_late(heap);
}

/* PE 0 goes, and PE 1 waits. Something else ends the wait of a part that begins with "late_". */
static void abandon(int me, long *heap)
{
    shmem_team_t pair;
    pthread_t thread;

    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &pair);
    if (me == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == 0 && is("left_at_once"))
        _exit(0);
    if (me == 0 && is("left_by_exec"))
        execlp("sh", "sh", "-c", "until grep -q OpenSHMEM \"$out\"; do sleep 0.1; done",
               (char *)NULL);
    if (me == 0)
        exit(0);
    if (me == 1 && is("left_lock"))
        shmem_set_lock(&lock);
    if (me == 1 && is("left_team"))
        shmem_team_sync(pair);
    if (me == 1 && is("left_set"))
        shmem_barrier(0, 0, 2, heap);
    if (me == 1 && is("left_barrier"))
        shmem_barrier_all();
    while (me == 2 && (is("left_lock") || is("left_team")))
        pause();
    if (me == 2 && is("late_pe")) {
        set_late(heap);
        shmem_long_p(heap, 1, 1);
    }
    /* A thread takes its name from the program, whose own may begin as the library's do. */
    if (is("late_thread"))
        prctl(PR_SET_NAME, "dowel-user", 0, 0, 0);
    if (is("late_thread") && pthread_create(&thread, NULL, set_late, heap) == 0)
        pthread_detach(thread);
    if (is("late_child") && fork() == 0)
        _exit(set_late(heap) != NULL);
    if (is("left_threads") || is("late_timed_join") || is("late_cancel") || is("late_relay") ||
        is("late_handler"))
        wait_in_threads(me, heap);
    for (int tries = 0; is("late_test") && !shmem_long_test(heap, SHMEM_CMP_EQ, 1); tries++)
        *heap = usleep(1000) == 0 && tries >= 700;
    shmem_long_wait_until(heap, SHMEM_CMP_EQ, 1);
    if (is("late_child"))
        wait(NULL);
    printf("woken\n");
    exit(0);
}

#ifdef WITH_MPI
static void beside_mpi(int mpi_first)
{
    int rank;
    int sum;

    if (mpi_first)
        MPI_Init(NULL, NULL);
    shmem_init();
    if (!mpi_first)
        MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    shmem_long_atomic_add(&word, rank == shmem_my_pe(), 0);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    shmem_barrier_all();
    printf("%ld PEs, whose ranks add up to %d\n", shmem_long_g(&word, 0), sum);
    if (mpi_first)
        MPI_Finalize();
    shmem_finalize();
    if (!mpi_first)
        MPI_Finalize();
    exit(0);
}
#endif

int main(int argc, char **argv)
{
    pthread_t thread;

    part = argc > 1 ? argv[1] : "";
#ifdef WITH_MPI
    if (is("mpi_first") || is("mpi_second"))
        beside_mpi(is("mpi_first"));
#endif
    if (is("early"))
        shmem_long_p(&word, 1, 0);
    if (is("again"))
        atexit(say_goodbye);
    if (strncmp(part, "left_", 5) == 0 || strncmp(part, "late_", 5) == 0)
        shmem_init_thread(SHMEM_THREAD_MULTIPLE, NULL);
    if (is("threads_exit") && pthread_create(&thread, NULL, set_late, &word) == 0)
        pthread_detach(thread);
    start_pes(0);
    if (is("late") || is("again"))
        shmem_finalize();
    if (is("again"))
        shmem_init();

    const int me = shmem_my_pe();
    long *const heap = (long *)shmem_calloc(2, sizeof(long));

    if (is("thread_exit") || is("threads_exit"))
        pthread_exit(NULL);
    if (me == 1)
        make_mistake(heap);
    if (strncmp(part, "left_", 5) == 0 || strncmp(part, "late_", 5) == 0)
        abandon(me, heap);
    if (is("die") || is("exit") || is("all_exit"))
        interrupt(me, heap, argc > 2 ? atoi(argv[2]) : 0);

    /* PE 0 returns, and is still there for the others. */
    if (me == 0) {
        word = 7;
        for (int pe = 1; pe < shmem_n_pes(); pe++)
            shmem_long_atomic_set(heap, 1, pe);
        return 0;
    }
    shmem_long_wait_until(heap, SHMEM_CMP_EQ, 1);
    usleep(20000);
    printf("read %ld\n", shmem_long_g(&word, 0));
    return 0;
}
