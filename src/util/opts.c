#include "util/opts.h"

#include <string.h>

#include "util/error.h"

/* No option struct will reach this, so a larger size is one that was never set. */
enum { LARGEST = 4096 };

int dw_opts_copy(void *out, size_t size, const void *given)
{
    const unsigned char *const bytes = given;
    size_t claimed;

    memset(out, 0, size);
    if (!given)
        return 0;

    memcpy(&claimed, given, sizeof(claimed));
    if (claimed == 0) {
        /* All zero means the defaults. */
        for (size_t i = sizeof(claimed); i < size; i++)
            if (bytes[i])
                return dw_fail(-EINVAL, "opts->size is 0; set it to sizeof(*opts)");
        return 0;
    }
    if (claimed % sizeof(claimed) != 0 || claimed > LARGEST)
        return dw_fail(-EINVAL, "opts->size is %zu; set it to sizeof(*opts)", claimed);

    for (size_t i = size; i < claimed; i++)
        if (bytes[i])
            return dw_fail(-E2BIG, "opts sets byte %zu, and Dowel %s knows only %zu; upgrade it", i,
                           dowel_version(), size);
    memcpy(out, given, dw_min(size, claimed));
    return 0;
}

int dw_opts_fill(void *out, const void *ours, size_t size)
{
    size_t claimed;

    if (!out)
        return dw_fail_null("the struct to fill");
    memcpy(&claimed, out, sizeof(claimed));
    if (!claimed || claimed % sizeof(claimed) != 0 || claimed > LARGEST)
        return dw_fail(-EINVAL, "the struct's size is %zu; set it to its sizeof", claimed);
    memset(out, 0, claimed);
    memcpy(out, ours, dw_min(size, claimed));
    memcpy(out, &claimed, sizeof(claimed));
    return 0;
}
