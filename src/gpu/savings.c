#include "gpu/savings.h"

/* A new key replaces the smallest sum, so ranges that come once do not push out those that repeat.
 */
static struct dw_saving *find(struct dw_saving *set, uint64_t key)
{
    struct dw_saving *smallest = set;

    for (struct dw_saving *saving = set; saving < set + DW_SAVINGS_WAYS; saving++) {
        if (saving->key == key)
            return saving;
        if (saving->ns < smallest->ns)
            smallest = saving;
    }
    *smallest = (struct dw_saving){key, 0};
    return smallest;
}

bool dw_savings_add(struct dw_savings *savings, uint64_t key, double ns, double cost_ns)
{
    pthread_mutex_lock(&savings->lock);

    struct dw_saving *const saving = find(savings->sets[(key ^ key >> 32) % DW_SAVINGS_SETS], key);
    const bool pays = saving->ns + ns >= cost_ns;

    saving->ns = pays ? 0 : saving->ns + ns;
    pthread_mutex_unlock(&savings->lock);
    return pays;
}
