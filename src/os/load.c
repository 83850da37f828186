#include "os/load.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "os/cancel.h"
#include "util/error.h"

int dw_load(const char *library, const struct dw_symbol *symbols, size_t count)
{
    DW_NO_CANCEL();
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
    DW_NO_CANCEL();
    void *const handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    const void *const address = handle ? dlsym(handle, symbol->name) : NULL;

    if (address)
        memcpy(symbol->slot, &address, sizeof(address));
    if (handle)
        dlclose(handle);
}

int dw_stay_loaded(void)
{
    DW_NO_CANCEL();
    static const char here;
    const struct link_map *file;
    void *found;
    Dl_info info;

    if (!dladdr1(&here, &info, &found, RTLD_DL_LINKMAP))
        return 0; /* A static program. */
    file = found;
    if (*file->l_name && !dlopen(file->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        return dw_fail(-ENOMEM, "cannot keep %s loaded: %s", file->l_name, dlerror());
    return 0;
}

static int has_prefix(struct dl_phdr_info *info, size_t size, void *prefix)
{
    const char *const wanted = *(const char **)prefix;

    (void)size;
    return info->dlpi_name && strncmp(basename(info->dlpi_name), wanted, strlen(wanted)) == 0;
}

bool dw_is_loaded(const char *prefix)
{
    return dl_iterate_phdr(has_prefix, &prefix);
}
