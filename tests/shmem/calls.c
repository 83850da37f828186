/* Every family of calls, on the heap and on static variables. */
#include <pshmem.h>

#include "check.h"

int me, npes, left, right;

static int barriers;

/* As a profiler would. */
void shmem_barrier_all(void)
{
    barriers++;
    pshmem_barrier_all();
}

void fail(const char *text, const char *file, int line)
{
    printf("%s:%d: PE %d of %d: %s is false\n", file, line, me, npes, text);
    shmem_global_exit(9);
}

void clear(void *arena)
{
    shmem_barrier_all();
    memset(arena, 0, ARENA);
    shmem_sync_all();
}

static void test_queries(void)
{
    char name[SHMEM_MAX_NAME_LEN];
    int major;
    int minor;
    int level;

    shmem_info_get_name(name);
    shmem_info_get_version(&major, &minor);
    shmem_query_thread(&level);
    shmem_pcontrol(1, name);
    CHECK(strcmp(name, SHMEM_VENDOR_STRING) == 0 && major == 1 && minor == 5);
    CHECK(level == SHMEM_THREAD_MULTIPLE && _my_pe() == me && _num_pes() == npes);
    CHECK(shmem_pe_accessible(right) && !shmem_pe_accessible(npes) && !shmem_pe_accessible(-1));
    CHECK(!shmem_addr_accessible(name, right) && !shmem_ptr(name, me));
}

int main(void)
{
    static _Alignas(16) char variables[ARENA];
    int level;

    if (shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level))
        return 1;
    me = shmem_my_pe();
    npes = shmem_n_pes();
    left = (me + npes - 1) % npes;
    right = (me + 1) % npes;
    CHECK(npes <= MOST_PES && level == SHMEM_THREAD_MULTIPLE);
    test_queries();

    void *const arenas[] = {shmem_calloc(1, ARENA), variables};

    /* The layer's own barriers do not reach a profiler. */
    shmem_barrier_all();
    CHECK(barriers == 1);
    for (int i = 0; i < 2; i++) {
        test_transfers(arenas[i]);
        test_atomics(arenas[i]);
        test_waits(arenas[i]);
        test_locks(arenas[i]);
    }
    test_signal_after_static_data(arenas[0]);
    test_collectives(arenas[0]);
    test_long_data();
    test_teams();
    test_heap();
    test_statics();
    test_threads();
    shmem_finalize();
    if (shmem_my_pe() == 0)
        printf("passed on %d PEs\n", shmem_n_pes());
    return 0;
}
