#include "gmem/part/change.h"

/* In place of a scale, it gets the sum's operands. */
static void apply(char *dst, const char *src, size_t len, const void *operands)
{
    const struct dw_operands *const given = operands;
    const struct dw_change change = {(uint32_t)given->action, (uint32_t)len, given->expected,
                                     dw_integer_load(src, len)};
    const int64_t old = dw_change_apply(dst, change);

    if (given->before)
        dw_integer_store(given->before, len, old);
}

void dw_sum_of_change(struct dw_sum *sum, struct dw_change change, void *before)
{
    *sum = (struct dw_sum){.add = apply,
                           .type = dw_integer_type(change.size),
                           .scaled = change.action == DOWEL_ATOMIC_COMPARE_SWAP,
                           .is_atomic = true,
                           .operands = {change.expected, change.action, before}};
}

struct dw_change dw_change_of_sum(const struct dw_sum *sum, const char *element)
{
    const size_t size = dw_type_size(sum->type);

    return (struct dw_change){dw_sum_action(sum), (uint32_t)size, sum->operands.expected,
                              dw_integer_load(element, size)};
}

void dw_sum_of_head(struct dw_sum *sum, const struct dw_kernels *kernels,
                    const struct dw_transfer_head *head, const void *scale)
{
    const struct dw_change change = {dw_head_action(head), (uint32_t)dw_type_size(head->type),
                                     scale ? dw_integer_load(scale, sizeof(int64_t)) : 0, 0};

    if (change.action)
        dw_sum_of_change(sum, change, NULL);
    else
        dw_sum_choose(sum, kernels, head->type, scale);
}
