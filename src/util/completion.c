#include "util/completion.h"

#include <stdlib.h>
#include <string.h>

#include "util/error.h"

void dw_completion_fail(struct dw_completion *completion, int err, const char *why, size_t len)
{
    int none = 0;

    if (atomic_compare_exchange_strong(&completion->error, &none, err))
        completion->why = strndup(why, dw_min(len, DW_MESSAGE_MAX));
}

int dw_completion_result(const struct dw_completion *completion)
{
    const int err = completion->error;
    const char *const why = completion->why;

    return err ? dw_fail(err, "%s", why ? why : strerror(-err)) : 0;
}

int dw_completion_finish(struct dw_completion *completion)
{
    const int err = dw_completion_result(completion);

    if (err) {
        free(completion->why);
        completion->why = NULL;
        completion->error = 0;
    }
    return err;
}
