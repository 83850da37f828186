/* Reductions and selections. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

enum preparation { AS_GIVEN, MAGNITUDE, TRUTH };

static const struct operation {
    const char *name;
    enum dowel_op op;
    enum preparation preparation;
} operations[] = {
    {"+", DOWEL_SUM, AS_GIVEN},       {"*", DOWEL_PRODUCT, AS_GIVEN},
    {"max", DOWEL_MAX, AS_GIVEN},     {"min", DOWEL_MIN, AS_GIVEN},
    {"absmax", DOWEL_MAX, MAGNITUDE}, {"absmin", DOWEL_MIN, MAGNITUDE},
    {"&&", DOWEL_AND, TRUTH},         {"land", DOWEL_AND, TRUTH},
    {"||", DOWEL_OR, TRUTH},          {"lor", DOWEL_OR, TRUTH},
    {"&", DOWEL_AND, AS_GIVEN},       {"band", DOWEL_AND, AS_GIVEN},
    {"and", DOWEL_AND, AS_GIVEN},     {"|", DOWEL_OR, AS_GIVEN},
    {"bor", DOWEL_OR, AS_GIVEN},      {"or", DOWEL_OR, AS_GIVEN},
};

/* By prefix, since a string from Fortran has no end. */
static const struct operation *operation_named(const char *name)
{
    if (*name == '+')
        return operations;
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++)
        if (strncmp(name, operations[i].name, strlen(operations[i].name)) == 0)
            return &operations[i];
    dwa_die("armci_msg_gop: there is no operation \"%.6s\"", name);
}

static enum dowel_type type_named(int type)
{
    static const enum dowel_type types[] = {
        [ARMCI_INT] = DOWEL_INT32,   [ARMCI_LONG] = DOWEL_INT64,    [ARMCI_LONG_LONG] = DOWEL_INT64,
        [ARMCI_FLOAT] = DOWEL_FLOAT, [ARMCI_DOUBLE] = DOWEL_DOUBLE,
    };

    if (type < ARMCI_INT || type > ARMCI_DOUBLE)
        dwa_die("armci_msg_gop: there is no type %d", type);
    return types[type];
}

static int64_t prepared(int64_t value, enum preparation how)
{
    return how == TRUTH ? value != 0 : value < 0 ? (int64_t) - (uint64_t)value : value;
}

static void prepare(void *x, int count, enum dowel_type type, enum preparation how)
{
    for (int i = 0; i < count; i++) {
        if (type == DOWEL_INT32)
            ((int32_t *)x)[i] = (int32_t)prepared(((int32_t *)x)[i], how);
        else if (type == DOWEL_INT64)
            ((int64_t *)x)[i] = prepared(((int64_t *)x)[i], how);
        else if (type == DOWEL_FLOAT)
            ((float *)x)[i] = fabsf(((float *)x)[i]);
        else
            ((double *)x)[i] = fabs(((double *)x)[i]);
    }
}

void armci_msg_group_gop_scope(int scope, void *x, int count, char *op, int type,
                               ARMCI_Group *group)
{
    const struct operation *const operation = operation_named(op);
    const enum dowel_type kind = type_named(type);

    if (operation->preparation != AS_GIVEN)
        prepare(x, count, kind, operation->preparation);
    if (scope != SCOPE_NODE)
        dwa_check("armci_msg_gop", dowel_allreduce(dwa_group_of("armci_msg_gop", group)->team, x, x,
                                                   (size_t)count, kind, operation->op));
}

void armci_msg_gop_scope(int scope, void *x, int count, char *op, int type)
{
    armci_msg_group_gop_scope(scope, x, count, op, type, &dwa.world);
}

void armci_msg_reduce_scope(int scope, void *x, int count, char *op, int type)
{
    armci_msg_gop_scope(scope, x, count, op, type);
}

void armci_msg_reduce(void *x, int count, char *op, int type)
{
    armci_msg_gop_scope(SCOPE_ALL, x, count, op, type);
}

#define REDUCTIONS(gop, type, name)                                              \
    void armci_msg_##gop(type *x, int count, char *op)                           \
    {                                                                            \
        armci_msg_group_gop_scope(SCOPE_ALL, x, count, op, name, &dwa.world);    \
    }                                                                            \
    void armci_msg_clus_##gop(type *x, int count, char *op)                      \
    {                                                                            \
        armci_msg_group_gop_scope(SCOPE_NODE, x, count, op, name, &dwa.world);   \
    }                                                                            \
    void armci_msg_group_##gop(type *x, int count, char *op, ARMCI_Group *group) \
    {                                                                            \
        armci_msg_group_gop_scope(SCOPE_ALL, x, count, op, name, group);         \
    }

REDUCTIONS(igop, int, ARMCI_INT)
REDUCTIONS(lgop, long, ARMCI_LONG)
REDUCTIONS(llgop, long long, ARMCI_LONG_LONG)
REDUCTIONS(fgop, float, ARMCI_FLOAT)
REDUCTIONS(dgop, double, ARMCI_DOUBLE)

struct bid {
    union {
        int32_t int32;
        int64_t int64;
        float real32;
        double real64;
    } key;
    int64_t offered;
};

static bool is_less(const struct bid *a, const struct bid *b, enum dowel_type type)
{
    if (type == DOWEL_INT32 || type == DOWEL_INT64)
        return type == DOWEL_INT32 ? a->key.int32 < b->key.int32 : a->key.int64 < b->key.int64;
    return type == DOWEL_FLOAT ? a->key.real32 < b->key.real32 : a->key.real64 < b->key.real64;
}

/* Of equal bids, the highest rank's wins. */
void armci_msg_sel_scope(int scope, void *record, int len, char *op, int type, int offered)
{
    const struct operation *const operation = operation_named(op);
    const enum dowel_type kind = type_named(type);
    const size_t key_len = kind == DOWEL_INT32 || kind == DOWEL_FLOAT ? 4 : 8;
    struct dowel_team *const team = dwa_group_of(__func__, &dwa.world)->team;
    struct bid own = {.offered = offered};
    int winner = -1;

    if (operation->preparation != AS_GIVEN ||
        (operation->op != DOWEL_MIN && operation->op != DOWEL_MAX) || len < (int)key_len)
        dwa_die("armci_msg_sel: cannot select by \"%s\" among records of %d bytes", operation->name,
                len);
    if (scope == SCOPE_NODE)
        return;

    struct bid *const bids = dwa_calloc((size_t)dwa.size, sizeof(*bids));

    if (offered)
        memcpy(&own.key, record, key_len);
    dwa_check("armci_msg_sel", dowel_allgather(team, &own, bids, sizeof(own)));
    for (int rank = dwa.size - 1; rank >= 0; rank--)
        if (bids[rank].offered && (winner < 0 || (operation->op == DOWEL_MIN
                                                      ? is_less(&bids[rank], &bids[winner], kind)
                                                      : is_less(&bids[winner], &bids[rank], kind))))
            winner = rank;
    free(bids);
    if (winner >= 0)
        armci_msg_bcast(record, len, winner);
}

void armci_msg_sel(void *record, int len, char *op, int type, int offered)
{
    armci_msg_sel_scope(SCOPE_ALL, record, len, op, type, offered);
}
