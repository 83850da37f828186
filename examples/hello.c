#include <dowel/dowel.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int err)
{
    if (err) {
        fprintf(stderr, "%s\n", dowel_last_error());
        exit(1);
    }
}

int main(void)
{
    struct dowel_team *world;
    struct dowel_gmem *sums;

    check(dowel_init(NULL, &world));
    check(dowel_gmem_create(world, sizeof(double), NULL, &sums)); /* One double on each rank. */

    const int rank = dowel_team_rank(world);
    const double mine = rank + 1;

    for (int owner = 0; owner < dowel_team_size(world); owner++) /* The owners take no part. */
        check(dowel_accumulate(sums, dowel_gmem_offset(sums, owner), &mine, 1, DOWEL_DOUBLE));
    check(dowel_sync(sums));
    printf("rank %d holds %g\n", rank, *(const double *)dowel_gmem_local(sums));

    check(dowel_gmem_destroy(sums));
    check(dowel_finalize(world));
    return 0;
}
