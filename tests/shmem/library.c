/* A shared library with a symmetric variable. */
#include "check.h"

long *library_variable(void)
{
    static long variable;

    return shmem_addr_accessible(&variable, 0) ? &variable : NULL;
}
