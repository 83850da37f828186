/* What the GPU tests share. They use whichever libcuda.so.1 the loader finds, and only in ranks,
 * since CUDA does not survive a fork. */
#ifndef TESTS_GPU_FIXTURE_H
#define TESTS_GPU_FIXTURE_H

#include "gpu/driver.h"
#include "support/job.h"

/* In a rank that has called start_gpu(). */
extern struct dowel_gpu *gpu;

/* Exits with 77 unless there is a device. */
void find_gpu(void);
extern bool on_double;
extern bool have_gdrcopy;
extern int ndevices;

/* Makes the device's primary context current. */
void start_gpu(int device);
/* Destroys gpu, and expects the double to hold nothing more. */
void stop_gpu(void);

#define GPU_TEST_IF(condition, why, name, count) \
    static void name##_rank(void);               \
    static void name(void **state)               \
    {                                            \
        (void)state;                             \
        if (!(condition))                        \
            SKIP_BECAUSE(why);                   \
        run_processes(count, name##_rank);       \
    }                                            \
    static void name##_rank(void)

#define DOUBLE_TEST(name, count) \
    GPU_TEST_IF(on_double, "it needs the double to count or fail calls", name, count)

#define MAPPING_TEST(name) GPU_TEST_IF(have_gdrcopy, "GDRCopy is not installed", name, 1)

/* Of the double (core.c). */
long calls_of(const char *name);
bool fail_call(const char *name, long nth, int code);
int live_objects(void);
/* Whether a kernel of the current context may use the address. True on a real driver. */
bool is_reachable(const void *device);

/* Straight through the driver, in the current context. */
char *device_alloc(size_t len);
char *managed_alloc(size_t len);
char *pooled_alloc(size_t len);
void device_free(char *device);
/* In pieces of 2 MiB from cuMemCreate. */
char *mapped_alloc(size_t pieces, bool shareable);
/* Put new memory behind one piece, in the same reservation. */
void mapped_replace(char *piece, bool pinnable);
void mapped_free(char *device, size_t pieces);
void device_fill(char *device, size_t len, int value);
/* As cudaMemset() does it, which may return early. */
void device_fill_blocking(char *device, size_t len, int value);
void device_read(void *host, const char *device, size_t len);
void device_write(char *device, const void *host, size_t len);
void expect_device(const char *device, size_t len, int value);

struct dowel_cache_stats gpu_stats(enum dowel_gpu_cache which);

/* Tell copies what a new mapping costs. */
void set_pin_cost(double ns);

/* Wait, without calling anything that evicts, until the cache has this many regions. */
void await_regions(enum dowel_gpu_cache which, uint64_t regions);

/* All ranks meet, outside Dowel. */
void meet_all(void);

/* Tickets that the ranks share. */
extern struct dowel_ticket *tickets;

#endif
