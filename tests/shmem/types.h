/* The standard's tables again. They check the header's, inside which a generic call cannot expand.
 */
#ifndef TESTS_SHMEM_TYPES_H
#define TESTS_SHMEM_TYPES_H

/* clang-format off */
#define BITWISE_TYPES(X, A) \
    X(unsigned, _uint, A) X(unsigned long, _ulong, A) X(unsigned long long, _ulonglong, A) \
    X(int32_t, _int32, A) X(int64_t, _int64, A) X(uint32_t, _uint32, A) X(uint64_t, _uint64, A)
#define SIGNED_TYPES(X, A) X(int, _int, A) X(long, _long, A) X(long long, _longlong, A)
#define AMO_TYPES(X, A) \
    BITWISE_TYPES(X, A) SIGNED_TYPES(X, A) X(size_t, _size, A) X(ptrdiff_t, _ptrdiff, A)
#define EXTENDED_TYPES(X, A) AMO_TYPES(X, A) X(float, _float, A) X(double, _double, A)
#define WAIT_TYPES(X, A) AMO_TYPES(X, A) X(short, _short, A) X(unsigned short, _ushort, A)

#define REAL_TYPES(X, A) X(float, _float, A) X(double, _double, A) X(long double, _longdouble, A)
#define COMPLEX_TYPES(X, A) X(float _Complex, _complexf, A) X(double _Complex, _complexd, A)
#define AND_TYPES(X, A) \
    BITWISE_TYPES(X, A) X(unsigned char, _uchar, A) X(unsigned short, _ushort, A) \
    X(int8_t, _int8, A) X(int16_t, _int16, A) X(uint8_t, _uint8, A) X(uint16_t, _uint16, A) \
    X(size_t, _size, A)
#define RMA_TYPES(X, A) \
    AND_TYPES(X, A) SIGNED_TYPES(X, A) REAL_TYPES(X, A) X(char, _char, A) \
    X(signed char, _schar, A) X(short, _short, A) X(ptrdiff_t, _ptrdiff, A)
#define SUM_TYPES(X, A) RMA_TYPES(X, A) COMPLEX_TYPES(X, A)

#define SET_AND_TYPES(X, A) \
    SIGNED_TYPES(X, A) X(short, _short, A) X(unsigned char, _uchar, A) \
    X(unsigned short, _ushort, A) X(unsigned, _uint, A) X(unsigned long, _ulong, A)
#define SET_MAX_TYPES(X, A) SET_AND_TYPES(X, A) REAL_TYPES(X, A)
#define SET_SUM_TYPES(X, A) SET_MAX_TYPES(X, A) COMPLEX_TYPES(X, A)
/* clang-format on */

#endif
