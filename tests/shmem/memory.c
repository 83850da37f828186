/* The heap, and static variables. */
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define MIB ((size_t)1 << 20)

struct block {
    unsigned char *bytes;
    size_t size;
};

static uint32_t draw(uint32_t limit)
{
    static uint64_t seed = 15;

    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(seed >> 33) % limit;
}

/* By the left neighbour, which shows that the block is at the same place in both heaps. */
static void label(const struct block *block, int name)
{
    shmem_p(block->bytes, name, right);
    shmem_p(block->bytes + block->size - 1, name, right);
    shmem_barrier_all();
}

static void random_blocks(void)
{
    struct block blocks[24] = {{0}};

    for (int round = 0; round < 150; round++) {
        const int name = (int)draw(24);
        struct block *const block = &blocks[name];
        const size_t size = 1 + draw(draw(8) ? 5000 : MIB);
        const size_t alignment = (size_t)1 << draw(15);

        if (block->bytes)
            CHECK(block->bytes[0] == name + 1 && block->bytes[block->size - 1] == name + 1);
        if (block->bytes && draw(2)) {
            block->bytes = shmem_realloc(block->bytes, size);
            CHECK(block->bytes[0] == name + 1);
            shmem_sync_all();
        } else {
            shmem_free(block->bytes);
            block->bytes = shmem_align(alignment, size);
            CHECK(block->bytes && (uintptr_t)block->bytes % alignment == 0);
        }
        block->size = size;
        label(block, name + 1);
    }
    for (int name = 0; name < 24; name++)
        shmem_free(blocks[name].bytes);
}

static void limits(void)
{
    unsigned char *bytes = shmalloc(100);

    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_align(24, 8));
    CHECK(!shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4) && !shmem_malloc(MIB << 30));
    memset(bytes, 7, 100);
    CHECK(!shrealloc(bytes, MIB << 30) && bytes[99] == 7);
    CHECK(!shmem_realloc(bytes, 0));
    bytes = shmem_calloc(10, 10);
    CHECK(bytes[0] == 0 && bytes[99] == 0);
    shfree(bytes);

    /* PEs that differ all get the most. */
    const struct block uneven = {shmem_malloc_with_hints(1 + 1000 * (size_t)me, 0),
                                 1 + 1000 * ((size_t)npes - 1)};
    const struct block next = {shmemalign(2 * MIB, 8), 8};

    label(&uneven, 1);
    label(&next, 2);
    CHECK(uneven.bytes[uneven.size - 1] == 1 && next.bytes[0] == 2);
    CHECK((uintptr_t)next.bytes % (2 * MIB) == 0);
    shmem_free(uneven.bytes);
    shmem_free(next.bytes);
}

/* A small segment stays for the next block, and a large one goes. */
static void giving_back(void)
{
    void *const small = shmem_malloc(3 * MIB);
    void *const large = npes <= 2 ? shmem_malloc(65 * MIB) : NULL;

    shmem_free(small);
    CHECK(shmem_addr_accessible(small, right));
    CHECK(shmem_addr_accessible(large, right) == (npes <= 2));
    shmem_free(large);
    CHECK(!shmem_addr_accessible(large, right));
}

static void growing_in_small_steps(void)
{
    char *bytes = NULL;
    int moves = 0;

    for (size_t size = 4 * MIB; size <= 8 * MIB; size += MIB / 8) {
        char *const before = bytes;

        bytes = shmem_realloc(bytes, size);
        moves += bytes != before;
    }
    CHECK(bytes && moves <= 4);
    shmem_free(bytes);
}

void test_heap(void)
{
    random_blocks();
    limits();
    giving_back();
    growing_in_small_steps();
}

static void forked_child_has_its_own(void)
{
    static volatile int variable = 1;
    int status;

    fflush(stdout);

    const pid_t child = fork();

    if (child == 0) {
        variable = 2;
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0 && variable == 1);
    shmem_barrier_all();
    CHECK(shmem_g((int *)&variable, right) == 1);
}

/* More than have a place in the layer's own memory. */
static void many_locks(void)
{
    static long locks[600];

    for (int i = me; i < 600; i += npes)
        shmem_set_lock(&locks[i]);
    shmem_barrier_all();
    for (int i = right; i < 600; i += 7 * npes)
        CHECK(shmem_test_lock(&locks[i]) == 1);
    shmem_barrier_all();
    for (int i = me; i < 600; i += npes)
        shmem_clear_lock(&locks[i]);
}

void test_statics(void)
{
    static const long constants[] = {4, 5, 6};
    long *const variable = library_variable();
    long copy[2];

    CHECK(shmem_ptr(variable, me) == variable);
    shmem_p(variable, me, right);
    shmem_barrier_all();
    CHECK(*variable == left && shmem_g(&constants[1], right) == 5);
    CHECK(shmem_atomic_fetch(&constants[2], right) == 6);
    shmem_iget(copy, constants, 1, 2, 2, right);
    CHECK(copy[0] == 4 && copy[1] == 6);
    forked_child_has_its_own();
    many_locks();
}
