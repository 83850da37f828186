/* The manual's first OpenSHMEM program. */
#include "openshmem-1.inc"
