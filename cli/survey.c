#include "survey.h"

#include <dowel/cache.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/load.h"
#include "boot/launcher.h"
#include "domain/memlock.h"
#include "options.h"
#include "simd/simd.h"

/* Below this, an engine's own queues and buffers leave the cache little. */
#define ENOUGH_MEMLOCK (64 * DW_MIB)

void say(struct finding *finding, const char *format, ...)
{
    const size_t used = strlen(finding->text);
    va_list args;

    va_start(args, format);
    vsnprintf(finding->text + used, sizeof(finding->text) - used, format, args);
    va_end(args);
}

void say_error(struct finding *finding, const char *fix)
{
    say(finding, "%s%s", finding->text[0] ? "; " : "", dowel_last_error());
    finding->works = false;
    finding->fix = fix;
}

static void look_at_kernels(struct finding *finding)
{
    const struct dw_kernels *kernels;

    if (dw_kernels_choose(&kernels)) {
        say_error(finding, "unset DOWEL_SIMD");
        return;
    }
    finding->works = true;
    say(finding, "%s", kernels->name);
    if (kernels != dw_kernels_usable(0))
        finding->fix = "unset DOWEL_SIMD to get this CPU's best";
}

static int pin_nothing(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)ctx, (void)len, (void)access;
    *handle = addr;
    return 0;
}

static void unpin_nothing(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
}

static void look_at_cache(struct finding *finding)
{
    static const char *const modes[][2] = {
        {"hooked: it watches memory, and a hit makes no system call", ""},
        {"probing: it watches memory, and a hit makes one system call",
         "for hits without one, preload or link libdowel-hooks.so, or pass DOWEL_STABLE"},
        {"stable-only: it keeps only what is acquired with DOWEL_STABLE",
         "allow userfaultfd, which needs Linux 5.11 and which Docker's default seccomp profile "
         "denies"},
        {"off: it keeps nothing", ""},
    };
    const struct dowel_domain_ops ops = {
        .size = sizeof(ops), .pin = pin_nothing, .unpin = unpin_nothing};
    struct dowel_domain *domain = NULL;
    struct dowel_cache *cache;
    const char *why = "";

    if (dowel_domain_create(&ops, NULL, &domain) || dowel_cache_create(domain, NULL, &cache)) {
        say_error(finding, "");
    } else {
        const int mode = dowel_cache_get_mode(cache, &why);

        finding->works = mode <= DOWEL_CACHE_PROBING;
        finding->fix = strstr(why, "DOWEL_CACHE") ? "unset DOWEL_CACHE" : modes[mode][1];
        say(finding, *why ? "%s (%s)" : "%s%s", modes[mode][0], why);
        dowel_cache_destroy(cache);
    }
    if (domain)
        dowel_domain_destroy(domain);
}

static void look_at_memlock(struct finding *finding)
{
    const size_t limit = dw_memlock_limit();

    finding->works = limit >= ENOUGH_MEMLOCK;
    say(finding, "%s", limit == SIZE_MAX ? "unlimited" : format_size(limit).text);
    if (!finding->works)
        finding->fix = "RDMA and io_uring can pin no more: raise memlock in "
                       "/etc/security/limits.conf, or give Docker --ulimit memlock=-1";
}

/* The rest of the first line that starts so; empty if there is none. */
static const char *read_line(const char *path, const char *start, char line[static 128])
{
    FILE *const file = fopen(path, "re");
    const char *found = NULL;

    while (file && !found && fgets(line, 128, file))
        if (strncmp(line, start, strlen(start)) == 0)
            found = line + strlen(start);
    if (file)
        fclose(file);
    return found ? found : "";
}

static void look_at_huge_pages(struct finding *finding)
{
    char line[128];
    const long reserved = strtol(read_line("/proc/meminfo", "HugePages_Free:", line), NULL, 10);
    const char *const chosen =
        strchr(read_line("/sys/kernel/mm/transparent_hugepage/enabled", "", line), '[');
    const char *const policy = chosen ? chosen + 1 : "never";

    finding->works = reserved || strncmp(policy, "never", 5) != 0;
    say(finding, "%ld reserved and free; transparent: %.*s", reserved, (int)strcspn(policy, "]"),
        policy);
    if (!finding->works)
        finding->fix = "for pools that ask for them, set the sysctl vm.nr_hugepages";
}

static void look_at_launcher(struct finding *finding)
{
    const bool pmix = getenv(dw_launcher_pmix.variable);

    finding->works = true;
    if (pmix || getenv(dw_launcher_pmi.variable))
        say(finding, "%s", pmix ? dw_launcher_pmix.name : dw_launcher_pmi.name);
    else
        say(finding, "none: a program started this way is a job of one rank");
    if (pmix && dw_load("libpmix.so.2", NULL, 0))
        say_error(finding, "install libpmix2, or add the launcher's to LD_LIBRARY_PATH");
}

const struct subject subjects[] = {
    {"kernels", look_at_kernels},
    {"launcher", look_at_launcher},
    {"cache", look_at_cache},
    {"memlock", look_at_memlock},
    {"huge_pages", look_at_huge_pages},
    {"io_uring", look_at_uring},
    {"libfabric", look_at_fabric},
    {"rdma", look_at_rdma},
    {"cuda", look_at_cuda},
    {"gdrcopy", look_at_gdrcopy},
    {0},
};
