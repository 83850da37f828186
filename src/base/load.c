#include "base/load.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

int dw_load(const char *library, const struct dw_symbol *symbols, size_t count)
{
    /* Global, because such libraries load plug-ins that expect to find them there. */
    void *const handle = dlopen(library, RTLD_NOW | RTLD_GLOBAL);

    if (!handle)
        return dw_fail(-ENOENT,
                       "cannot load %s (%s); install it, or add its folder to "
                       "LD_LIBRARY_PATH",
                       library, dlerror());
    for (size_t i = 0; i < count; i++) {
        const void *const address = dlsym(handle, symbols[i].name);

        if (!address) {
            dlclose(handle);
            return dw_fail(-ENOENT, "%s lacks %s; install a newer one", library, symbols[i].name);
        }
        memcpy(symbols[i].slot, &address, sizeof(address));
    }
    return 0;
}

void dw_load_optional(const char *library, const struct dw_symbol *symbol)
{
    void *const handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    const void *const address = handle ? dlsym(handle, symbol->name) : NULL;

    if (address)
        memcpy(symbol->slot, &address, sizeof(address));
    if (handle)
        dlclose(handle);
}
