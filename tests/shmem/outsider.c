/* PE 0 finalizes, and PE 1 waits for a word that it has shared with a process outside the job. */
#include <shmem.h>
#include <sys/wait.h>

#include "support/expect.h"

static void set_late(const char *ticket)
{
    struct dowel_endpoint *endpoint;
    struct dowel_gmem *opened;

    usleep(700000);
    OK(dowel_endpoint_create(NULL, &endpoint));
    OK(dowel_open(endpoint, ticket, &opened));
    OK(dowel_signal(opened, 0, DOWEL_SIGNAL_SET, 1));
    /* The PE may have ended by then. */
    dowel_flush(opened);
}

static void wait_for_outsider(int64_t *word)
{
    struct dowel_endpoint *endpoint;
    struct dowel_gmem *shared;
    char ticket[DOWEL_TICKET_MAX];

    OK(dowel_endpoint_create(NULL, &endpoint));
    OK(dowel_share(endpoint, word, sizeof(*word), DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC,
                   &shared));
    EXPECT(dowel_share_ticket(shared, ticket, sizeof(ticket)) > 0);
    /* Twice, since a PE with a child never counts as waiting. */
    if (fork() == 0) {
        if (fork() == 0)
            set_late(ticket);
        _exit(0);
    }
    EXPECT(wait(NULL) > 0);
    shmem_int64_wait_until(word, SHMEM_CMP_EQ, 1);
    OK(dowel_gmem_destroy(shared));
    OK(dowel_endpoint_destroy(endpoint));
}

int main(void)
{
    shmem_init();

    int64_t *const word = shmem_calloc(1, sizeof(*word));

    if (shmem_my_pe() == 1)
        wait_for_outsider(word);
    shmem_finalize();
    return 0;
}
