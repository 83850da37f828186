/* Prints what a program compiles in from the headers, whichever runtime's they are. */
#include <armci.h>
#include <stddef.h>
#include <stdio.h>

#define SHOW(value) printf("%s %ld\n", #value, (long)(value))
#define MEMBER(type, member) \
    (SHOW(offsetof(type, member)), SHOW(sizeof(__typeof__(((type *)0)->member))))

int main(void)
{
    SHOW(sizeof(ARMCI_Group)), SHOW(_Alignof(ARMCI_Group));
    MEMBER(ARMCI_Group, comm), MEMBER(ARMCI_Group, noncoll_pgroup_comm);
    MEMBER(ARMCI_Group, grp_to_abs), MEMBER(ARMCI_Group, abs_to_grp);
    MEMBER(ARMCI_Group, rank), MEMBER(ARMCI_Group, size);
    SHOW(sizeof(armci_hdl_t)), SHOW(_Alignof(armci_hdl_t));
    SHOW(sizeof(armci_giov_t));
    MEMBER(armci_giov_t, src_ptr_array), MEMBER(armci_giov_t, dst_ptr_array);
    MEMBER(armci_giov_t, bytes), MEMBER(armci_giov_t, ptr_array_len);
    SHOW(sizeof(armci_size_t)), SHOW(sizeof(armci_domain_t)), SHOW(ARMCI_MPI);
    SHOW(ARMCI_ACC_INT), SHOW(ARMCI_ACC_LNG), SHOW(ARMCI_ACC_FLT), SHOW(ARMCI_ACC_DBL);
    SHOW(ARMCI_ACC_CPL), SHOW(ARMCI_ACC_DCP), SHOW(ARMCI_DOMAIN_SMP);
    SHOW(ARMCI_FETCH_AND_ADD), SHOW(ARMCI_FETCH_AND_ADD_LONG), SHOW(ARMCI_SWAP);
    SHOW(ARMCI_SWAP_LONG), SHOW(SCOPE_ALL), SHOW(SCOPE_NODE), SHOW(SCOPE_MASTERS);
    SHOW(ARMCI_INT), SHOW(ARMCI_LONG), SHOW(ARMCI_LONG_LONG), SHOW(ARMCI_FLOAT), SHOW(ARMCI_DOUBLE);
    return 0;
}
