#ifndef DW_BASE_LOAD_H
#define DW_BASE_LOAD_H

#include <stddef.h>

struct dw_symbol {
    const char *name;
    void *slot; /* The address of a function pointer. */
};

/* Load an optional library for the rest of the process's life, and fill every slot; or -ENOENT. */
int dw_load(const char *library, const struct dw_symbol *symbols, size_t count);

/* Fill one more slot from a library that is loaded, if it has the symbol. */
void dw_load_optional(const char *library, const struct dw_symbol *symbol);

#endif
