/* Reductions: Dowel's on a team; the layer's own on an active set, and for long double. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "segment.h"
#include "stall.h"
#include "tree.h"

enum { LONG_DOUBLE = 0 }; /* Beside enum dowel_type. */

/* As Dowel's: integers wrap, and a NaN is passed on. */
/* clang-format off */
#define EACH(T, RESULT) \
    for (size_t i = 0; i < len / sizeof(T); i++) { \
        const T a = ((T *)sum)[i], b = ((const T *)terms)[i]; \
        ((T *)sum)[i] = (T)(RESULT); \
    } \
    break
#define COMBINE(NAME, CASES) \
    static void NAME(void *sum, const void *terms, size_t len, enum dowel_op op) \
    { switch (op) { CASES; default: break; } }
#define ARITHMETIC(T, WIDE) \
    case DOWEL_SUM: EACH(T, (WIDE)a + (WIDE)b); \
    case DOWEL_PRODUCT: EACH(T, (WIDE)a * (WIDE)b)
#define REAL(T) \
    ARITHMETIC(T, T); \
    case DOWEL_MIN: EACH(T, b < a || isnan(b) ? b : a); \
    case DOWEL_MAX: EACH(T, b > a || isnan(b) ? b : a)
#define INTEGER(T) \
    ARITHMETIC(T, uint64_t); \
    case DOWEL_MIN: EACH(T, b < a ? b : a); \
    case DOWEL_MAX: EACH(T, b > a ? b : a); \
    case DOWEL_AND: EACH(T, a & b); \
    case DOWEL_OR: EACH(T, a | b); \
    case DOWEL_XOR: EACH(T, a ^ b)

COMBINE(combine_uint8, INTEGER(uint8_t))
COMBINE(combine_int16, INTEGER(int16_t))
COMBINE(combine_uint16, INTEGER(uint16_t))
COMBINE(combine_int32, INTEGER(int32_t))
COMBINE(combine_uint32, INTEGER(uint32_t))
COMBINE(combine_int64, INTEGER(int64_t))
COMBINE(combine_uint64, INTEGER(uint64_t))
COMBINE(combine_float, REAL(float))
COMBINE(combine_double, REAL(double))
COMBINE(combine_long_double, REAL(long double))
COMBINE(combine_complex_float, ARITHMETIC(float _Complex, float _Complex))
COMBINE(combine_complex_double, ARITHMETIC(double _Complex, double _Complex))

/* No call on an active set takes a signed byte. */
static const struct {
    size_t width;
    dws_combine_fn *combine;
} types[] = {
    [DOWEL_INT8] = {1, NULL},
    [DOWEL_UINT8] = {1, combine_uint8},
    [DOWEL_INT16] = {2, combine_int16},
    [DOWEL_UINT16] = {2, combine_uint16},
    [DOWEL_INT32] = {4, combine_int32},
    [DOWEL_UINT32] = {4, combine_uint32},
    [DOWEL_INT64] = {8, combine_int64},
    [DOWEL_UINT64] = {8, combine_uint64},
    [DOWEL_FLOAT] = {4, combine_float},
    [DOWEL_DOUBLE] = {8, combine_double},
    [DOWEL_COMPLEX_FLOAT] = {8, combine_complex_float},
    [DOWEL_COMPLEX_DOUBLE] = {16, combine_complex_double},
    [LONG_DOUBLE] = {sizeof(long double), combine_long_double},
};
/* clang-format on */

DWS_INLINE int reduce(const char *call, struct dws_group *group, void *dest, const void *source,
                      size_t count, int type, enum dowel_op op)
{
    const size_t len = dws_bytes(count, types[type].width);

    if (!group || !len)
        return group ? 0 : -1;
    dws_locate(call, dest, len, dws.pe);
    if (group->team)
        dws_enter(group);
    if (group->team && type != LONG_DOUBLE) {
        dws_check(call,
                  dowel_allreduce(group->team, source, dest, count, (enum dowel_type)type, op));
        return 0;
    }
    if (!group->channel)
        group->channel = dws_channel_open(call, group->team);
    memmove(dest, source, len);
    dws_tree_allreduce(call, group, dest, len, types[type].combine, op);
    return 0;
}

DWS_NOINLINE static int reduce_on_team(shmem_team_t team, void *dest, const void *source,
                                       size_t count, int type, enum dowel_op op, const char *call)
{
    return reduce(call, dws_team_group(call, team), dest, source, count, type, op);
}

DWS_NOINLINE static void reduce_on_set(void *dest, const void *source, int count, int start,
                                       int log_stride, int size, int type, enum dowel_op op,
                                       const char *call)
{
    struct dws_group set;

    if (count < 0)
        dws_die(call, "nreduce is %d", count);
    reduce(call, dws_set_group(call, start, log_stride, size, &set), dest, source, (size_t)count,
           type, op);
}

/* clang-format off */
#define TYPE_OF(T) _Generic((T)0, \
    char: CHAR_MIN < 0 ? DOWEL_INT8 : DOWEL_UINT8, \
    signed char: DOWEL_INT8, unsigned char: DOWEL_UINT8, \
    short: DOWEL_INT16, unsigned short: DOWEL_UINT16, \
    int: DOWEL_INT32, unsigned: DOWEL_UINT32, \
    long: DOWEL_INT64, unsigned long: DOWEL_UINT64, \
    long long: DOWEL_INT64, unsigned long long: DOWEL_UINT64, \
    float: DOWEL_FLOAT, double: DOWEL_DOUBLE, long double: LONG_DOUBLE, \
    float _Complex: DOWEL_COMPLEX_FLOAT, double _Complex: DOWEL_COMPLEX_DOUBLE)
#define OP_and DOWEL_AND
#define OP_or DOWEL_OR
#define OP_xor DOWEL_XOR
#define OP_max DOWEL_MAX
#define OP_min DOWEL_MIN
#define OP_sum DOWEL_SUM
#define OP_prod DOWEL_PRODUCT

#define ON_TEAM(T, N, NAME) \
    DWS_DEFINE(int, shmem##N##NAME##_reduce, shmem_team_t team, T *dest, const T *source, \
               size_t nreduce) \
    { return reduce_on_team(team, dest, source, nreduce, TYPE_OF(T), OP##NAME, DWS_CALL); }
#define ON_SET(T, N, NAME) \
    DWS_DEFINE(void, shmem##N##NAME##_to_all, T *dest, const T *source, int nreduce, int start, \
               int log_stride, int size, T *work __attribute__((unused)), \
               long *sync __attribute__((unused))) \
    { reduce_on_set(dest, source, nreduce, start, log_stride, size, TYPE_OF(T), OP##NAME, DWS_CALL); }

SHMEMI_AND(ON_TEAM, _and) SHMEMI_SET_AND(ON_SET, _and)
SHMEMI_AND(ON_TEAM, _or) SHMEMI_SET_AND(ON_SET, _or)
SHMEMI_AND(ON_TEAM, _xor) SHMEMI_SET_AND(ON_SET, _xor)
SHMEMI_RMA(ON_TEAM, _max) SHMEMI_SET_MAX(ON_SET, _max)
SHMEMI_RMA(ON_TEAM, _min) SHMEMI_SET_MAX(ON_SET, _min)
SHMEMI_SUM(ON_TEAM, _sum) SHMEMI_SET_SUM(ON_SET, _sum)
SHMEMI_SUM(ON_TEAM, _prod) SHMEMI_SET_SUM(ON_SET, _prod)
    /* clang-format on */
