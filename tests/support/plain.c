#include "plain.h"

#include "expect.h"

size_t plain_size(enum dowel_type type)
{
    if (type >= DOWEL_INT8)
        return type <= DOWEL_UINT8 ? 1 : 2;
    if (type == DOWEL_INT32 || type == DOWEL_UINT32 || type == DOWEL_FLOAT)
        return 4;
    return type == DOWEL_COMPLEX_DOUBLE ? 16 : 8;
}

bool plain_is_integer(enum dowel_type type)
{
    return type <= DOWEL_INT64 || type >= DOWEL_UINT32;
}

/* As 64 bits that have the same order, if those are taken as unsigned. The CPU is little-endian. */
static uint64_t ordered(const char *integer, enum dowel_type type)
{
    const bool is_signed =
        type == DOWEL_INT8 || type == DOWEL_INT16 || type == DOWEL_INT32 || type == DOWEL_INT64;
    uint64_t bits = 0;

    memcpy(&bits, integer, plain_size(type));
    return bits ^ (uint64_t)is_signed << (8 * plain_size(type) - 1);
}

static void add_narrow(char *dst, const char *src, size_t size, const void *scale)
{
    uint32_t sum = 0;
    uint32_t x = 0;
    uint32_t k = 1;

    memcpy(&sum, dst, size);
    memcpy(&x, src, size);
    if (scale)
        memcpy(&k, scale, size);
    sum += x * k;
    memcpy(dst, &sum, size);
}

#define ADD_ONE(T, parts)                                                                 \
    do {                                                                                  \
        T sum[2] = {0};                                                                   \
        T x[2] = {0};                                                                     \
        T k[2] = {0};                                                                     \
        memcpy(sum, dst, (parts) * sizeof(T));                                            \
        memcpy(x, src, (parts) * sizeof(T));                                              \
        if (scale)                                                                        \
            memcpy(k, scale, (parts) * sizeof(T));                                        \
        sum[0] += !scale ? x[0] : (parts) == 1 ? x[0] * k[0] : x[0] * k[0] - x[1] * k[1]; \
        sum[1] += !scale ? x[1] : x[1] * k[0] + x[0] * k[1];                              \
        memcpy(dst, sum, (parts) * sizeof(T));                                            \
    } while (0)

static void add_one(char *dst, const char *src, enum dowel_type type, const void *scale)
{
    const size_t parts = type == DOWEL_COMPLEX_FLOAT || type == DOWEL_COMPLEX_DOUBLE ? 2 : 1;

    if (type >= DOWEL_INT8)
        add_narrow(dst, src, plain_size(type), scale);
    else if (type == DOWEL_INT32 || type == DOWEL_UINT32)
        ADD_ONE(uint32_t, parts);
    else if (type == DOWEL_INT64 || type == DOWEL_UINT64)
        ADD_ONE(uint64_t, parts);
    else if (type == DOWEL_FLOAT || type == DOWEL_COMPLEX_FLOAT)
        ADD_ONE(float, parts);
    else
        ADD_ONE(double, parts);
}

void plain_add(void *dst, const void *src, size_t count, enum dowel_type type, const void *scale)
{
    const size_t size = plain_size(type);

    for (size_t i = 0; i < count; i++)
        add_one((char *)dst + i * size, (const char *)src + i * size, type, scale);
}

bool plain_combines(enum dowel_type type, enum dowel_op op)
{
    return op <= (plain_is_integer(type) ? DOWEL_XOR
                  : type <= DOWEL_DOUBLE ? DOWEL_MAX
                                         : DOWEL_PRODUCT);
}

#define PICK(T)                                                              \
    do {                                                                     \
        T a;                                                                 \
        T b;                                                                 \
        memcpy(&a, dst, sizeof(a));                                          \
        memcpy(&b, src, sizeof(b));                                          \
        memcpy(dst, (op == DOWEL_MIN ? a < b : a > b) ? &a : &b, sizeof(a)); \
    } while (0)

static void combine_one(char *dst, const char *src, enum dowel_type type, enum dowel_op op)
{
    char product[16] = {0};

    if (op == DOWEL_SUM) {
        add_one(dst, src, type, NULL);
    } else if (op == DOWEL_PRODUCT) {
        add_one(product, dst, type, src);
        memcpy(dst, product, plain_size(type));
    } else if (op >= DOWEL_AND) {
        for (size_t i = 0; i < plain_size(type); i++)
            dst[i] = (char)(op == DOWEL_AND  ? dst[i] & src[i]
                            : op == DOWEL_OR ? dst[i] | src[i]
                                             : dst[i] ^ src[i]);
    } else if (plain_is_integer(type)) {
        if ((ordered(src, type) < ordered(dst, type)) == (op == DOWEL_MIN))
            memcpy(dst, src, plain_size(type));
    } else if (type == DOWEL_FLOAT) {
        PICK(float);
    } else {
        PICK(double);
    }
}

void plain_combine(void *dst, const void *src, size_t count, enum dowel_type type, enum dowel_op op)
{
    for (size_t at = 0; at < count * plain_size(type); at += plain_size(type))
        combine_one((char *)dst + at, (const char *)src + at, type, op);
}

bool plain_equal(const void *a, const void *b, size_t count, enum dowel_type type)
{
    for (size_t at = 0; at < count * plain_size(type); at += plain_size(type)) {
        char values[2][16] = {{0}};

        /* Adding to zero makes a negative zero positive. */
        add_one(values[0], (const char *)a + at, type, NULL);
        add_one(values[1], (const char *)b + at, type, NULL);
        if (memcmp(values[0], values[1], sizeof(values[0])) != 0)
            return false;
    }
    return true;
}

void plain_fill(void *dst, size_t count, enum dowel_type type, uint64_t *random)
{
    const bool single = type == DOWEL_FLOAT || type == DOWEL_COMPLEX_FLOAT;
    const size_t step = plain_is_integer(type) ? plain_size(type) : single ? 4 : 8;

    for (size_t at = 0; at < count * plain_size(type); at += step) {
        const uint64_t bits = random_next(random);
        const double wide = (double)(int32_t)bits / 3e8;
        const float narrow = (float)wide;
        const void *const real = single ? (const void *)&narrow : &wide;

        memcpy((char *)dst + at, plain_is_integer(type) ? &bits : real, step);
    }
}

void plain_change(void *integer, const struct dowel_change *change)
{
    const uint64_t value = (uint64_t)change->value;
    const bool matches = memcmp(integer, &change->expected, change->width) == 0;
    uint64_t old = 0;

    memcpy(&old, integer, change->width);

    const uint64_t results[] = {
        [DOWEL_ATOMIC_FETCH] = old,       [DOWEL_ATOMIC_ADD] = old + value,
        [DOWEL_ATOMIC_SWAP] = value,      [DOWEL_ATOMIC_COMPARE_SWAP] = matches ? value : old,
        [DOWEL_ATOMIC_AND] = old & value, [DOWEL_ATOMIC_OR] = old | value,
        [DOWEL_ATOMIC_XOR] = old ^ value};

    memcpy(integer, &results[change->op], change->width);
}
