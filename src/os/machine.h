#ifndef DW_OS_MACHINE_H
#define DW_OS_MACHINE_H

#include <stdint.h>

/* Equal for all processes since one boot of one machine, in containers too; 0 without procfs. */
uint64_t dw_machine_id(void);

#endif
