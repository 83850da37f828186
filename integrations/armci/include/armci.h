/*
 * ARMCI on Dowel, with the ABI of ARMCI-MPI.
 *
 * proc is always a rank of the world. Sizes, strides and count[0] are in bytes. A mistake, such as
 * an address outside every allocation, is printed and aborts the job.
 */
#ifndef DOWEL_ARMCI_H
#define DOWEL_ARMCI_H

#include <mpi.h>

#define ARMCI_MPI 3
#define ARMCI_DOWEL 1

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* A profiler may define the first name, and call the second. */
#define ARMCI_PROFILED(result, name, parameters) \
    result ARMCI_##name parameters;              \
    result PARMCI_##name parameters

enum ARMCI_Acc_e {
    ARMCI_ACC_INT,
    ARMCI_ACC_LNG,
    ARMCI_ACC_FLT,
    ARMCI_ACC_DBL,
    ARMCI_ACC_CPL,
    ARMCI_ACC_DCP
};

enum ARMCI_Rmw_e { ARMCI_FETCH_AND_ADD, ARMCI_FETCH_AND_ADD_LONG, ARMCI_SWAP, ARMCI_SWAP_LONG };

enum armci_domain_e { ARMCI_DOMAIN_SMP };

typedef long armci_size_t;
typedef int armci_domain_t;

/* Its contents are the library's. */
typedef struct armci_hdl_s {
    int target;
    int aggregate;
} armci_hdl_t;

/* ptr_array_len pieces of one length. */
typedef struct {
    void **src_ptr_array;
    void **dst_ptr_array;
    int bytes;
    int ptr_array_len;
} armci_giov_t;

/* May be copied. Outside the group, comm is MPI_COMM_NULL, rank is -1 and size is 0. */
typedef struct {
    MPI_Comm comm;
    MPI_Comm noncoll_pgroup_comm;
    int *grp_to_abs;
    int *abs_to_grp;
    int rank;
    int size;
} ARMCI_Group;

/* clang-format off */

/* Starting and ending. MPI must be running. Calls nest. */
ARMCI_PROFILED(int, Init, (void));
ARMCI_PROFILED(int, Init_args, (int *argc, char ***argv));
ARMCI_PROFILED(int, Init_thread, (int level));
ARMCI_PROFILED(int, Init_thread_comm, (int level, MPI_Comm comm));
/* Unlike the others, it returns 1 once it has started, as Global Arrays expects. */
ARMCI_PROFILED(int, Init_mpi_comm, (MPI_Comm comm));
ARMCI_PROFILED(int, Initialized, (void));
ARMCI_PROFILED(int, Finalize, (void));
void ARMCI_Cleanup(void);
void ARMCI_Error(const char *message, int code);

/* Memory. An allocation that fails is printed, and returns 1 on every rank. */
ARMCI_PROFILED(int, Malloc, (void **bases, armci_size_t bytes));
ARMCI_PROFILED(int, Free, (void *base));
ARMCI_PROFILED(void *, Malloc_local, (armci_size_t bytes));
ARMCI_PROFILED(int, Free_local, (void *base));
ARMCI_PROFILED(int, Malloc_memdev, (void **bases, armci_size_t bytes, const char *device));
ARMCI_PROFILED(int, Malloc_group_memdev,
               (void **bases, armci_size_t bytes, ARMCI_Group *group, const char *device));
ARMCI_PROFILED(int, Free_memdev, (void *base));
int ARMCI_Malloc_group(void **bases, armci_size_t bytes, ARMCI_Group *group);
int ARMCI_Free_group(void *base, ARMCI_Group *group);
int ARMCI_Uses_shm(void);
int ARMCI_Uses_shm_grp(ARMCI_Group *group);
void ARMCI_Set_shm_limit(unsigned long bytes);

/* Completion. ARMCI_Test() returns 0 for an operation that is complete. */
ARMCI_PROFILED(void, Barrier, (void));
ARMCI_PROFILED(void, Fence, (int proc));
ARMCI_PROFILED(void, AllFence, (void));
ARMCI_PROFILED(void, Access_begin, (void *address));
ARMCI_PROFILED(void, Access_end, (void *address));
ARMCI_PROFILED(int, Wait, (armci_hdl_t *handle));
ARMCI_PROFILED(int, Test, (armci_hdl_t *handle));
ARMCI_PROFILED(int, WaitProc, (int proc));
ARMCI_PROFILED(int, WaitAll, (void));
void ARMCI_INIT_HANDLE(armci_hdl_t *handle);
void ARMCI_SET_AGGREGATE_HANDLE(armci_hdl_t *handle);
void ARMCI_UNSET_AGGREGATE_HANDLE(armci_hdl_t *handle);

/* Contiguous transfers. A non-blocking transfer of any shape may use its buffer until it ends: at
 * ARMCI_Wait(), or with a NULL handle at ARMCI_WaitAll(). */
ARMCI_PROFILED(int, Get, (void *src, void *dst, int bytes, int proc));
ARMCI_PROFILED(int, Put, (void *src, void *dst, int bytes, int proc));
ARMCI_PROFILED(int, Acc, (int type, void *scale, void *src, void *dst, int bytes, int proc));
ARMCI_PROFILED(int, NbGet, (void *src, void *dst, int bytes, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, NbPut, (void *src, void *dst, int bytes, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, NbAcc, (int type, void *scale, void *src, void *dst, int bytes, int proc,
                            armci_hdl_t *handle));
ARMCI_PROFILED(int, Put_flag, (void *src, void *dst, int bytes, int *flag, int value, int proc));
ARMCI_PROFILED(int, Rmw, (int op, void *local, void *remote, int value, int proc));
void ARMCI_Copy(void *src, void *dst, int bytes);

/* Strided transfers. There are `levels` strides on each side, and one count more. */
#define ARMCI_STRIDES \
    void *src, int src_strides[], void *dst, int dst_strides[], int count[], int levels
ARMCI_PROFILED(int, GetS, (ARMCI_STRIDES, int proc));
ARMCI_PROFILED(int, PutS, (ARMCI_STRIDES, int proc));
ARMCI_PROFILED(int, AccS, (int type, void *scale, ARMCI_STRIDES, int proc));
ARMCI_PROFILED(int, NbGetS, (ARMCI_STRIDES, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, NbPutS, (ARMCI_STRIDES, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, NbAccS, (int type, void *scale, ARMCI_STRIDES, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, PutS_flag, (ARMCI_STRIDES, int *flag, int value, int proc));
/* From local, strided memory into a packed buffer, and back. */
void armci_write_strided(void *strided, int levels, int strides[], int count[], char *packed);
void armci_read_strided(void *strided, int levels, int strides[], int count[], char *packed);

/* Vectors. */
ARMCI_PROFILED(int, GetV, (armci_giov_t *vectors, int count, int proc));
ARMCI_PROFILED(int, PutV, (armci_giov_t *vectors, int count, int proc));
ARMCI_PROFILED(int, AccV, (int type, void *scale, armci_giov_t *vectors, int count, int proc));
ARMCI_PROFILED(int, NbGetV, (armci_giov_t *vectors, int count, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, NbPutV, (armci_giov_t *vectors, int count, int proc, armci_hdl_t *handle));
ARMCI_PROFILED(int, NbAccV, (int type, void *scale, armci_giov_t *vectors, int count, int proc,
                             armci_hdl_t *handle));

/* Single values. */
#define ARMCI_VALUES(Type, type)                                                   \
    ARMCI_PROFILED(type, GetValue##Type, (void *src, int proc));                   \
    ARMCI_PROFILED(int, PutValue##Type, (type value, void *dst, int proc));        \
    ARMCI_PROFILED(int, NbPutValue##Type, (type value, void *dst, int proc, armci_hdl_t *handle))
ARMCI_VALUES(Int, int);
ARMCI_VALUES(Long, long);
ARMCI_VALUES(Float, float);
ARMCI_VALUES(Double, double);

/* Mutexes. Unlocking completes the caller's earlier writes. */
ARMCI_PROFILED(int, Create_mutexes, (int count));
ARMCI_PROFILED(int, Destroy_mutexes, (void));
ARMCI_PROFILED(void, Lock, (int mutex, int proc));
ARMCI_PROFILED(void, Unlock, (int mutex, int proc));

/* clang-format on */

/* Groups. Creating one is collective on its parent, whose ranks the list holds. */
void ARMCI_Group_create(int size, int *ranks, ARMCI_Group *group);
void ARMCI_Group_create_child(int size, int *ranks, ARMCI_Group *group, ARMCI_Group *parent);
void ARMCI_Group_free(ARMCI_Group *group);
int ARMCI_Group_rank(ARMCI_Group *group, int *rank);
void ARMCI_Group_size(ARMCI_Group *group, int *size);
void ARMCI_Group_set_default(ARMCI_Group *group);
void ARMCI_Group_get_default(ARMCI_Group *group);
void ARMCI_Group_get_world(ARMCI_Group *group);
int ARMCI_Absolute_id(ARMCI_Group *group, int rank);

/* Each rank is a domain of its own, so that callers never reach past ARMCI into another's memory.
 */
int armci_domain_nprocs(armci_domain_t domain, int id);
int armci_domain_id(armci_domain_t domain, int proc);
int armci_domain_glob_proc_id(armci_domain_t domain, int id, int local_proc);
int armci_domain_my_id(armci_domain_t domain);
int armci_domain_count(armci_domain_t domain);
int armci_domain_same_id(armci_domain_t domain, int proc);
int ARMCI_Same_node(int proc);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#include "message.h"

#endif
