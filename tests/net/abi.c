/* The transport's declarations of libfabric, against its headers. */
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "support/job.h"
#include "transport/fabric/abi.h"

#define AT(name, member) \
    assert_int_equal(offsetof(struct dw_##name, member), offsetof(struct name, member))
#define WHOLE(name) assert_true(sizeof(struct dw_##name) >= sizeof(struct name))
#define SAME(name) assert_int_equal(DW_##name, name)

static void attributes_match(void **state)
{
    (void)state;
    AT(fi_info, caps), AT(fi_info, mode), AT(fi_info, addr_format), AT(fi_info, src_addr);
    AT(fi_info, tx_attr), AT(fi_info, rx_attr), AT(fi_info, ep_attr), AT(fi_info, fabric_attr);
    AT(fi_tx_attr, op_flags), AT(fi_tx_attr, size), AT(fi_rx_attr, size);
    AT(fi_ep_attr, type), AT(fi_ep_attr, max_msg_size), AT(fi_fabric_attr, prov_name);
    AT(fi_domain_attr, name), AT(fi_domain_attr, data_progress), AT(fi_domain_attr, resource_mgmt);
    WHOLE(fi_wait_attr), AT(fi_wait_attr, wait_obj);
    WHOLE(fi_av_attr), AT(fi_av_attr, type), AT(fi_av_attr, count);
    WHOLE(fi_cq_attr), AT(fi_cq_attr, format), AT(fi_cq_attr, wait_obj), AT(fi_cq_attr, wait_set);
    assert_int_equal(sizeof(struct dw_fi_cq_msg_entry), sizeof(struct fi_cq_msg_entry));
    AT(fi_cq_msg_entry, len), WHOLE(fi_cq_err_entry), AT(fi_cq_err_entry, err);
    WHOLE(fi_msg), AT(fi_msg, desc), AT(fi_msg, iov_count), AT(fi_msg, addr), AT(fi_msg, context);
    WHOLE(fi_msg_rma), AT(fi_msg_rma, addr), AT(fi_msg_rma, rma_iov), AT(fi_msg_rma, context);
    WHOLE(fi_rma_iov), AT(fi_rma_iov, len), AT(fi_rma_iov, key);
}

static void tables_match(void **state)
{
    (void)state;
    AT(fid_fabric, ops), AT(fi_ops_fabric, domain), AT(fi_ops_fabric, wait_open);
    AT(fi_ops_fabric, trywait), AT(fid_wait, ops), AT(fi_ops_wait, wait);
    AT(fid_domain, ops), AT(fi_ops_domain, av_open), AT(fi_ops_domain, cq_open);
    AT(fi_ops_domain, endpoint), AT(fid_av, ops), AT(fi_ops_av, insert);
    AT(fid_cq, ops), AT(fi_ops_cq, read), AT(fi_ops_cq, readerr);
    AT(fid_ep, cm), AT(fid_ep, msg), AT(fid_ep, rma), AT(fi_ops_cm, getname);
    AT(fi_ops_msg, recvmsg), AT(fi_ops_msg, sendmsg);
    AT(fi_ops_rma, readmsg), AT(fi_ops_rma, writemsg);
}

static void constants_match(void **state)
{
    (void)state;
    assert_int_equal(DW_FI_API_VERSION, FI_VERSION(1, 11));
    SAME(FI_MSG), SAME(FI_RMA), SAME(FI_COMPLETION), SAME(FI_DELIVERY_COMPLETE);
    SAME(FI_MR_LOCAL), SAME(FI_MR_ALLOCATED), SAME(FI_SOCKADDR_IN), SAME(FI_EP_RDM);
    SAME(FI_PROGRESS_MANUAL), SAME(FI_RM_ENABLED), SAME(FI_AV_TABLE), SAME(FI_CQ_FORMAT_MSG);
    SAME(FI_WAIT_NONE), SAME(FI_WAIT_SET), SAME(FI_WAIT_FD), SAME(FI_GETWAIT), SAME(FI_EAVAIL);
    SAME(FI_CONTEXT), SAME(FI_CONTEXT2), SAME(FI_ADDR_UNSPEC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attributes_match),
        cmocka_unit_test(tables_match),
        cmocka_unit_test(constants_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
