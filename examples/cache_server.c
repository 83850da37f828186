/* A cache server: it shares pages that it already has, and then only listens for signals. Clients
 * (cache_client.c) start at any time, and read the pages with no help from this thread.
 *
 * It prints two tickets, one on each line: for the pages, which clients may only read, and for a
 * count of the blocks that they have fetched. It ends with its standard input.
 *
 * Usage: cache_server [--network] > TICKETS
 */
#include <dowel/dowel.h>

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCKS = 4096, WORDS = 512 };

static void check(int result)
{
    if (result < 0) {
        fprintf(stderr, "cache_server: %s\n", dowel_last_error());
        exit(1);
    }
}

static struct dowel_gmem *share(struct dowel_endpoint *endpoint, void *addr, size_t len,
                                unsigned access)
{
    char ticket[DOWEL_TICKET_MAX];
    struct dowel_gmem *gmem;

    check(dowel_share(endpoint, addr, len, access, &gmem));
    check(dowel_share_ticket(gmem, ticket, sizeof(ticket)));
    puts(ticket);
    return gmem;
}

static void report(struct dowel_gmem *count, int64_t *reported)
{
    int64_t seen;
    const int err = dowel_wait_until(count, 0, DOWEL_GT, *reported, 0, &seen);

    if (err == -ETIMEDOUT)
        return;
    check(err);
    *reported = seen;
    fprintf(stderr, "%" PRId64 " blocks fetched\n", seen);
}

static void run_event_loop(int events, struct dowel_gmem *count)
{
    struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {events, POLLIN, 0}};
    int64_t reported = 0;
    char bytes[8];

    while (poll(fds, 2, -1) > 0) {
        /* Read first and look afterwards, or a signal could slip in between. */
        if (fds[1].revents && read(events, bytes, sizeof(bytes)) > 0)
            report(count, &reported);
        if (fds[0].revents && read(STDIN_FILENO, bytes, sizeof(bytes)) <= 0)
            return;
    }
}

int main(int argc, char **argv)
{
    const int network = argc == 2 && strcmp(argv[1], "--network") == 0;
    const struct dowel_endpoint_opts opts = {.size = sizeof(opts),
                                             .flags = network ? DOWEL_ENDPOINT_NETWORK : 0};
    const size_t words = (size_t)BLOCKS * WORDS;
    struct dowel_endpoint *endpoint;
    int64_t fetched = 0;

    if (argc != 1 + network) {
        fprintf(stderr, "Usage: cache_server [--network] > TICKETS\n");
        return 2;
    }

    uint64_t *const pages = malloc(words * sizeof(*pages));

    if (!pages)
        return 1;
    for (size_t i = 0; i < words; i++)
        pages[i] = i;

    check(dowel_endpoint_create(&opts, &endpoint));

    const int events = dowel_endpoint_fd(endpoint);

    check(events);
    share(endpoint, pages, words * sizeof(*pages), DOWEL_REMOTE_READ);

    struct dowel_gmem *const count =
        share(endpoint, &fetched, sizeof(fetched), DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC);

    fflush(stdout);
    run_event_loop(events, count);
    check(dowel_endpoint_destroy(endpoint)); /* From here on, no client touches the pages. */
    free(pages);
    return 0;
}
