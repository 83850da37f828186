/* What a mapping would have saved so far, for ranges that have none. Pinning once that equals its
 * cost takes at most twice as long as the best choice, whatever uses follow. */
#ifndef DW_GPU_SAVINGS_H
#define DW_GPU_SAVINGS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { DW_SAVINGS_SETS = 256, DW_SAVINGS_WAYS = 4 };

struct dw_saving {
    uint64_t key;
    double ns;
};

struct dw_savings {
    pthread_mutex_t lock;
    struct dw_saving sets[DW_SAVINGS_SETS][DW_SAVINGS_WAYS];
};

/* Add to a key's sum. If that reaches the cost, it starts again from 0, and the result is true. */
bool dw_savings_add(struct dw_savings *savings, uint64_t key, double ns, double cost_ns);

#endif
