#include "coll/table.h"

#include "coll/hierarchy.h"

/* The address of the byte at `at`, and how many of the len from there on follow it in memory. */
static char *find_run(const struct dw_table *table, size_t at, size_t len, size_t *run)
{
    const int32_t *const order = table->team->hierarchy->order;
    const size_t size = (size_t)table->team->size;
    size_t index = at / table->block % size;
    char *const address = table->base + (size_t)order[index] * table->stride + at % table->block;

    *run = table->block - at % table->block;
    for (; *run < len && table->stride == table->block && index + 1 < size &&
           order[index + 1] == order[index] + 1;
         index++)
        *run += table->block;
    *run = dw_min(*run, len);
    return address;
}

size_t dw_table_start(const struct dw_table *table, int node)
{
    const struct dw_hierarchy *const hierarchy = table->team->hierarchy;

    return ((size_t)(node / hierarchy->nnodes) * (size_t)table->team->size +
            (size_t)hierarchy->starts[node % hierarchy->nnodes]) *
           table->block;
}

char *dw_table_find(const struct dw_table *table, size_t at, size_t len)
{
    size_t run;
    char *const address = find_run(table, at, len, &run);

    return run == len ? address : NULL;
}

void dw_table_pack(const struct dw_table *table, size_t at, char *packed, size_t len)
{
    for (size_t done = 0, run; done < len; done += run) {
        const char *const address = find_run(table, at + done, len - done, &run);

        dw_copy(table->team->kernels, packed + done, address, run);
    }
}

void dw_table_unpack(const struct dw_table *table, size_t at, const char *packed, size_t len)
{
    for (size_t done = 0, run; done < len; done += run) {
        char *const address = find_run(table, at + done, len - done, &run);

        dw_copy(table->team->kernels, address, packed + done, run);
    }
}
