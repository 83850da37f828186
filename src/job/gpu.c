/* The GPUs, as a job's global memories share them. */
#include "gpu/gpu.h"
#include "gpu/host.h"
#include "gpu/ticket.h"
#include "job/job.h"

/* The driver copies pageable memory too, only more slowly, so a failure here is no error. */
void dw_job_lock_pages(struct dw_job *job, void *context)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    pthread_mutex_lock(&job->lock);
    if (job->net && !job->staging && dw_host_domain_create(context, &job->staging) == 0)
        dowel_pool_attach(dw_net_buffers(job->net), &job->staging, 1, DOWEL_LOCAL_WRITE);
    pthread_mutex_unlock(&job->lock);
    dw_error_swap(own_error);
}

int dw_job_gpu(struct dw_job *job, struct dowel_gpu **gpu)
{
    const struct dowel_gpu_opts opts = {
        .size = sizeof(opts), .max_exports = DW_EXPORT_SLOTS, .max_imports = INT32_MAX};

    pthread_mutex_lock(&job->lock);

    const int err = job->gpu ? 0 : dw_gpu_create(&opts, &job->gpu);

    *gpu = job->gpu;
    pthread_mutex_unlock(&job->lock);
    return err;
}

void dw_job_close_gpu(struct dw_job *job)
{
    if (job->staging)
        dowel_domain_destroy(job->staging);
    if (job->gpu)
        dw_gpu_free(job->gpu);
}
