/* Copies a file through io_uring's fixed buffers. Each block is an ordinary malloc(), freed when it
 * has been written. The cache pins it, or finds it pinned from the last time at that address.
 *
 * Usage: uring_copy FROM TO
 */
#include <dowel/dowel.h>

#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK = 64 * 1024, DEPTH = 16 };

struct block {
    char *data;
    struct dowel_region *region;
    uint64_t offset;
    uint32_t len;
    uint32_t done; /* Of the read, and then of the write. */
    bool writing;
};

static struct io_uring ring;
static struct dowel_cache *cache;
static int from;
static int to;

static void require(bool fine, const char *what, const char *why)
{
    if (!fine) {
        fprintf(stderr, "uring_copy: %s: %s\n", what, why ? why : strerror(errno));
        exit(1);
    }
}

static void check(int err)
{
    require(!err, "Dowel", dowel_last_error());
}

static void queue(struct block *block)
{
    struct io_uring_sqe *const sqe = io_uring_get_sqe(&ring);
    char *const rest = block->data + block->done;
    uint16_t index;

    check(dowel_region_uring(block->region, &index));
    if (block->writing)
        io_uring_prep_write_fixed(sqe, to, rest, block->len - block->done,
                                  block->offset + block->done, index);
    else
        io_uring_prep_read_fixed(sqe, from, rest, block->len - block->done,
                                 block->offset + block->done, index);
    io_uring_sqe_set_data(sqe, block);
}

static void start_block(struct block *block, uint64_t offset, uint64_t size)
{
    *block = (struct block){.offset = offset,
                            .len = (uint32_t)(size - offset < BLOCK ? size - offset : BLOCK)};
    block->data = malloc(block->len);
    require(block->data, "malloc", NULL);
    check(dowel_cache_acquire(cache, block->data, block->len, DOWEL_LOCAL_WRITE, &block->region));
    queue(block);
}

/* Handle one completion. Returns its block if that is now copied, or else NULL. */
static struct block *advance(void)
{
    struct io_uring_cqe *cqe;

    while (io_uring_peek_cqe(&ring, &cqe)) {
        const int submitted = io_uring_submit_and_wait(&ring, 1);

        require(submitted >= 0 || submitted == -EINTR, "io_uring", strerror(-submitted));
    }

    struct block *const block = io_uring_cqe_get_data(cqe);

    require(cqe->res > 0, block->writing ? "write" : "read",
            cqe->res ? strerror(-cqe->res) : "the file ended early");
    block->done += (uint32_t)cqe->res;
    io_uring_cqe_seen(&ring, cqe);

    if (block->done == block->len && block->writing) {
        dowel_cache_release(cache, block->region);
        free(block->data); /* No need to tell the cache. */
        return block;
    }
    if (block->done == block->len) {
        block->writing = true;
        block->done = 0;
    }
    queue(block);
    return NULL;
}

static void copy(uint64_t size)
{
    static struct block blocks[DEPTH];
    uint64_t next = 0;
    size_t busy = 0;

    for (; busy < DEPTH && next < size; next += BLOCK)
        start_block(&blocks[busy++], next, size);
    while (busy) {
        struct block *const finished = advance();

        if (finished && next < size) {
            start_block(finished, next, size);
            next += BLOCK;
        } else if (finished) {
            busy--;
        }
    }
}

static uint64_t open_files(const char *from_name, const char *to_name)
{
    struct stat source;
    struct stat target;

    from = open(from_name, O_RDONLY);
    require(from >= 0 && fstat(from, &source) == 0, from_name, NULL);
    require(S_ISREG(source.st_mode), from_name, "not a regular file");
    to = open(to_name, O_WRONLY | O_CREAT, 0666);
    require(to >= 0 && fstat(to, &target) == 0, to_name, NULL);
    require(source.st_ino != target.st_ino || source.st_dev != target.st_dev, to_name,
            "the same file");
    require(ftruncate(to, source.st_size) == 0, to_name, NULL);
    return (uint64_t)source.st_size;
}

int main(int argc, char **argv)
{
    struct dowel_cache_stats stats = {.size = sizeof(stats)};
    struct dowel_domain *domain;

    require(argc == 3, "usage", "uring_copy FROM TO");
    errno = -io_uring_queue_init(DEPTH, &ring, 0);
    require(!errno, "no io_uring", NULL);
    check(dowel_domain_create_uring(ring.ring_fd, ring.flags, 0, &domain));
    check(dowel_cache_create(domain, NULL, &cache));

    const uint64_t size = open_files(argv[1], argv[2]);

    copy(size);
    require(close(to) == 0, argv[2], NULL);
    check(dowel_cache_query(cache, &stats));
    printf("%" PRIu64 " bytes, with %" PRIu64 " pins and %" PRIu64 " hits\n", size, stats.misses,
           stats.hits);

    check(dowel_cache_destroy(cache));
    check(dowel_domain_destroy(domain));
    io_uring_queue_exit(&ring);
    return 0;
}
