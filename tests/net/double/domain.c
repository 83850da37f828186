/* Fabrics, event queues, domains and registrations. */
#include "inside.h"

struct fabric {
    struct fid_fabric fid;
    struct fid_fabric *real;
};

void count_pin(size_t len)
{
    double_counts.pins++;
    double_counts.large_pins += len >= (size_t)256 << 10;
}

static int close_region(struct fid *fid)
{
    struct region *const region = (void *)fid;

    if (region->endpoint)
        region->endpoint->regions--;
    region->domain->regions--;
    pthread_mutex_lock(&region->domain->keys);
    fi_close(&region->real->fid);
    pthread_mutex_unlock(&region->domain->keys);
    memset(region, 0, sizeof(*region));
    free(region);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags)
{
    struct region *const region = (void *)fid;

    if (flags || region->endpoint || !(region->domain->card->mr_mode & FI_MR_ENDPOINT))
        return -FI_EINVAL;
    region->endpoint = (void *)to;
    region->endpoint->regions++;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *arg)
{
    struct region *const region = (void *)fid;

    if (command != FI_ENABLE || arg || !region->endpoint)
        return -FI_EINVAL;
    region->fid.key = region->real->key;
    return 0;
}

static int register_region(struct fid *fid, const void *buf, size_t len, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    static struct fi_ops ops = {sizeof(ops), close_region, bind_region, .control = enable_region};
    struct domain *const domain = (void *)fid;
    const int mode = domain->card->mr_mode;
    const uint64_t uncached = (uint64_t)1 << 60; /* OFI_MR_NOCACHE */
    struct fid_mr *made;

    REQUIRE(!(flags & uncached) || !strncmp(domain->card->provider, "verbs", 5),
            "only verbs takes OFI_MR_NOCACHE from a program");
    pthread_mutex_lock(&domain->keys);

    const int err = fi_mr_reg(domain->real, buf, len, access, offset,
                              mode & FI_MR_PROV_KEY ? ++domain->last_key : key, flags & ~uncached,
                              &made, context);

    pthread_mutex_unlock(&domain->keys);
    if (err)
        return err;

    struct region *const region = malloc(sizeof(*region));

    REQUIRE(region, "no memory");
    *region = (struct region){
        {{FI_CLASS_MR, context, &ops}, region, mode & FI_MR_ENDPOINT ? FI_KEY_NOTAVAIL : made->key},
        made,
        domain,
        NULL,
        buf,
        len,
        access};
    domain->regions++;
    count_pin(len);
    *mr = &region->fid;
    return 0;
}

static int close_domain(struct fid *fid)
{
    struct domain *const domain = (void *)fid;

    REQUIRE(!domain->regions, "a domain closes with registrations left");
    fi_close(&domain->real->fid);
    free(domain);
    return 0;
}

static int enable_hybrid(struct fid *fid, bool enable)
{
    ((struct domain *)fid)->hybrid = enable;
    return 0;
}

static int open_extension(struct fid *fid, const char *name, uint64_t flags, void **ops,
                          void *context)
{
    static struct {
        void *before[2];
        int (*enable_hybrid_mr_desc)(struct fid *fid, bool enable);
    } extension = {.enable_hybrid_mr_desc = enable_hybrid};

    if (flags || context || !((struct domain *)fid)->card->maps_by_itself ||
        strcmp(name, "dom_ops_v3") != 0)
        return -FI_EINVAL;
    *ops = &extension;
    return 0;
}

static int open_av(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **av,
                   void *context)
{
    return fi_av_open(((struct domain *)fid)->real, attr, av, context);
}

static int open_domain(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
                       void *context)
{
    static struct fi_ops ops = {sizeof(ops), close_domain, .ops_open = open_extension};
    static struct fi_ops_domain domain_ops = {sizeof(domain_ops), open_av, open_queue,
                                              .endpoint = open_endpoint};
    static struct fi_ops_mr mr_ops = {sizeof(mr_ops), .reg = register_region};
    const struct card *const card = card_named(info->fabric_attr->name, info->domain_attr->name);

    if (card->refuses)
        return -FI_EACCES;
    if (card->needs_monitor && monitor_disabled)
        return -FI_ENOSYS;
    if (card->lacks_srq && shares_receives())
        return -FI_ENODATA;

    struct fi_info *const carrier = carrier_of(card);
    struct domain *const domain = malloc(sizeof(*domain));

    REQUIRE(domain, "no memory");
    *domain = (struct domain){{{FI_CLASS_DOMAIN, context, &ops}, &domain_ops, &mr_ops},
                              .card = card,
                              .keys = PTHREAD_MUTEX_INITIALIZER,
                              .cached = !cache_disabled};
    REQUIRE(!fi_domain(((struct fabric *)fid)->real, carrier, &domain->real, NULL), "no domain");
    real.freeinfo(carrier);
    *opened = &domain->fid;
    return 0;
}

static ssize_t read_event(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    (void)eq;
    if (flags || !double_counts.unread_events)
        return -FI_EAGAIN;
    double_counts.unread_events--;
    *entry = (struct fi_eq_err_entry){.err = FI_EIO};
    return sizeof(*entry);
}

static int close_eq(struct fid *fid)
{
    free(fid);
    return 0;
}

static int open_eq(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **eq,
                   void *context)
{
    static struct fi_ops ops = {sizeof(ops), .close = close_eq};
    static struct fi_ops_eq eq_ops = {sizeof(eq_ops), .readerr = read_event};

    (void)fid;
    *eq = malloc(sizeof(**eq));
    REQUIRE(*eq && attr, "no event queue");
    **eq = (struct fid_eq){{FI_CLASS_EQ, context, &ops}, &eq_ops};
    return 0;
}

static int close_fabric(struct fid *fid)
{
    fi_close(&((struct fabric *)fid)->real->fid);
    free(fid);
    return 0;
}

int open_fabric(struct fid_fabric **opened)
{
    static struct fi_ops ops = {sizeof(ops), .close = close_fabric};
    static struct fi_ops_fabric fabric_ops = {sizeof(fabric_ops), open_domain, .eq_open = open_eq,
                                              .trywait = try_wait};
    struct fi_info *const carrier = carrier_of(NULL);
    struct fabric *const fabric = malloc(sizeof(*fabric));

    REQUIRE(fabric, "no memory");
    fabric->fid = (struct fid_fabric){{FI_CLASS_FABRIC, NULL, &ops}, .ops = &fabric_ops};
    REQUIRE(!real.fabric(carrier->fabric_attr, &fabric->real, NULL), "no fabric");
    real.freeinfo(carrier);
    *opened = &fabric->fid;
    return 0;
}
