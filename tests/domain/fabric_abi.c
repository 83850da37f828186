/* Dowel's declarations of libfabric, against its headers. */
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "domain/fabric_abi.h"
#include "support/job.h"

#define AT(name, member) \
    assert_int_equal(offsetof(struct dw_##name, member), offsetof(struct name, member))
#define WHOLE(name) assert_true(sizeof(struct dw_##name) >= sizeof(struct name))
#define SAME(name) assert_int_equal(DW_##name, name)

static void attributes_match(void **state)
{
    (void)state;
    AT(fi_info, caps), AT(fi_info, mode), AT(fi_info, addr_format), AT(fi_info, src_addr);
    AT(fi_info, tx_attr), AT(fi_info, rx_attr), AT(fi_info, ep_attr), AT(fi_info, fabric_attr);
    AT(fi_tx_attr, op_flags), AT(fi_tx_attr, inject_size), AT(fi_tx_attr, size),
        AT(fi_rx_attr, size);
    AT(fi_ep_attr, type), AT(fi_ep_attr, max_msg_size), AT(fi_fabric_attr, prov_name);
    AT(fi_domain_attr, name), AT(fi_domain_attr, data_progress), AT(fi_domain_attr, resource_mgmt);
    AT(fi_info, domain_attr), AT(fi_domain_attr, threading), AT(fi_domain_attr, mr_mode);
    AT(fi_domain_attr, mr_key_size), AT(fid_mr, mem_desc), AT(fid_mr, key);
    AT(fi_info, nic), AT(fid_nic, link_attr), AT(fi_fabric_attr, name), AT(fi_link_attr, speed);
    AT(fi_fabric_attr, prov_version);
    AT(fi_link_attr, state), AT(fi_link_attr, network_type), WHOLE(fi_eq_attr);
    WHOLE(fi_eq_err_entry), AT(fi_eq_err_entry, err), AT(fi_eq_err_entry, prov_errno);
    WHOLE(fi_av_attr), AT(fi_av_attr, type), AT(fi_av_attr, count);
    WHOLE(fi_cq_attr), AT(fi_cq_attr, format), AT(fi_cq_attr, wait_obj);
    assert_int_equal(sizeof(struct dw_fi_cq_msg_entry), sizeof(struct fi_cq_msg_entry));
    AT(fi_cq_msg_entry, len), WHOLE(fi_cq_err_entry), AT(fi_cq_err_entry, err);
    WHOLE(fi_msg), AT(fi_msg, desc), AT(fi_msg, iov_count), AT(fi_msg, addr), AT(fi_msg, context);
    WHOLE(fi_msg_rma), AT(fi_msg_rma, addr), AT(fi_msg_rma, rma_iov), AT(fi_msg_rma, context);
    WHOLE(fi_rma_iov), AT(fi_rma_iov, len), AT(fi_rma_iov, key);
}

static void tables_match(void **state)
{
    (void)state;
    AT(fid, ops), AT(fi_ops, close), AT(fi_ops, bind), AT(fi_ops, control);
    AT(fi_ops, ops_open), AT(fi_ops_fabric, eq_open), AT(fid_eq, ops), AT(fi_ops_eq, readerr);
    AT(fid_domain, mr), AT(fi_ops_mr, reg);
    AT(fid_fabric, ops), AT(fi_ops_fabric, domain), AT(fi_ops_fabric, trywait);
    AT(fid_domain, ops), AT(fi_ops_domain, av_open), AT(fi_ops_domain, cq_open);
    AT(fi_ops_domain, endpoint), AT(fid_av, ops), AT(fi_ops_av, insert), AT(fi_ops_av, remove);
    AT(fid_cq, ops), AT(fi_ops_cq, read), AT(fi_ops_cq, readerr);
    AT(fid_ep, cm), AT(fid_ep, msg), AT(fid_ep, rma), AT(fi_ops_cm, getname);
    AT(fi_ops_msg, recvmsg), AT(fi_ops_msg, sendmsg), AT(fi_ops_msg, inject);
    AT(fi_ops_rma, readmsg), AT(fi_ops_rma, writemsg);
}

static void constants_match(void **state)
{
    (void)state;
    assert_int_equal(DW_FI_OLDEST_API, FI_VERSION(1, 11));
    assert_int_equal(DW_FI_NEWEST_API, FI_VERSION(1, 18));
    SAME(FI_ASYNC_IOV), SAME(FI_LINK_DOWN);
    SAME(FI_MSG), SAME(FI_RMA), SAME(FI_COMPLETION), SAME(FI_DELIVERY_COMPLETE);
    SAME(FI_MR_LOCAL), SAME(FI_MR_ALLOCATED), SAME(FI_SOCKADDR_IN), SAME(FI_EP_RDM);
    SAME(FI_SOCKADDR_IN6);
    SAME(FI_PROGRESS_MANUAL), SAME(FI_RM_ENABLED), SAME(FI_AV_TABLE), SAME(FI_CQ_FORMAT_MSG);
    SAME(FI_WAIT_NONE), SAME(FI_WAIT_FD), SAME(FI_GETWAIT), SAME(FI_EAVAIL);
    SAME(FI_READ), SAME(FI_WRITE), SAME(FI_RECV), SAME(FI_SEND), SAME(FI_REMOTE_READ);
    SAME(FI_REMOTE_WRITE), SAME(FI_MR_VIRT_ADDR), SAME(FI_MR_PROV_KEY), SAME(FI_MR_ENDPOINT);
    SAME(FI_THREAD_SAFE), SAME(FI_ENABLE), SAME(FI_ENOKEY), SAME(FI_KEY_NOTAVAIL);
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
