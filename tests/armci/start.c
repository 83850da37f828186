/* The least that a program does. With an argument, it asks for its rank before ARMCI_Init(). */
#include <mpi.h>

#include "check.h"

/* armci.h is left out, since this is also linked with the layer of another MPI. */
int ARMCI_Init(void);
int ARMCI_Finalize(void);
int armci_msg_me(void);

int main(int argc, char **argv)
{
    (void)argv;
    start_mpi();
    CHECK(argc == 1 || armci_msg_me() == me);
    CHECK(ARMCI_Init() == 0 && ARMCI_Finalize() == 0);
    return pass();
}
