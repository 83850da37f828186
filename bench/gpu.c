/* GPU sharing and copies against the driver's own calls. It is for real hardware only. */
#include <dowel/dowel.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/ticket.h"
#include "measure.h"

#define LARGE ((size_t)64 << 20)

static struct dowel_gpu *gpu;
static struct dw_ticket tickets[2]; /* One for each side, so that neither finds the other's open. */

struct move {
    void *dst;
    const void *src;
    size_t len;
};

static void import(void *ctx, uint64_t n, unsigned round)
{
    struct dowel_import *imported;

    (void)ctx, (void)round;
    for (uint64_t i = 0; i < n; i++) {
        must(dowel_import_create(gpu, &tickets[0], sizeof(tickets[0]), &imported));
        must(dowel_import_destroy(imported));
    }
}

static void driver_import(void *ctx, uint64_t n, unsigned round)
{
    uint64_t address;

    (void)ctx, (void)round;
    for (uint64_t i = 0; i < n; i++) {
        must(DW_CUDA(cuIpcOpenMemHandle, &address, tickets[1].memory, 1));
        must(DW_CUDA(cuIpcCloseMemHandle, address));
    }
}

static void copy(void *ctx, uint64_t n, unsigned round)
{
    const struct move *const move = ctx;

    (void)round;
    for (uint64_t i = 0; i < n; i++)
        must(dowel_gpu_copy(gpu, move->dst, move->src, move->len));
}

static void store(void *host, uint64_t n, unsigned round)
{
    (void)round;
    for (uint64_t i = 0; i < n; i++) {
        *(volatile uint64_t *)host = i;
        __sync_synchronize();
    }
}

static void driver_copy(void *ctx, uint64_t n, unsigned round)
{
    const struct move *const move = ctx;

    (void)round;
    for (uint64_t i = 0; i < n; i++) {
        must(DW_CUDA(cuMemcpyAsync, (uintptr_t)move->dst, (uintptr_t)move->src, move->len, NULL));
        must(DW_CUDA(cuStreamSynchronize, NULL));
    }
}

static void *allocate(void)
{
    uint64_t address;

    must(DW_CUDA(cuMemAlloc, &address, LARGE));
    return (void *)address;
}

static void compare_copies(const char *name, struct move move)
{
    const struct contender contenders[] = {{"Dowel", copy, &move},
                                           {"the driver", driver_copy, &move}};

    compare(&(struct row){.name = name}, contenders, 2);
}

static void measure(void)
{
    const struct contender importers[] = {{"Dowel", import, NULL},
                                          {"the driver", driver_import, NULL}};
    char *const device = allocate();
    char *const host = memset(aligned_alloc(4096, LARGE), 1, LARGE);
    struct move word = {device, host, 8};
    struct dowel_region *region;
    void *mapped;

    compare(&(struct row){.name = "a cached import, and its close"}, importers, 2);
    if (dowel_gpu_map(gpu, device, 8, &mapped, &region) == 0) {
        const struct contender writers[] = {{"Dowel", store, mapped},
                                            {"the driver", driver_copy, &word}};

        compare(&(struct row){.name = "8 B written through a mapping"}, writers, 2);
        dowel_gpu_unmap(gpu, region);
    } else {
        fprintf(stderr, "Leaving out mappings: %s\n", dowel_last_error());
    }
    compare_copies("a copy of 8 B to the device", word);
    compare_copies("a copy of 64 MiB to the device", (struct move){device, host, LARGE});
    compare_copies("a copy of 64 MiB from the device", (struct move){host, device, LARGE});
    compare_copies("a copy of 64 MiB on the device", (struct move){allocate(), device, LARGE});
    free(host);
}

int main(void)
{
    struct dowel_export *exported;
    void *context;
    int ends[2];

    must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));

    const pid_t child = fork();
    const int link = ends[child == 0];

    close(ends[child != 0]);
    if (dowel_gpu_create(NULL, &gpu) || dlsym(RTLD_DEFAULT, "double_live")) {
        if (child)
            fprintf(stderr, "skipped: this benchmark needs a real GPU. %s\n", dowel_last_error());
        return 0;
    }
    must(dw_context_primary(0, &context));
    must(dw_context_enter(context));
    if (child) {
        must(read(link, tickets, sizeof(tickets)) != sizeof(tickets));
        measure();
        must(dowel_gpu_destroy(gpu));
        close(link);
        return waitpid(child, NULL, 0) < 0;
    }
    for (size_t i = 0; i < 2; i++)
        must(dowel_export_create(gpu, allocate(), LARGE, (void *)&tickets[i], &exported));
    return write(link, tickets, sizeof(tickets)) < 0 || read(link, tickets, 1) < 0;
}
