#include <stdlib.h>

#include "transfer.h"

/* Pieces in a row that lie in one allocation. */
struct list {
    struct dwa_allocation *allocation;
    const void *first;
    struct dowel_span *spans;
    size_t count;
};

static void issue(const struct dwa_transfer *t, struct list *list)
{
    struct dowel_request request = {0};
    struct dowel_request *const later = t->later ? &request : NULL;
    int err;

    if (!list->allocation)
        return;

    struct dowel_gmem *const gmem = list->allocation->gmem;

    if (t->action == DWA_GET)
        err = dowel_get_scattered(gmem, DOWEL_GLOBAL, list->spans, list->count, later);
    else if (t->action == DWA_PUT)
        err = dowel_put_scattered(gmem, DOWEL_GLOBAL, list->spans, list->count, later);
    else
        err = dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, list->spans, list->count, t->type,
                                         t->scale, later);
    dwa_conclude(t, list->allocation, list->first, list->spans->len, err, request);
    list->allocation = NULL;
    list->count = 0;
}

static int move(struct dwa_transfer t, const armci_giov_t *vectors, int count)
{
    struct dowel_span few[64];
    struct list list = {.spans = few};
    size_t total = 0;

    for (int i = 0; i < count; i++)
        total += vectors[i].ptr_array_len > 0 ? (size_t)vectors[i].ptr_array_len : 0;
    if (total > sizeof(few) / sizeof(few[0]))
        list.spans = dwa_calloc(total, sizeof(*list.spans));
    for (const armci_giov_t *vector = vectors; vector < vectors + count; vector++) {
        void *const *const remote =
            t.action == DWA_GET ? vector->src_ptr_array : vector->dst_ptr_array;
        void *const *const local =
            t.action == DWA_GET ? vector->dst_ptr_array : vector->src_ptr_array;
        const size_t len = dwa_run_length(&t, vector->bytes);

        for (int i = 0; len && i < vector->ptr_array_len; i++) {
            if (dwa_is_unaligned(&t, (uintptr_t)remote[i])) {
                issue(&t, &list);
                dwa_add_unaligned(t, local[i], remote[i], len);
                continue;
            }

            const struct dwa_place place = dwa_locate(t.call, remote[i], len, t.proc);

            if (place.allocation != list.allocation) {
                issue(&t, &list);
                list.allocation = place.allocation;
                list.first = remote[i];
            }
            list.spans[list.count++] = (struct dowel_span){place.offset, local[i], len};
        }
    }
    issue(&t, &list);
    if (list.spans != few)
        free(list.spans);
    return 0;
}

int PARMCI_GetV(armci_giov_t *vectors, int count, int proc)
{
    return move(dwa_copying("ARMCI_GetV", DWA_GET, proc, NULL), vectors, count);
}
DWA_ALIAS(GetV);

int PARMCI_PutV(armci_giov_t *vectors, int count, int proc)
{
    return move(dwa_copying("ARMCI_PutV", DWA_PUT, proc, NULL), vectors, count);
}
DWA_ALIAS(PutV);

int PARMCI_AccV(int type, void *scale, armci_giov_t *vectors, int count, int proc)
{
    return move(dwa_adding("ARMCI_AccV", type, scale, proc, NULL), vectors, count);
}
DWA_ALIAS(AccV);

int PARMCI_NbGetV(armci_giov_t *vectors, int count, int proc, armci_hdl_t *handle)
{
    const struct dwa_later later = {handle};

    return move(dwa_copying("ARMCI_NbGetV", DWA_GET, proc, &later), vectors, count);
}
DWA_ALIAS(NbGetV);

int PARMCI_NbPutV(armci_giov_t *vectors, int count, int proc, armci_hdl_t *handle)
{
    const struct dwa_later later = {handle};

    return move(dwa_copying("ARMCI_NbPutV", DWA_PUT, proc, &later), vectors, count);
}
DWA_ALIAS(NbPutV);

int PARMCI_NbAccV(int type, void *scale, armci_giov_t *vectors, int count, int proc,
                  armci_hdl_t *handle)
{
    const struct dwa_later later = {handle};

    return move(dwa_adding("ARMCI_NbAccV", type, scale, proc, &later), vectors, count);
}
DWA_ALIAS(NbAccV);
