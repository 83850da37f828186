/* A strict double of the CUDA driver. Device memory is memfds, behind addresses that the CPU cannot
 * touch. One lock guards it all. A use that the real driver leaves undefined aborts. These
 * variables choose the machine:
 *
 *   DOUBLE_NO_PEERS      The devices cannot reach each other.
 *   DOUBLE_HIDDEN_PEERS  Other processes' devices are hidden, as by a cgroup.
 *   DOUBLE_NO_RDMA       The devices lack GPUDirect RDMA, as a GeForce does.
 *   DOUBLE_NO_SHM        Processes share no /dev/shm, so events cannot be opened.
 *   DOUBLE_CUDA_11       The driver lacks what came after 11.4. */
#ifndef TESTS_GPU_DOUBLE_H
#define TESTS_GPU_DOUBLE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu/cuda_abi.h"

#define API __attribute__((visibility("default")))
#define BLOCK ((size_t)2 << 20)

enum { DEVICES = 2, GRAIN = 512 };
enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_SUPPORTED = 801 };
enum { CAPTURE_UNSUPPORTED = 900 };

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "the double refuses: %s\n", #condition), abort()))

struct context {
    int device;
    struct stream *null_stream;
    unsigned flags;
    unsigned peers;  /* A bit for each device whose plain memory it may use. */
    bool unfinished; /* A blocking call has left work in the null stream. */
};

/* Takes the lock, counts the call, and gives the code with which it must fail, or 0. */
int enter(const char *name, bool needs_context);
int leave(int code);
extern pthread_mutex_t big_lock;

#define ENTER(needs_context)                              \
    do {                                                  \
        const int code_ = enter(__func__, needs_context); \
        if (code_)                                        \
            return leave(code_);                          \
    } while (0)

struct context *current(void);
bool is_set(const char *variable);

/* Objects that a program must give back. */
extern int live_objects;

/* Physical memory, followed by the ids of the allocations in it. */
struct backing {
    int fd;
    size_t size;
    char *bytes;
    _Atomic uint64_t *ids;
    int users;
    int device;
    bool shareable;
    bool rdma_capable;
    uint64_t block_id;
};

/* Of a new memfd if fd is -1. */
struct backing *backing_open(int fd, size_t size, int device);
void backing_drop(struct backing *backing);

/* Another process's descriptor, if it is still that file; or -1. */
int borrow_fd(int pid, int fd, uint64_t inode);
uint64_t inode_of(int fd);

enum kind { PLAIN, IMPORTED, MAPPED, POOLED, MANAGED, RESERVED, HOST };

struct range {
    struct range *next;
    enum kind kind;
    uint64_t base;
    size_t size;
    uint64_t id;
    struct context *context;
    struct backing *backing;
    size_t offset;
    unsigned devices; /* Of mapped and pooled memory: a bit for each that has access. */
    bool sync_memops;

    /* Of an import. */
    int opens;
    int exporter;
    uint64_t their_base;
    uint64_t their_id;
};

extern struct range *ranges;

/* A mapping wins over its reservation. */
struct range *range_at(uint64_t address);
struct range *range_add(enum kind kind, uint64_t base, size_t size, struct backing *backing);
void range_remove(struct range *range);

/* The lowest free addresses, which start where offset lies in a block. */
uint64_t find_address(size_t size, size_t offset);

/* Where a byte of any memory really is. *len is shortened to what follows it there. */
char *locate(uint64_t address, size_t *len);

/* Whether a kernel of the context may use the address. */
bool reaches(const struct context *context, uint64_t address);

/* Run what blocking calls have left unfinished. */
void finish_blocking_calls(struct context *context);

/* Run all queued work. */
void settle_all(void);

/* ptx.c */
struct kernel;
struct launch {
    const struct kernel *kernel;
    unsigned blocks;
    unsigned threads;
    uint64_t arguments[8];
};

void launch_capture(struct launch *launch, void **arguments);
void launch_run(const struct launch *launch);

#endif
