#ifndef DW_OS_LOAD_H
#define DW_OS_LOAD_H

#include <stdbool.h>
#include <stddef.h>

struct dw_symbol {
    const char *name;
    void *slot; /* The address of a function pointer. */
};

/* Load an optional library for the rest of the process's life, and fill every slot; or -ENOENT. */
int dw_load(const char *library, const struct dw_symbol *symbols, size_t count);

/* Fill one more slot from a library that is loaded, if it has the symbol. */
void dw_load_optional(const char *library, const struct dw_symbol *symbol);

/* Whether the process has loaded a file whose name begins so. It searches no folder. */
bool dw_is_loaded(const char *prefix);

/* Make dlclose() leave the file that holds this code, which may be the program's plug-in. */
int dw_stay_loaded(void);

#endif
