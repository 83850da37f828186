/* The libfabric domain, between two endpoints of one process: over verbs in the Soft-RoCE guest,
 * and otherwise over TCP on the loopback interface. */
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "domain/transfers.h"
#include "support/job.h"

static struct fid_ep *endpoints[2];
static struct fid_cq *cq;
static fi_addr_t target;

static bool transfer(bool write, struct dowel_region *region, char *local, size_t len,
                     uint64_t remote_addr, uint64_t key)
{
    const struct iovec piece = {local, len};
    const struct fi_rma_iov remote = {remote_addr, len, key};
    struct fi_cq_entry completion;
    struct fid_mr *mr;
    uint64_t own_key;
    void *desc;
    ssize_t result;

    OK(dowel_region_fabric(region, &mr, &desc, &own_key));
    EXPECT(desc == fi_mr_desc(mr) && own_key == fi_mr_key(mr));

    const struct fi_msg_rma message = {&piece, &desc, 1, target, &remote, 1, NULL, 0};

    EVENTUALLY(
        (fi_cq_read(cq, &completion, 0),
         result = write ? fi_writemsg(endpoints[0], &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                        : fi_readmsg(endpoints[0], &message, FI_COMPLETION)) != -FI_EAGAIN);
    OK(result);
    EVENTUALLY((result = fi_cq_read(cq, &completion, 1)) != -FI_EAGAIN);
    return result == 1;
}

static struct fi_info *find_provider(void)
{
    const bool guest = getenv("DOWEL_TEST_GUEST");
    struct fi_info *const hints = fi_allocinfo();
    struct fi_info *info = NULL;

    /* libfabric's own cache would stand between Dowel's and the device. */
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    setenv("FI_MR_CACHE_MONITOR", "disabled", 1);
    hints->caps = FI_RMA | FI_MSG;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup(guest ? "verbs;ofi_rxm" : "tcp;ofi_rxm");
    OK(fi_getinfo(FI_VERSION(1, 11), guest ? NULL : "127.0.0.1", NULL, guest ? 0 : FI_SOURCE, hints,
                  &info));
    return info;
}

static void move_data(void)
{
    struct fi_info *const info = find_provider();
    struct dowel_domain_info described = {.size = sizeof(described)};
    struct dowel_domain *domain;
    struct fid_fabric *fabric;
    struct fid_domain *theirs;
    struct fid_av *av;
    char name[64];
    size_t len = sizeof(name);

    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &theirs, NULL));
    OK(fi_av_open(theirs, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    OK(fi_cq_open(theirs, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
    for (size_t i = 0; i < COUNT(endpoints); i++) {
        OK(fi_endpoint(theirs, info, &endpoints[i], NULL));
        OK(fi_ep_bind(endpoints[i], &av->fid, 0));
        OK(fi_ep_bind(endpoints[i], &cq->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(endpoints[i]));
    }
    OK(fi_getname(&endpoints[1]->fid, name, &len));
    EXPECT_EQ(fi_av_insert(av, name, 1, &target, 0, NULL), 1);

    OK(dowel_domain_create_fabric(theirs, info, NULL, &domain));
    OK(dowel_domain_query(domain, &described));
    EXPECT_EQ(described.flags == DOWEL_DOMAIN_CONFINED,
              info->domain_attr->threading != FI_THREAD_SAFE);
    exercise(domain, transfer);

    struct dowel_cache *const cache = open_cache(domain, 0, 0);
    struct dowel_region *region;

    EXPECT_EQ(dowel_cache_acquire(cache, name, 8, DOWEL_REMOTE_ATOMIC, &region), -ENOTSUP);
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    info->domain_attr->mr_mode |= FI_MR_ENDPOINT;
    FAILS(dowel_domain_create_fabric(theirs, info, NULL, &domain), -EINVAL, "FI_MR_ENDPOINT");
    _exit(0);
}

static void data_moves_through_fresh_pages_with_exact_rights(void **state)
{
    (void)state;
    run_processes(1, move_data);
}

static uint64_t flags_seen;

static int refuse_region(struct fid *fid, const void *buf, size_t len, uint64_t access,
                         uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                         void *context)
{
    (void)fid, (void)buf, (void)len, (void)access, (void)offset, (void)key, (void)mr, (void)context;
    flags_seen = flags;
    return -FI_EIO;
}

static uint64_t flags_for(char *provider)
{
    struct fid_domain theirs = {.mr = &(struct fi_ops_mr){.reg = refuse_region}};
    const struct fi_info info = {.domain_attr = &(struct fi_domain_attr){0},
                                 .fabric_attr = &(struct fi_fabric_attr){.prov_name = provider}};
    struct dowel_domain *domain;
    struct dowel_region *region;

    OK(dowel_domain_create_fabric(&theirs, &info, NULL, &domain));

    struct dowel_cache *const cache = open_cache(domain, 0, 0);

    flags_seen = 1;
    EXPECT_EQ(dowel_cache_acquire(cache, &flags_seen, 8, DOWEL_STABLE, &region), -EIO);
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    return flags_seen;
}

static void only_verbs_is_told_to_pass_its_own_cache(void **state)
{
    (void)state;
    assert_int_equal(flags_for((char[]){"verbs"}), (uint64_t)1 << 60);
    assert_int_equal(flags_for((char[]){"verbs;ofi_rxm"}), (uint64_t)1 << 60);
    assert_int_equal(flags_for((char[]){"efa"}), 0);
}

static unsigned domain_flags_for(char *provider, uint32_t version)
{
    const struct fi_info info = {
        .domain_attr = &(struct fi_domain_attr){.threading = FI_THREAD_SAFE},
        .fabric_attr = &(struct fi_fabric_attr){.prov_name = provider, .prov_version = version}};
    struct dowel_domain_info described = {.size = sizeof(described)};
    struct dowel_domain *domain;

    OK(dowel_domain_create_fabric(&(struct fid_domain){0}, &info, NULL, &domain));
    OK(dowel_domain_query(domain, &described));
    OK(dowel_domain_destroy(domain));
    return described.flags;
}

static void a_provider_that_only_claims_to_be_thread_safe_is_confined(void **state)
{
    (void)state;
    assert_int_equal(domain_flags_for((char[]){"net"}, FI_VERSION(117, 0)), DOWEL_DOMAIN_CONFINED);
    assert_int_equal(domain_flags_for((char[]){"tcp"}, FI_VERSION(118, 10)), DOWEL_DOMAIN_CONFINED);
    assert_int_equal(domain_flags_for((char[]){"tcp"}, FI_VERSION(119, 0)), 0);
    assert_int_equal(domain_flags_for((char[]){"efa"}, FI_VERSION(117, 0)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_moves_through_fresh_pages_with_exact_rights),
        cmocka_unit_test(only_verbs_is_told_to_pass_its_own_cache),
        cmocka_unit_test(a_provider_that_only_claims_to_be_thread_safe_is_confined),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
