/* One side of a UCX connection, with one buffer that is registered once and open to the other. */
#ifndef BENCH_WITH_UCX_H
#define BENCH_WITH_UCX_H

#include <dowel/transfer.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

/* What the other side needs. */
struct ucx_address {
    char worker[4096];
    char key[1024];
    uint64_t buffer;
};

struct ucx {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_mem_h memory;
    ucp_ep_h endpoint;
    ucp_rkey_h key;
    uint64_t remote;
};

static inline void ucx_must(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "benchmark failed: UCX: %s\n", ucs_status_string(status));
        exit(1);
    }
}

static inline void ucx_start(struct ucx *ucx, void *buffer, size_t len, struct ucx_address *address)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_RMA | UCP_FEATURE_AM};
    const ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SINGLE};
    const ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                    UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                      .address = buffer,
                                      .length = len};
    ucp_address_t *name;
    void *key;
    size_t name_len;
    size_t key_len;

    ucx_must(ucp_init(&params, NULL, &ucx->context));
    ucx_must(ucp_worker_create(ucx->context, &worker, &ucx->worker));
    ucx_must(ucp_mem_map(ucx->context, &map, &ucx->memory));
    ucx_must(ucp_worker_get_address(ucx->worker, &name, &name_len));
    ucx_must(ucp_rkey_pack(ucx->context, ucx->memory, &key, &key_len));
    if (name_len > sizeof(address->worker) || key_len > sizeof(address->key))
        ucx_must(UCS_ERR_BUFFER_TOO_SMALL);
    memcpy(address->worker, name, name_len);
    memcpy(address->key, key, key_len);
    address->buffer = (uintptr_t)buffer;
    ucp_rkey_buffer_release(key);
    ucp_worker_release_address(ucx->worker, name);
}

static inline void ucx_connect(struct ucx *ucx, const struct ucx_address *address)
{
    const ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                    .address = (const void *)address->worker};

    ucx_must(ucp_ep_create(ucx->worker, &params, &ucx->endpoint));
    ucx_must(ucp_ep_rkey_unpack(ucx->endpoint, address->key, &ucx->key));
    ucx->remote = address->buffer;
}

/* Only ucx_flush() completes it. */
static inline void ucx_transfer(const struct ucx *ucx, bool writes, const struct dowel_span *span)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = ucx->memory};
    const uint64_t at = ucx->remote + span->offset;
    void *const request =
        writes ? ucp_put_nbx(ucx->endpoint, span->buf, span->len, at, ucx->key, &param)
               : ucp_get_nbx(ucx->endpoint, span->buf, span->len, at, ucx->key, &param);

    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    else
        ucx_must(UCS_PTR_STATUS(request));
}

static inline void ucx_flush(const struct ucx *ucx)
{
    void *const request = ucp_worker_flush_nbx(ucx->worker, &(ucp_request_param_t){0});

    if (!UCS_PTR_IS_PTR(request)) {
        ucx_must(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(ucx->worker);
    ucx_must(ucp_request_check_status(request));
    ucp_request_free(request);
}

#endif
