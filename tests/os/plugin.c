/* A plug-in that uses Dowel, for plugin_host.c. Each function returns 0 if all went well. */
#include <dowel/dowel.h>
#include <stdlib.h>

static int pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)ctx, (void)len, (void)access;
    *handle = addr;
    return 0;
}

static void unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
}

int use_pool(void)
{
    struct dowel_pool *pool;
    void *block;

    if (dowel_pool_create(NULL, &pool))
        return 1;
    for (int i = 0; i < 3; i++)
        if (dowel_pool_alloc(pool, 64, 0, &block) || dowel_pool_free(pool, block))
            return 1;
    return dowel_pool_destroy(pool);
}

int use_cache(void)
{
    const struct dowel_domain_ops ops = {.size = sizeof(ops), .pin = pin, .unpin = unpin};
    static char bytes[1 << 16];
    struct dowel_domain *domain;
    struct dowel_cache *cache;
    struct dowel_region *region;

    if (dowel_domain_create(&ops, NULL, &domain) || dowel_cache_create(domain, NULL, &cache))
        return 1;
    for (int i = 0; i < 3; i++) {
        if (dowel_cache_acquire(cache, bytes + sizeof(bytes) / 2, 64, 0, &region))
            return 1;
        dowel_cache_release(cache, region);
    }
    return dowel_cache_destroy(cache) || dowel_domain_destroy(domain);
}

/* The endpoint destroys both memories. */
int use_endpoint(void)
{
    int64_t words[2] = {0, 7}, got = 0;
    char ticket[DOWEL_TICKET_MAX];
    struct dowel_endpoint *endpoint;
    struct dowel_gmem *shared, *opened;

    return dowel_endpoint_create(NULL, &endpoint) ||
           dowel_share(endpoint, words, sizeof(words), DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE,
                       &shared) ||
           dowel_share_ticket(shared, ticket, sizeof(ticket)) < 0 ||
           dowel_open(endpoint, ticket, &opened) || dowel_get(opened, 8, &got, sizeof(got)) ||
           dowel_signal(opened, 0, DOWEL_SIGNAL_SET, got) ||
           dowel_wait_until(shared, 0, DOWEL_EQ, 7, -1, NULL) || dowel_endpoint_destroy(endpoint);
}

static struct dowel_team *world;
static struct dowel_gmem *sum;

int join(void)
{
    return dowel_init(NULL, &world) || dowel_gmem_create(world, sizeof(double), NULL, &sum);
}

int add(void)
{
    const double terms[] = {0.25, 0.75};

    return dowel_accumulate(sum, 0, &terms[0], 1, DOWEL_DOUBLE) ||
           dowel_accumulate(sum, 0, &terms[1], 1, DOWEL_DOUBLE);
}

/* dowel_finalize() destroys the memory. */
int attach(void)
{
    static int64_t word;
    const int rank = dowel_team_rank(world), next = (rank + 1) % dowel_team_size(world);
    struct dowel_gmem *gmem;

    word = 0;
    return dowel_gmem_attach(world, &word, sizeof(word), NULL, &gmem) ||
           dowel_signal(gmem, dowel_gmem_offset(gmem, next), DOWEL_SIGNAL_ADD, 1) ||
           dowel_wait_until(gmem, dowel_gmem_offset(gmem, rank), DOWEL_EQ, 1, -1, NULL);
}

/* Each rank has called add() twice. */
int leave(void)
{
    double total;

    return dowel_sync(sum) || dowel_get(sum, 0, &total, sizeof(total)) ||
           total != 2 * dowel_team_size(world) || dowel_finalize(world);
}
