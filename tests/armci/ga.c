/* A Global Arrays program, linked with Debian's GA. */
#include <ga.h>
#include <macdecls.h>

#include "check.h"

enum { N = 53 };

static double whole[N][N];

static int matrix(void)
{
    const int handle = NGA_Create(C_DBL, 2, (int[]){N, N}, "matrix", NULL);

    CHECK(handle);
    GA_Zero(handle);
    return handle;
}

static void read_whole(int handle)
{
    GA_Sync();
    NGA_Get(handle, (int[]){0, 0}, (int[]){N - 1, N - 1}, whole, (int[]){N});
    GA_Sync();
}

static void patches(int a)
{
    const int counter = NGA_Create(C_LONG, 1, (int[]){1}, "counter", NULL);
    double two = 2;
    ga_nbhdl_t request;

    GA_Zero(counter);
    for (int i; (i = (int)NGA_Read_inc(counter, (int[]){0}, 1)) < N;) {
        double row[N];

        for (int j = 0; j < N; j++)
            row[j] = i * N + j;
        NGA_NbPut(a, (int[]){i, 0}, (int[]){i, N - 1}, row, (int[]){N}, &request);
        NGA_NbWait(&request);
    }
    read_whole(a);
    NGA_Acc(a, (int[]){0, 0}, (int[]){N - 1, N - 1}, whole, (int[]){N}, &two);
    read_whole(a);
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            CHECK(whole[i][j] == (1 + 2 * nproc) * (i * N + j));
    GA_Destroy(counter);
}

static void algebra(int a)
{
    const int identity = matrix();
    const int product = matrix();
    int places[N][2];
    int *subscripts[N];
    double ones[N];
    double largest;
    int where[2];

    for (int i = 0; i < N; i++) {
        places[i][0] = places[i][1] = i;
        subscripts[i] = places[i];
        ones[i] = 1;
    }
    NGA_Scatter_acc(identity, ones, subscripts, N, &ones[0]);
    GA_Sync();
    NGA_Gather(identity, ones, subscripts, N);
    CHECK(ones[N - 1] == nproc && GA_Ddot(identity, identity) == N * nproc * nproc);
    GA_Dgemm('T', 'N', N, N, N, 1, a, identity, 0, product);
    read_whole(product);
    CHECK(whole[3][7] == nproc * (1 + 2 * nproc) * (7 * N + 3));
    NGA_Select_elem(a, "max", &largest, where);
    CHECK(where[0] == N - 1 && where[1] == N - 1);
    GA_Destroy(product);
    GA_Destroy(identity);
}

static void groups_and_locks(void)
{
    const int half = GA_Pgroup_split(GA_Pgroup_get_world(), nproc > 1 ? 2 : 1);
    const int counter = NGA_Create_config(C_INT, 1, (int[]){1}, "counter", NULL, half);
    int value;

    GA_Zero(counter);
    CHECK(GA_Create_mutexes(1));
    for (int i = 0; i < 10; i++) {
        GA_Lock(0);
        NGA_Get(counter, (int[]){0}, (int[]){0}, &value, NULL);
        value++;
        NGA_Put(counter, (int[]){0}, (int[]){0}, &value, NULL);
        GA_Unlock(0);
    }
    GA_Sync();
    NGA_Get(counter, (int[]){0}, (int[]){0}, &value, NULL);
    CHECK(value == 10 * GA_Pgroup_nnodes(half) && GA_Destroy_mutexes());
    GA_Destroy(counter);
    CHECK(GA_Pgroup_destroy(half));
}

int main(void)
{
    start_mpi();
    GA_Initialize();
    CHECK(MA_init(C_DBL, 1 << 20, 1 << 20));

    const int a = matrix();

    patches(a);
    algebra(a);
    groups_and_locks();
    GA_Destroy(a);
    GA_Terminate();
    return pass();
}
