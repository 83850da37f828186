/* A client of cache_server.c. It fetches lists of random blocks, checks them, and signals the
 * server after each list. It may be killed at any moment.
 *
 * Usage: cache_client [--network] LISTS < TICKETS
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LIST = 64, WORDS = 512 };

static void check(int err)
{
    if (err) {
        fprintf(stderr, "cache_client: %s\n", dowel_last_error());
        exit(1);
    }
}

static struct dowel_gmem *open_next(struct dowel_endpoint *endpoint)
{
    char line[DOWEL_TICKET_MAX + 1];
    struct dowel_gmem *gmem;

    check(dowel_open(endpoint, fgets(line, sizeof(line), stdin) ? line : "", &gmem));
    return gmem;
}

/* Every word of the server's holds its own index. */
static void fetch_list(struct dowel_gmem *pages)
{
    static uint64_t blocks[LIST][WORDS];
    const uint64_t choices = dowel_gmem_size(pages, 0) / sizeof(*blocks);
    struct dowel_span list[LIST];

    for (int i = 0; i < LIST; i++)
        list[i] = (struct dowel_span){.offset = (uint64_t)random() % choices * sizeof(*blocks),
                                      .buf = blocks[i],
                                      .len = sizeof(*blocks)};
    check(dowel_get_scattered(pages, 0, list, LIST, NULL));
    for (int i = 0; i < LIST; i++) {
        for (size_t word = 0; word < WORDS; word++) {
            if (blocks[i][word] != list[i].offset / sizeof(uint64_t) + word) {
                fprintf(stderr, "cache_client: a block is wrong\n");
                exit(1);
            }
        }
    }
}

int main(int argc, char **argv)
{
    const int network = argc > 1 && strcmp(argv[1], "--network") == 0;
    const struct dowel_endpoint_opts opts = {.size = sizeof(opts),
                                             .flags = network ? DOWEL_ENDPOINT_NETWORK : 0};
    const long lists = argc == 2 + network ? strtol(argv[argc - 1], NULL, 10) : 0;
    struct dowel_endpoint *endpoint;

    if (lists <= 0) {
        fprintf(stderr, "Usage: cache_client [--network] LISTS < TICKETS\n");
        return 2;
    }
    srandom((unsigned)getpid());
    check(dowel_endpoint_create(&opts, &endpoint));

    struct dowel_gmem *const pages = open_next(endpoint);
    struct dowel_gmem *const count = open_next(endpoint);

    for (long i = 0; i < lists; i++) {
        fetch_list(pages);
        check(dowel_signal(count, 0, DOWEL_SIGNAL_ADD, LIST));
    }
    check(dowel_flush(count));
    check(dowel_endpoint_destroy(endpoint));
    printf("%ld blocks, all right\n", lists * LIST);
    return 0;
}
