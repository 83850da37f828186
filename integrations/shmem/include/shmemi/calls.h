/*
 * Every function. shmem.h and pshmem.h each include this once, with SHMEMI_FN(type, name) defined
 * to begin a declaration. Parameters have no names, which a program's macros could replace.
 */

/* clang-format off */

/* Starting, ending and asking. */
SHMEMI_FN(void, shmem_init)(void);
SHMEMI_FN(int, shmem_init_thread)(int, int *);
SHMEMI_FN(void, shmem_finalize)(void);
SHMEMI_FN(void, shmem_global_exit)(int) SHMEMI_NORETURN;
SHMEMI_FN(void, shmem_query_thread)(int *);
SHMEMI_FN(int, shmem_my_pe)(void);
SHMEMI_FN(int, shmem_n_pes)(void);
SHMEMI_FN(int, shmem_pe_accessible)(int);
SHMEMI_FN(int, shmem_addr_accessible)(const void *, int);
SHMEMI_FN(void *, shmem_ptr)(const void *, int);
SHMEMI_FN(void, shmem_info_get_version)(int *, int *);
SHMEMI_FN(void, shmem_info_get_name)(char *);
SHMEMI_FN(void, shmem_pcontrol)(int, ...);

/* The symmetric heap. */
SHMEMI_FN(void *, shmem_malloc)(size_t);
SHMEMI_FN(void *, shmem_malloc_with_hints)(size_t, long);
SHMEMI_FN(void *, shmem_calloc)(size_t, size_t);
SHMEMI_FN(void *, shmem_align)(size_t, size_t);
SHMEMI_FN(void *, shmem_realloc)(void *, size_t);
SHMEMI_FN(void, shmem_free)(void *);

/* Teams and contexts. */
SHMEMI_FN(int, shmem_team_my_pe)(shmem_team_t);
SHMEMI_FN(int, shmem_team_n_pes)(shmem_team_t);
SHMEMI_FN(int, shmem_team_get_config)(shmem_team_t, long, shmem_team_config_t *);
SHMEMI_FN(int, shmem_team_translate_pe)(shmem_team_t, int, shmem_team_t);
SHMEMI_FN(int, shmem_team_split_strided)(shmem_team_t, int, int, int,
                                         const shmem_team_config_t *, long, shmem_team_t *);
SHMEMI_FN(int, shmem_team_split_2d)(shmem_team_t, int,
                                    const shmem_team_config_t *, long, shmem_team_t *,
                                    const shmem_team_config_t *, long, shmem_team_t *);
SHMEMI_FN(void, shmem_team_destroy)(shmem_team_t);
SHMEMI_FN(void *, shmem_team_ptr)(shmem_team_t, const void *, int); /* From OpenSHMEM 1.6. */
SHMEMI_FN(int, shmem_ctx_create)(long, shmem_ctx_t *);
SHMEMI_FN(int, shmem_team_create_ctx)(shmem_team_t, long, shmem_ctx_t *);
SHMEMI_FN(void, shmem_ctx_destroy)(shmem_ctx_t);
SHMEMI_FN(int, shmem_ctx_get_team)(shmem_ctx_t, shmem_team_t *);

/* A call on a PE, which is its last parameter, and its twin that takes a context first. */
#define SHMEMI_PAIR(R, N, ...) \
    SHMEMI_FN(R, shmem##N)(__VA_ARGS__, int); \
    SHMEMI_FN(R, shmem_ctx##N)(shmem_ctx_t, __VA_ARGS__, int);

/* Transfers. */
#define SHMEMI_CONTIGUOUS(T, PUT, GET) \
    SHMEMI_PAIR(void, PUT, T *, const T *, size_t) \
    SHMEMI_PAIR(void, GET, T *, const T *, size_t) \
    SHMEMI_PAIR(void, PUT##_nbi, T *, const T *, size_t) \
    SHMEMI_PAIR(void, GET##_nbi, T *, const T *, size_t) \
    SHMEMI_PAIR(void, PUT##_signal, T *, const T *, size_t, uint64_t *, uint64_t, int) \
    SHMEMI_PAIR(void, PUT##_signal_nbi, T *, const T *, size_t, uint64_t *, uint64_t, int)
#define SHMEMI_STRIDED(T, PUT, GET) \
    SHMEMI_PAIR(void, PUT, T *, const T *, ptrdiff_t, ptrdiff_t, size_t) \
    SHMEMI_PAIR(void, GET, T *, const T *, ptrdiff_t, ptrdiff_t, size_t)
#define SHMEMI_X(T, N, A) \
    SHMEMI_CONTIGUOUS(T, N##_put, N##_get) \
    SHMEMI_STRIDED(T, N##_iput, N##_iget) \
    SHMEMI_PAIR(void, N##_p, T *, T) \
    SHMEMI_PAIR(T, N##_g, const T *)
SHMEMI_RMA(SHMEMI_X, _)
#undef SHMEMI_X
#define SHMEMI_X(B) SHMEMI_CONTIGUOUS(void, _put##B, _get##B) SHMEMI_STRIDED(void, _iput##B, _iget##B)
SHMEMI_SIZES(SHMEMI_X)
#undef SHMEMI_X
SHMEMI_CONTIGUOUS(void, _putmem, _getmem)
#undef SHMEMI_CONTIGUOUS
#undef SHMEMI_STRIDED

/* Atomics. */
#define SHMEMI_X(T, N, A) \
    SHMEMI_PAIR(T, N##_atomic_fetch, const T *) \
    SHMEMI_PAIR(void, N##_atomic_fetch_nbi, T *, const T *) \
    SHMEMI_PAIR(void, N##_atomic_set, T *, T) \
    SHMEMI_PAIR(T, N##_atomic_swap, T *, T) \
    SHMEMI_PAIR(void, N##_atomic_swap_nbi, T *, T *, T)
SHMEMI_EXTENDED(SHMEMI_X, _)
#undef SHMEMI_X
#define SHMEMI_X(T, N, A) \
    SHMEMI_PAIR(T, N##_atomic_compare_swap, T *, T, T) \
    SHMEMI_PAIR(void, N##_atomic_compare_swap_nbi, T *, T *, T, T) \
    SHMEMI_PAIR(void, N##_atomic_inc, T *) \
    SHMEMI_PAIR(T, N##_atomic_fetch_inc, T *) \
    SHMEMI_PAIR(void, N##_atomic_fetch_inc_nbi, T *, T *)
SHMEMI_AMO(SHMEMI_X, _)
#undef SHMEMI_X
#define SHMEMI_X(T, N, OP) \
    SHMEMI_PAIR(void, N##_atomic##OP, T *, T) \
    SHMEMI_PAIR(T, N##_atomic_fetch##OP, T *, T) \
    SHMEMI_PAIR(void, N##_atomic_fetch##OP##_nbi, T *, T *, T)
SHMEMI_AMO(SHMEMI_X, _add)
SHMEMI_BITWISE(SHMEMI_X, _and)
SHMEMI_BITWISE(SHMEMI_X, _or)
SHMEMI_BITWISE(SHMEMI_X, _xor)
#undef SHMEMI_X
#undef SHMEMI_PAIR

/* Ordering, and locks. */
SHMEMI_FN(void, shmem_fence)(void);
SHMEMI_FN(void, shmem_ctx_fence)(shmem_ctx_t);
SHMEMI_FN(void, shmem_quiet)(void);
SHMEMI_FN(void, shmem_ctx_quiet)(shmem_ctx_t);
SHMEMI_FN(void, shmem_set_lock)(long *);
SHMEMI_FN(int, shmem_test_lock)(long *);
SHMEMI_FN(void, shmem_clear_lock)(long *);

/* Waits and tests. */
#define SHMEMI_MANY(R, T, N) \
    SHMEMI_FN(R, shmem##N##_all)(T *, size_t, const int *, int, T); \
    SHMEMI_FN(size_t, shmem##N##_any)(T *, size_t, const int *, int, T); \
    SHMEMI_FN(size_t, shmem##N##_some)(T *, size_t, size_t *, const int *, int, T); \
    SHMEMI_FN(R, shmem##N##_all_vector)(T *, size_t, const int *, int, T *); \
    SHMEMI_FN(size_t, shmem##N##_any_vector)(T *, size_t, const int *, int, T *); \
    SHMEMI_FN(size_t, shmem##N##_some_vector)(T *, size_t, size_t *, const int *, int, T *);
#define SHMEMI_X(T, N, A) \
    SHMEMI_FN(void, shmem##N##_wait_until)(T *, int, T); \
    SHMEMI_FN(int, shmem##N##_test)(T *, int, T); \
    SHMEMI_MANY(void, T, N##_wait_until) \
    SHMEMI_MANY(int, T, N##_test)
SHMEMI_WAIT(SHMEMI_X, _)
#undef SHMEMI_X
#undef SHMEMI_MANY
SHMEMI_FN(uint64_t, shmem_signal_fetch)(const uint64_t *);
SHMEMI_FN(uint64_t, shmem_signal_wait_until)(uint64_t *, int, uint64_t);

/* Collectives on teams. */
SHMEMI_FN(void, shmem_barrier_all)(void);
SHMEMI_FN(void, shmem_sync_all)(void);
SHMEMI_FN(int, shmem_team_sync)(shmem_team_t);
#define SHMEMI_X(T, N, MEM) \
    SHMEMI_FN(int, shmem##N##_broadcast##MEM)(shmem_team_t, T *, const T *, size_t, int); \
    SHMEMI_FN(int, shmem##N##_collect##MEM)(shmem_team_t, T *, const T *, size_t); \
    SHMEMI_FN(int, shmem##N##_fcollect##MEM)(shmem_team_t, T *, const T *, size_t); \
    SHMEMI_FN(int, shmem##N##_alltoall##MEM)(shmem_team_t, T *, const T *, size_t); \
    SHMEMI_FN(int, shmem##N##_alltoalls##MEM)(shmem_team_t, T *, const T *, ptrdiff_t, ptrdiff_t, \
                                              size_t);
SHMEMI_RMA(SHMEMI_X, )
SHMEMI_X(void, , mem)
#undef SHMEMI_X
#define SHMEMI_X(T, N, OP) \
    SHMEMI_FN(int, shmem##N##OP##_reduce)(shmem_team_t, T *, const T *, size_t);
SHMEMI_AND(SHMEMI_X, _and)
SHMEMI_AND(SHMEMI_X, _or)
SHMEMI_AND(SHMEMI_X, _xor)
SHMEMI_RMA(SHMEMI_X, _max)
SHMEMI_RMA(SHMEMI_X, _min)
SHMEMI_SUM(SHMEMI_X, _sum)
SHMEMI_SUM(SHMEMI_X, _prod)
#undef SHMEMI_X

/* Deprecated: collectives on active sets. */
SHMEMI_FN(void, shmem_barrier)(int, int, int, long *);
SHMEMI_FN(void, shmem_sync)(int, int, int, long *);
#define SHMEMI_X(B) \
    SHMEMI_FN(void, shmem_broadcast##B)(void *, const void *, size_t, int, int, int, int, long *); \
    SHMEMI_FN(void, shmem_collect##B)(void *, const void *, size_t, int, int, int, long *); \
    SHMEMI_FN(void, shmem_fcollect##B)(void *, const void *, size_t, int, int, int, long *); \
    SHMEMI_FN(void, shmem_alltoall##B)(void *, const void *, size_t, int, int, int, long *); \
    SHMEMI_FN(void, shmem_alltoalls##B)(void *, const void *, ptrdiff_t, ptrdiff_t, size_t, \
                                        int, int, int, long *);
SHMEMI_SET_SIZES(SHMEMI_X)
#undef SHMEMI_X
#define SHMEMI_X(T, N, OP) \
    SHMEMI_FN(void, shmem##N##OP##_to_all)(T *, const T *, int, int, int, int, T *, long *);
SHMEMI_SET_AND(SHMEMI_X, _and)
SHMEMI_SET_AND(SHMEMI_X, _or)
SHMEMI_SET_AND(SHMEMI_X, _xor)
SHMEMI_SET_MAX(SHMEMI_X, _max)
SHMEMI_SET_MAX(SHMEMI_X, _min)
SHMEMI_SET_SUM(SHMEMI_X, _sum)
SHMEMI_SET_SUM(SHMEMI_X, _prod)
#undef SHMEMI_X

/* Deprecated: older names. Programs use them for the types that came later, too. */
SHMEMI_FN(void, start_pes)(int);
SHMEMI_FN(int, _my_pe)(void);
SHMEMI_FN(int, _num_pes)(void);
SHMEMI_FN(void *, shmalloc)(size_t);
SHMEMI_FN(void *, shmemalign)(size_t, size_t);
SHMEMI_FN(void *, shrealloc)(void *, size_t);
SHMEMI_FN(void, shfree)(void *);
SHMEMI_FN(long, shmem_swap)(long *, long, int);
SHMEMI_FN(void, shmem_wait)(long *, long);
SHMEMI_FN(void, shmem_wait_until)(long *, int, long);
#define SHMEMI_X(T, N, A) SHMEMI_FN(void, shmem##N##_wait)(T *, T);
SHMEMI_WAIT(SHMEMI_X, _)
#undef SHMEMI_X
#define SHMEMI_X(T, N, A) \
    SHMEMI_FN(T, shmem##N##_fetch)(const T *, int); \
    SHMEMI_FN(void, shmem##N##_set)(T *, T, int); \
    SHMEMI_FN(T, shmem##N##_swap)(T *, T, int);
SHMEMI_EXTENDED(SHMEMI_X, _)
#undef SHMEMI_X
#define SHMEMI_X(T, N, A) \
    SHMEMI_FN(T, shmem##N##_cswap)(T *, T, T, int); \
    SHMEMI_FN(void, shmem##N##_inc)(T *, int); \
    SHMEMI_FN(T, shmem##N##_finc)(T *, int); \
    SHMEMI_FN(void, shmem##N##_add)(T *, T, int); \
    SHMEMI_FN(T, shmem##N##_fadd)(T *, T, int);
SHMEMI_AMO(SHMEMI_X, _)
#undef SHMEMI_X

/* clang-format on */
