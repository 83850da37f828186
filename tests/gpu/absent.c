/* Prints what a program hears when it asks for a GPU; or with an argument, the kernels' PTX. */
#include "gpu/add.h"
#include "support/expect.h"

int main(int argc, char **argv)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_ON_DEVICE};
    struct dowel_domain *domain;
    struct dowel_team *world;
    struct dowel_gmem *gmem;
    struct dowel_gpu *gpu;

    (void)argv;
    if (argc > 1)
        return fputs(dw_add_ptx, stdout) < 0;

    const int err = dowel_gpu_create(NULL, &gpu);

    printf("%s: %s\n", strerror(-err), dowel_last_error());
    if (!err)
        return dowel_gpu_destroy(gpu);
    EXPECT_EQ(dowel_domain_create_gdrcopy(&domain), err);
    EXPECT_EQ(dowel_domain_create_cuda_host(&domain), err);
    OK(dowel_init(NULL, &world));
    EXPECT_EQ(dowel_gmem_create(world, 8, &opts, &gmem), err);
    return dowel_finalize(world);
}
