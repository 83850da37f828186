/* C11's type-generic names. The type is that of the first pointer among the arguments. */
#ifndef SHMEMI_GENERIC_H
#define SHMEMI_GENERIC_H

/* clang-format off */
#define SHMEMI_CASE(T, N, OP) , T: shmem##N##OP
#define SHMEMI_CTX_CASE(T, N, OP) , T: shmem_ctx##N##OP
#define SHMEMI_PLAIN(TYPES, OP, P, ...) _Generic(*(P) TYPES(SHMEMI_CASE, OP))(P, __VA_ARGS__)
#define SHMEMI_ON_CTX(TYPES, OP, C, P, ...) \
    _Generic(*(P) TYPES(SHMEMI_CTX_CASE, OP))(C, P, __VA_ARGS__)
#define SHMEMI_ON_TEAM(TYPES, OP, T, P, ...) \
    _Generic(*(P) TYPES(SHMEMI_CASE, OP))(T, P, __VA_ARGS__)

/* A call of N arguments has one more if it begins with a context. */
#define SHMEMI_AFTER2(A, B, C, FORM, ...) FORM
#define SHMEMI_AFTER3(A, B, C, D, FORM, ...) FORM
#define SHMEMI_AFTER4(A, B, C, D, E, FORM, ...) FORM
#define SHMEMI_AFTER5(A, B, C, D, E, F, FORM, ...) FORM
#define SHMEMI_AFTER6(A, B, C, D, E, F, G, FORM, ...) FORM
#define SHMEMI_AFTER7(A, B, C, D, E, F, G, H, FORM, ...) FORM
#define SHMEMI_EITHER(N, TYPES, OP, ...) \
    SHMEMI_AFTER##N(__VA_ARGS__, SHMEMI_ON_CTX, SHMEMI_PLAIN, _)(TYPES, OP, __VA_ARGS__)

#define shmem_put(...) SHMEMI_EITHER(4, SHMEMI_RMA_DISTINCT, _put, __VA_ARGS__)
#define shmem_get(...) SHMEMI_EITHER(4, SHMEMI_RMA_DISTINCT, _get, __VA_ARGS__)
#define shmem_put_nbi(...) SHMEMI_EITHER(4, SHMEMI_RMA_DISTINCT, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) SHMEMI_EITHER(4, SHMEMI_RMA_DISTINCT, _get_nbi, __VA_ARGS__)
#define shmem_p(...) SHMEMI_EITHER(3, SHMEMI_RMA_DISTINCT, _p, __VA_ARGS__)
#define shmem_g(...) SHMEMI_EITHER(2, SHMEMI_RMA_DISTINCT, _g, __VA_ARGS__)
#define shmem_iput(...) SHMEMI_EITHER(6, SHMEMI_RMA_DISTINCT, _iput, __VA_ARGS__)
#define shmem_iget(...) SHMEMI_EITHER(6, SHMEMI_RMA_DISTINCT, _iget, __VA_ARGS__)
#define shmem_put_signal(...) SHMEMI_EITHER(7, SHMEMI_RMA_DISTINCT, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) \
    SHMEMI_EITHER(7, SHMEMI_RMA_DISTINCT, _put_signal_nbi, __VA_ARGS__)

#define shmem_atomic_fetch(...) \
    SHMEMI_EITHER(2, SHMEMI_EXTENDED_DISTINCT, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) \
    SHMEMI_EITHER(3, SHMEMI_EXTENDED_DISTINCT, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) SHMEMI_EITHER(3, SHMEMI_EXTENDED_DISTINCT, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) SHMEMI_EITHER(3, SHMEMI_EXTENDED_DISTINCT, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) \
    SHMEMI_EITHER(4, SHMEMI_EXTENDED_DISTINCT, _atomic_swap_nbi, __VA_ARGS__)

#define shmem_atomic_compare_swap(...) \
    SHMEMI_EITHER(4, SHMEMI_AMO_DISTINCT, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) \
    SHMEMI_EITHER(5, SHMEMI_AMO_DISTINCT, _atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) SHMEMI_EITHER(2, SHMEMI_AMO_DISTINCT, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) \
    SHMEMI_EITHER(2, SHMEMI_AMO_DISTINCT, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) \
    SHMEMI_EITHER(3, SHMEMI_AMO_DISTINCT, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_add(...) SHMEMI_EITHER(3, SHMEMI_AMO_DISTINCT, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) \
    SHMEMI_EITHER(3, SHMEMI_AMO_DISTINCT, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) \
    SHMEMI_EITHER(4, SHMEMI_AMO_DISTINCT, _atomic_fetch_add_nbi, __VA_ARGS__)

#define shmem_atomic_and(...) SHMEMI_EITHER(3, SHMEMI_BITWISE_DISTINCT, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) \
    SHMEMI_EITHER(3, SHMEMI_BITWISE_DISTINCT, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) \
    SHMEMI_EITHER(4, SHMEMI_BITWISE_DISTINCT, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) SHMEMI_EITHER(3, SHMEMI_BITWISE_DISTINCT, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) \
    SHMEMI_EITHER(3, SHMEMI_BITWISE_DISTINCT, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) \
    SHMEMI_EITHER(4, SHMEMI_BITWISE_DISTINCT, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) SHMEMI_EITHER(3, SHMEMI_BITWISE_DISTINCT, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) \
    SHMEMI_EITHER(3, SHMEMI_BITWISE_DISTINCT, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) \
    SHMEMI_EITHER(4, SHMEMI_BITWISE_DISTINCT, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_wait_until(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_any(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_some(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) \
    SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) \
    SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) \
    SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test, __VA_ARGS__)
#define shmem_test_all(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test_all, __VA_ARGS__)
#define shmem_test_any(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test_any, __VA_ARGS__)
#define shmem_test_some(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test_some, __VA_ARGS__)
#define shmem_test_all_vector(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test_all_vector, __VA_ARGS__)
#define shmem_test_any_vector(...) SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test_any_vector, __VA_ARGS__)
#define shmem_test_some_vector(...) \
    SHMEMI_PLAIN(SHMEMI_WAIT_DISTINCT, _test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _broadcast, __VA_ARGS__)
#define shmem_collect(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _collect, __VA_ARGS__)
#define shmem_fcollect(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _alltoalls, __VA_ARGS__)
#define shmem_max_reduce(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _max_reduce, __VA_ARGS__)
#define shmem_min_reduce(...) SHMEMI_ON_TEAM(SHMEMI_RMA_DISTINCT, _min_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) SHMEMI_ON_TEAM(SHMEMI_SUM_DISTINCT, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) SHMEMI_ON_TEAM(SHMEMI_SUM_DISTINCT, _prod_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) SHMEMI_ON_TEAM(SHMEMI_AND_DISTINCT, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) SHMEMI_ON_TEAM(SHMEMI_AND_DISTINCT, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) SHMEMI_ON_TEAM(SHMEMI_AND_DISTINCT, _xor_reduce, __VA_ARGS__)

/* On a team, or on an active set. */
#define shmem_sync(...) \
    SHMEMI_AFTER3(__VA_ARGS__, shmem_sync, _, _, shmem_team_sync, _)(__VA_ARGS__)

/* Deprecated. */
#define shmem_fetch(...) SHMEMI_PLAIN(SHMEMI_EXTENDED_DISTINCT, _fetch, __VA_ARGS__)
#define shmem_set(...) SHMEMI_PLAIN(SHMEMI_EXTENDED_DISTINCT, _set, __VA_ARGS__)
#define shmem_swap(...) SHMEMI_PLAIN(SHMEMI_EXTENDED_DISTINCT, _swap, __VA_ARGS__)
#define shmem_cswap(...) SHMEMI_PLAIN(SHMEMI_AMO_DISTINCT, _cswap, __VA_ARGS__)
#define shmem_inc(...) SHMEMI_PLAIN(SHMEMI_AMO_DISTINCT, _inc, __VA_ARGS__)
#define shmem_finc(...) SHMEMI_PLAIN(SHMEMI_AMO_DISTINCT, _finc, __VA_ARGS__)
#define shmem_add(...) SHMEMI_PLAIN(SHMEMI_AMO_DISTINCT, _add, __VA_ARGS__)
#define shmem_fadd(...) SHMEMI_PLAIN(SHMEMI_AMO_DISTINCT, _fadd, __VA_ARGS__)
/* clang-format on */

#endif
