/* The standard's place for extensions. Dowel has none. */
#include "shmem.h"
