/*
 * The types of OpenSHMEM's families. A table calls X(type, name, A) for each of its types. One
 * whose name ends in DISTINCT leaves out the typedefs of its other types, which _Generic would
 * refuse. Names begin with an underscore, so that no macro of the program's can replace them.
 */
#ifndef SHMEMI_TABLES_H
#define SHMEMI_TABLES_H

/* clang-format off */
#define SHMEMI_SIGNED(X, A) X(int, _int, A) X(long, _long, A) X(long long, _longlong, A)
#define SHMEMI_UNSIGNED(X, A) \
    X(unsigned int, _uint, A) X(unsigned long, _ulong, A) X(unsigned long long, _ulonglong, A)
#define SHMEMI_SHORT(X, A) X(short, _short, A) X(unsigned short, _ushort, A)
#define SHMEMI_REAL(X, A) X(float, _float, A) X(double, _double, A)
#define SHMEMI_COMPLEX(X, A) X(float _Complex, _complexf, A) X(double _Complex, _complexd, A)
#define SHMEMI_INT8_16(X, A) X(int8_t, _int8, A) X(int16_t, _int16, A)
#define SHMEMI_INT32_64(X, A) X(int32_t, _int32, A) X(int64_t, _int64, A)
#define SHMEMI_UINT8_16(X, A) X(uint8_t, _uint8, A) X(uint16_t, _uint16, A)
#define SHMEMI_UINT32_64(X, A) X(uint32_t, _uint32, A) X(uint64_t, _uint64, A)
#define SHMEMI_AMO_TYPEDEFS(X, A) \
    SHMEMI_INT32_64(X, A) SHMEMI_UINT32_64(X, A) X(size_t, _size, A) X(ptrdiff_t, _ptrdiff, A)

/* Atomics: the standard, the extended and the bitwise ones. */
#define SHMEMI_AMO_DISTINCT(X, A) SHMEMI_SIGNED(X, A) SHMEMI_UNSIGNED(X, A)
#define SHMEMI_AMO(X, A) SHMEMI_AMO_DISTINCT(X, A) SHMEMI_AMO_TYPEDEFS(X, A)
#define SHMEMI_EXTENDED_DISTINCT(X, A) SHMEMI_AMO_DISTINCT(X, A) SHMEMI_REAL(X, A)
#define SHMEMI_EXTENDED(X, A) SHMEMI_AMO(X, A) SHMEMI_REAL(X, A)
#define SHMEMI_BITWISE_DISTINCT(X, A) SHMEMI_UNSIGNED(X, A) SHMEMI_INT32_64(X, A)
#define SHMEMI_BITWISE(X, A) SHMEMI_BITWISE_DISTINCT(X, A) SHMEMI_UINT32_64(X, A)

/* Waits and tests. */
#define SHMEMI_WAIT_DISTINCT(X, A) SHMEMI_AMO_DISTINCT(X, A) SHMEMI_SHORT(X, A)
#define SHMEMI_WAIT(X, A) SHMEMI_AMO(X, A) SHMEMI_SHORT(X, A)

/* Transfers, the collectives that move data, and min and max. */
#define SHMEMI_RMA_DISTINCT(X, A) \
    SHMEMI_WAIT_DISTINCT(X, A) SHMEMI_REAL(X, A) X(long double, _longdouble, A) \
    X(char, _char, A) X(signed char, _schar, A) X(unsigned char, _uchar, A)
#define SHMEMI_RMA(X, A) \
    SHMEMI_RMA_DISTINCT(X, A) SHMEMI_AMO_TYPEDEFS(X, A) SHMEMI_INT8_16(X, A) SHMEMI_UINT8_16(X, A)

/* Sum and product; then and, or and xor. */
#define SHMEMI_SUM_DISTINCT(X, A) SHMEMI_RMA_DISTINCT(X, A) SHMEMI_COMPLEX(X, A)
#define SHMEMI_SUM(X, A) SHMEMI_RMA(X, A) SHMEMI_COMPLEX(X, A)
#define SHMEMI_AND_DISTINCT(X, A) \
    SHMEMI_BITWISE_DISTINCT(X, A) SHMEMI_INT8_16(X, A) \
    X(unsigned char, _uchar, A) X(unsigned short, _ushort, A)
#define SHMEMI_AND(X, A) \
    SHMEMI_AND_DISTINCT(X, A) SHMEMI_UINT8_16(X, A) SHMEMI_UINT32_64(X, A) X(size_t, _size, A)

/* Reductions on active sets. */
#define SHMEMI_SET_AND(X, A) SHMEMI_WAIT_DISTINCT(X, A) X(unsigned char, _uchar, A)
#define SHMEMI_SET_MAX(X, A) SHMEMI_SET_AND(X, A) SHMEMI_REAL(X, A) X(long double, _longdouble, A)
#define SHMEMI_SET_SUM(X, A) SHMEMI_SET_MAX(X, A) SHMEMI_COMPLEX(X, A)

/* Calls that are named for their elements' bits: X(bits). */
#define SHMEMI_SIZES(X) X(8) X(16) X(32) X(64) X(128)
#define SHMEMI_SET_SIZES(X) X(32) X(64)
/* clang-format on */

#endif
