#include "gpu/host.h"

#include "domain/domain.h"
#include "gpu/driver.h"

static int pin(void *context, void *addr, size_t len, unsigned access, void **handle)
{
    if (access & DW_REMOTE_RIGHTS)
        return -ENOTSUP;
    if (dw_context_push(context))
        return -EIO;

    const int code =
        dw_context_leave(dw_cuda.cuMemHostRegister(addr, len, DW_CU_MEMHOSTREGISTER_PORTABLE));

    *handle = addr;
    return !code                                                  ? 0
           : code == DW_CUDA_ERROR_OUT_OF_MEMORY                  ? -ENOMEM
           : code == DW_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? -EEXIST
                                                                  : -EIO;
}

static void unpin(void *context, void *handle)
{
    if (dw_context_push(context) == 0)
        dw_context_leave(dw_cuda.cuMemHostUnregister(handle));
}

static void close_nothing(void *context, bool inherited)
{
    (void)context, (void)inherited;
}

int dw_host_domain_create(void *context, struct dowel_domain **domain)
{
    /* As a back end, it is refused in a forked child. */
    static const struct dw_backend backend = {close_nothing};
    const struct dowel_domain_ops ops = {.pin = pin, .unpin = unpin, .name = "CUDA host"};

    return dw_domain_create(&ops, &backend, context, domain);
}

int dowel_domain_create_cuda_host(struct dowel_domain **domain)
{
    void *context;
    int err = dw_cuda_start();

    if (!err)
        err = dw_context_current(0, &context);
    return dw_report(__func__, err ? err : dw_host_domain_create(context, domain));
}
