#include "os/clofork.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "os/cancel.h"
#include "os/fd.h"
#include "os/fork.h"
#include "util/error.h"

/* Tables are only added, so a fork finds them whole at any moment. */
struct table {
    struct dw_clofork descriptors[256];
    struct table *_Atomic next; /* Sequentially consistent. */
};

static struct table first;

int dw_clofork_release(struct dw_clofork *clofork)
{
    return atomic_exchange(&clofork->fd, 0);
}

void dw_clofork_close(struct dw_clofork *clofork)
{
    DW_NO_CANCEL();
    const int fd = clofork ? dw_clofork_release(clofork) : 0;

    if (fd)
        close(fd);
}

DW_IN_FORKED_CHILD(close_all)
{
    for (struct table *table = &first; table; table = table->next)
        for (size_t i = 0; i < DW_COUNT(table->descriptors); i++)
            dw_clofork_close(&table->descriptors[i]);
}

/* NULL if memory is short. */
static struct table *next_table(struct table *table)
{
    struct table *const added = table->next ? NULL : calloc(1, sizeof(*added));
    struct table *none = NULL;

    if (added && !atomic_compare_exchange_strong(&table->next, &none, added))
        free(added);
    return table->next;
}

int dw_clofork_keep(int fd, struct dw_clofork **clofork)
{
    DW_NO_CANCEL();
    int err = close_all_register();

    if (!err && !dw_fd_lift(&fd))
        err = dw_fail_errno("cannot keep a descriptor");
    for (struct table *table = &first; !err && table; table = next_table(table)) {
        for (size_t i = 0; i < DW_COUNT(table->descriptors); i++) {
            struct dw_clofork *const entry = &table->descriptors[i];
            int unused = 0;

            if (!entry->fd && atomic_compare_exchange_strong(&entry->fd, &unused, fd)) {
                *clofork = entry;
                return 0;
            }
        }
    }
    close(fd);
    return err ? err : dw_fail_alloc("the list of descriptors");
}
