/* A producer hands device buffers to a consumer, with no copy: only tickets go through the socket.
 * To build without the CUDA toolkit, it finds the few driver calls that it needs by itself. */
#include <dowel/dowel.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FRAMES = 8, FRAME_BYTES = 4 << 20, NO_GPU = 77 };

static struct {
    int (*retain_context)(void **context, int device);
    int (*push_context)(void *context);
    int (*alloc)(void **device, size_t len);
    int (*fill)(void *device, unsigned char byte, size_t len, void *stream);
} cuda;

static void check(int err)
{
    if (err) {
        fprintf(stderr, "%s\n", err < 0 ? dowel_last_error() : "a driver call or a check failed");
        exit(err == -ENOENT || err == -ENODEV ? NO_GPU : 1);
    }
}

static void find(void *slot, const char *name)
{
    const void *const address = dlsym(RTLD_DEFAULT, name);

    check(!address);
    memcpy(slot, &address, sizeof(address));
}

static void produce(struct dowel_gpu *gpu, int link)
{
    void *context;
    void *frame;
    char done;

    find(&cuda.retain_context, "cuDevicePrimaryCtxRetain");
    find(&cuda.push_context, "cuCtxPushCurrent_v2");
    find(&cuda.alloc, "cuMemAlloc_v2");
    find(&cuda.fill, "cuMemsetD8Async");
    check(cuda.retain_context(&context, 0) || cuda.push_context(context) ||
          cuda.alloc(&frame, FRAME_BYTES));
    for (int i = 1; i <= FRAMES; i++) {
        struct dowel_export *exported;
        struct dowel_ticket ticket;

        check(cuda.fill(frame, (unsigned char)i, FRAME_BYTES, NULL)); /* Any work would do. */
        check(dowel_export_create(gpu, frame, FRAME_BYTES, &ticket, &exported));
        check(dowel_export_ready(exported, NULL));
        check(write(link, &ticket, sizeof(ticket)) < 0 || read(link, &done, 1) != 1);
        check(dowel_export_destroy(exported));
    }
}

static void consume(struct dowel_gpu *gpu, int link)
{
    for (int i = 1; i <= FRAMES; i++) {
        struct dowel_import *imported;
        struct dowel_ticket ticket;
        unsigned char last;
        size_t len;

        check(read(link, &ticket, sizeof(ticket)) <= 0);
        check(dowel_import_create(gpu, &ticket, sizeof(ticket), &imported));
        check(dowel_import_wait(imported));

        const char *const frame = dowel_import_data(imported, &len);

        check(dowel_gpu_copy(gpu, &last, frame + len - 1, 1)); /* A kernel would use it in place. */
        printf("frame %d: %zu bytes, ending in %d\n", i, len, last);
        check(last != i);
        check(dowel_import_destroy(imported));
        check(write(link, "", 1) < 0);
    }
}

int main(void)
{
    struct dowel_gpu *gpu;
    int ends[2];
    int status = 0;

    check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0);

    /* First, since CUDA does not survive a fork. */
    const pid_t child = fork();

    check(child < 0);
    close(ends[child != 0]);
    check(dowel_gpu_create(NULL, &gpu));
    (child ? produce : consume)(gpu, ends[child == 0]);
    if (child)
        waitpid(child, &status, 0);
    check(dowel_gpu_destroy(gpu));
    return status != 0;
}
