/* The verbs domain, over a queue pair that is connected to itself on the Soft-RoCE device. */
#include <infiniband/verbs.h>

#include "domain/transfers.h"
#include "domain/verbs_abi.h"
#include "support/job.h"

enum { PORT = 1, GID_INDEX = 1 };

static struct ibv_cq *cq;
static struct ibv_qp *qp;

static void declarations_match_the_header(void **state)
{
    (void)state;
    assert_int_equal(offsetof(struct dw_ibv_pd, context), offsetof(struct ibv_pd, context));
    assert_int_equal(offsetof(struct dw_ibv_mr, addr), offsetof(struct ibv_mr, addr));
    assert_int_equal(offsetof(struct dw_ibv_mr, lkey), offsetof(struct ibv_mr, lkey));
    assert_int_equal(offsetof(struct dw_ibv_mr, rkey), offsetof(struct ibv_mr, rkey));
    assert_int_equal(sizeof(struct dw_ibv_device_attr), sizeof(struct ibv_device_attr));
    assert_int_equal(offsetof(struct dw_ibv_device_attr, max_mr_size),
                     offsetof(struct ibv_device_attr, max_mr_size));
    assert_int_equal(offsetof(struct dw_ibv_device_attr, max_mr),
                     offsetof(struct ibv_device_attr, max_mr));
    assert_int_equal(DW_IBV_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE);
    assert_int_equal(DW_IBV_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE);
    assert_int_equal(DW_IBV_REMOTE_READ, IBV_ACCESS_REMOTE_READ);
    assert_int_equal(DW_IBV_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC);
}

static void connect_to_self(struct ibv_pd *pd)
{
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {4, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};

    qp = ibv_create_qp(pd, &init);
    EXPECT(qp);

    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .ah_attr = {.is_global = 1,
                    .port_num = PORT,
                    .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}},
        .timeout = 20,
        .retry_cnt = 7,
    };

    OK(ibv_query_gid(pd->context, PORT, GID_INDEX, &attr.ah_attr.grh.dgid));
    OK(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    OK(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    OK(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static bool transfer(bool write, struct dowel_region *region, char *local, size_t len,
                     uint64_t remote_addr, uint64_t key)
{
    struct ibv_sge piece = {.addr = (uintptr_t)local, .length = len};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                  .wr.rdma = {remote_addr, key}};
    struct ibv_send_wr *refused;
    struct ibv_wc completion;
    struct ibv_mr *mr;
    uint32_t rkey;

    OK(dowel_region_verbs(region, &mr, &piece.lkey, &rkey));
    EXPECT(mr->lkey == piece.lkey && mr->rkey == rkey);
    OK(ibv_post_send(qp, &request, &refused));
    EVENTUALLY(ibv_poll_cq(cq, 1, &completion) == 1);
    return completion.status == IBV_WC_SUCCESS;
}

static void move_data(void)
{
    struct ibv_context *const context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    struct dowel_domain *domain;

    EXPECT(context);

    struct ibv_pd *const pd = ibv_alloc_pd(context);

    cq = ibv_create_cq(context, 8, NULL, NULL, 0);
    EXPECT(pd && cq);
    connect_to_self(pd);
    OK(dowel_domain_create_verbs(pd, &domain));
    exercise(domain, transfer);
    OK(dowel_domain_destroy(domain));
    OK(ibv_destroy_qp(qp));
    /* It would refuse if a memory region remained. */
    OK(ibv_dealloc_pd(pd));
}

static void data_moves_through_fresh_pages_with_exact_rights(void **state)
{
    (void)state;
    if (!getenv("DOWEL_TEST_GUEST"))
        SKIP_BECAUSE("verbs moves data only in the Soft-RoCE guest");
    run_processes(1, move_data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(declarations_match_the_header),
        cmocka_unit_test(data_moves_through_fresh_pages_with_exact_rights),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
