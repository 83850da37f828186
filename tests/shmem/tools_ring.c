/* A program for the tests of oshcc and the launchers, in C that is also C++. Each PE adds to a
 * static variable of all, and writes to the heap of the next. With an argument, PE 1 dies first. */
#include <shmem.h>

#include <signal.h>
#include <stdio.h>

static long sum;

int main(int argc, char **argv)
{
    shmem_init();

    const int me = shmem_my_pe();
    const int pes = shmem_n_pes();
    int *const previous = (int *)shmem_malloc(sizeof(int));

    if (argc > 1 && me == 1)
        raise(SIGKILL);
    shmem_int_p(previous, me, (me + 1) % pes);
    for (int pe = 0; pe < pes; pe++)
        shmem_long_atomic_add(&sum, me + 1, pe);
    shmem_barrier_all();
    printf("PE %d of %d: sum %ld\n", me, pes, sum);

    const int wrong = (*previous + 1) % pes != me;

    (void)argv;
    shmem_free(previous);
    shmem_finalize();
    return wrong;
}
