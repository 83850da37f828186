/* The PMIx client, for Open MPI's mpirun and `srun --mpi=pmix`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "boot/boot.h"
#include "boot/launcher.h"
#include "boot/pmix_abi.h"
#include "os/environment.h"
#include "os/load.h"
#include "os/wait.h"
#include "util/error.h"

static struct dw_pmix_api api;
static struct dw_pmix_proc self;

/* Static, because PMIx may still use them after a fence has timed out. */
static const struct dw_pmix_info collect = {.key = DW_PMIX_COLLECT_DATA,
                                            .value = {.type = DW_PMIX_BOOL, .data.flag = true}};
/* Sequentially consistent: the callback sets the status, and then publishes it with the flag. */
static _Atomic uint32_t fence_done;
static _Atomic int fence_status;

static int check(const char *call, int status, int err)
{
    return status ? dw_fail(err, "%s failed: %s", call, api.error_string(status)) : 0;
}

static int fetch(uint32_t rank, const char *key, uint16_t type, void *out, size_t len)
{
    struct dw_pmix_proc proc = self;
    struct dw_pmix_value *value = NULL;

    proc.rank = rank;

    const int err = check("PMIx_Get", api.get(&proc, key, NULL, 0, &value), -EIO);

    if (err)
        return err;

    const bool object = value->type == DW_PMIX_BYTE_OBJECT;
    const bool matches = value->type == type && (!object || value->data.object.size == len);

    if (matches)
        memcpy(out, object ? (const void *)value->data.object.bytes : &value->data, len);
    if (object)
        free(value->data.object.bytes);
    free(value);
    if (!matches)
        return dw_fail(-EPROTO, "PMIx's %s is not %zu bytes; does a rank run another release?", key,
                       len);
    return 0;
}

static int init(void)
{
    /* PMIx would call setenv() for this, which can crash another thread's getenv(). */
    static char security[256];
    static const char *const settings[] = {security};
    const char *const mode = getenv("PMIX_SECURITY_MODE");
    char name[16] = "";

    snprintf(security, sizeof(security), "PMIX_MCA_psec=%s", mode ? mode : "");

    const int err = dw_environment_extend(settings, mode != NULL);

    if (err)
        return err;
    /* Its thread takes the caller's name, and must not pass for one of the program's. */
    prctl(PR_GET_NAME, name, 0, 0, 0);
    prctl(PR_SET_NAME, "dowel-pmix", 0, 0, 0);

    const int status = api.init(&self, NULL, 0);

    prctl(PR_SET_NAME, name, 0, 0, 0);
    dw_environment_restore();
    return check("PMIX_RANK is set, but PMIx_Init", status, -ECONNREFUSED);
}

static int pmix_connect(int *rank, int *size, uint64_t deadline)
{
    const struct dw_symbol symbols[] = {
        {"PMIx_Init", &api.init},
        {"PMIx_Finalize", &api.finalize},
        {"PMIx_Put", &api.put},
        {"PMIx_Commit", &api.commit},
        {"PMIx_Fence_nb", &api.fence_nb},
        {"PMIx_Get", &api.get},
        {"PMIx_Error_string", &api.error_string},
    };
    uint32_t job_size = 0;
    int err = dw_load("libpmix.so.2", symbols, DW_COUNT(symbols));

    (void)deadline;
    if (!err)
        err = init();
    if (!err)
        err = fetch(DW_PMIX_RANK_WILDCARD, DW_PMIX_JOB_SIZE, DW_PMIX_UINT32, &job_size,
                    sizeof(job_size));
    if (err)
        return err;
    if (self.rank >= job_size || job_size > INT32_MAX)
        return dw_fail(-EPROTO, "PMIx calls this process rank %u of %u", self.rank, job_size);
    *rank = (int)self.rank;
    *size = (int)job_size;
    return 0;
}

static int pmix_put(const char *key, const void *bytes, size_t len, uint64_t deadline)
{
    char copy[DW_BOOT_MAX_BYTES];
    struct dw_pmix_value value = {.type = DW_PMIX_BYTE_OBJECT, .data.object = {copy, len}};

    (void)deadline;
    memcpy(copy, bytes, len);

    const int err = check("PMIx_Put", api.put(DW_PMIX_GLOBAL, key, &value), -EIO);

    return err ? err : check("PMIx_Commit", api.commit(), -EIO);
}

static void on_fence(int status, void *ctx)
{
    (void)ctx;
    fence_status = status;
    fence_done = 1;
    dw_futex_wake(&fence_done);
}

/* Non-blocking, because not every server honours a time limit on the blocking call. */
static int pmix_fence(uint64_t deadline)
{
    fence_done = 0;

    int status = api.fence_nb(NULL, 0, &collect, 1, on_fence, NULL);

    if (status == DW_PMIX_OPERATION_SUCCEEDED)
        return 0;
    while (!status && !fence_done) {
        const uint64_t now = dw_now();

        if (now >= deadline)
            return dw_fail(-ETIMEDOUT, "PMIx_Fence timed out; does every rank call dowel_init?");
        dw_futex_wait(&fence_done, 0, deadline - now);
    }
    if (!status)
        status = fence_status;
    return check("PMIx_Fence", status, -ECONNRESET);
}

static int pmix_get(int rank, const char *key, void *value, size_t len, uint64_t deadline)
{
    (void)deadline;
    return fetch((uint32_t)rank, key, DW_PMIX_BYTE_OBJECT, value, len);
}

static void pmix_disconnect(uint64_t deadline)
{
    (void)deadline;
    api.finalize(NULL, 0);
}

const struct dw_launcher dw_launcher_pmix = {
    .name = "PMIx",
    .variable = "PMIX_RANK",
    .identity = (const char *const[]){"PMIX_RANK", "PMIX_NAMESPACE", NULL},
    .connect = pmix_connect,
    .put = pmix_put,
    .fence = pmix_fence,
    .get = pmix_get,
    .disconnect = pmix_disconnect,
    .fence_before_leaving = true,
    .has_thread = true,
};
