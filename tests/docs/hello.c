/* The README's first program. */
#include "README-1.inc"
