/* Which launcher started this process. Variables alone do not tell, since children inherit them. */
#ifndef DW_BOOT_DETECT_H
#define DW_BOOT_DETECT_H

#include "boot/launcher.h"

/* Whether the environment has the variables of a launcher that Dowel can use. */
bool dw_launcher_present(void);

/* If so: the one that started this process. It fails in the child of a rank. */
int dw_launcher_choose(const struct dw_launcher **launcher);

/* If not: it fails, and names the option to use, in one of several tasks of some other launcher. */
int dw_launcher_check_alone(void);

#endif
