#include "checks.h"

#include <dowel/cache.h>

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "boot/detect.h"
#include "domain/memlock.h"
#include "options.h"
#include "os/load.h"
#include "os/process_memory.h"
#include "simd/tuning.h"

/* Below this, an engine's own queues and buffers leave the cache little. */
#define ENOUGH_MEMLOCK (64 * DW_MIB)

void append(struct check_result *result, const char *format, ...)
{
    const size_t used = strlen(result->text);
    va_list args;

    va_start(args, format);
    vsnprintf(result->text + used, sizeof(result->text) - used, format, args);
    va_end(args);
}

void append_error(struct check_result *result, const char *fix)
{
    append(result, "%s%s", result->text[0] ? "; " : "", dowel_last_error());
    result->works = false;
    result->fix = fix;
}

static void check_kernels(struct check_result *result)
{
    const struct dw_kernels *kernels;

    if (dw_kernels_choose(&kernels)) {
        append_error(result, "unset DOWEL_SIMD");
        return;
    }
    result->works = true;
    append(result, "%s", kernels->name);
    if (kernels != dw_kernels_tune())
        result->fix = "unset DOWEL_SIMD to get this CPU's best";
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

static void check_cache(struct check_result *result)
{
    static const char *const modes[][2] = {
        {"hooked: it watches memory, and a hit makes no system call", ""},
        {"probing: it watches memory, and a hit makes one system call",
         "for hits without one, preload or link libdowel-hooks.so, or pass DOWEL_STABLE"},
        {"stable-only: it keeps only what is acquired with DOWEL_STABLE",
         "allow userfaultfd, which needs Linux 5.15 and which Docker's default seccomp profile "
         "denies, or give Docker --device /dev/userfaultfd"},
        {"off: it keeps nothing", ""},
    };
    const struct dowel_domain_ops ops = {
        .size = sizeof(ops), .pin = pin_nothing, .unpin = unpin_nothing};
    struct dowel_domain *domain = NULL;
    struct dowel_cache *cache;
    const char *why = "";

    if (dowel_domain_create(&ops, NULL, &domain) || dowel_cache_create(domain, NULL, &cache)) {
        append_error(result, "");
    } else {
        const int mode = dowel_cache_get_mode(cache, &why);

        result->works = mode <= DOWEL_CACHE_PROBING;
        result->fix = strstr(why, "DOWEL_CACHE") ? "unset DOWEL_CACHE"
                      : strstr(why, "DOWEL_HMM") ? "set DOWEL_HMM=unused, if that is so"
                                                 : modes[mode][1];
        append(result, *why ? "%s (%s)" : "%s%s", modes[mode][0], why);
        dowel_cache_destroy(cache);
    }
    if (domain)
        dowel_domain_destroy(domain);
}

static void check_memlock(struct check_result *result)
{
    const size_t limit = dw_memlock_limit();

    result->works = limit >= ENOUGH_MEMLOCK;
    append(result, "%s", limit == SIZE_MAX ? "unlimited" : format_size(limit).text);
    if (!result->works)
        result->fix = "RDMA and io_uring can pin no more: raise memlock in "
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

static void check_huge_pages(struct check_result *result)
{
    char line[128];
    const long reserved = strtol(read_line("/proc/meminfo", "HugePages_Free:", line), NULL, 10);
    const char *const chosen =
        strchr(read_line("/sys/kernel/mm/transparent_hugepage/enabled", "", line), '[');
    const char *const policy = chosen ? chosen + 1 : "never";

    result->works = reserved || strncmp(policy, "never", 5) != 0;
    append(result, "%ld reserved and free; transparent: %.*s", reserved, (int)strcspn(policy, "]"),
           policy);
    if (!result->works)
        result->fix = "for pools that ask for them, set the sysctl vm.nr_hugepages";
}

/* Yama treats a child that reads its parent as it does any two ranks. */
static bool child_reaches_parent(void)
{
    struct dw_process_mark mark;
    int status = -1;

    dw_process_mark_create(&mark);
    signal(SIGCHLD, SIG_DFL); /* If it is ignored, the status is lost. */

    const pid_t child = fork();

    if (!child) {
        struct iovec local, remote;

        _exit(!dw_process_copy(&mark, true, &local, &remote, 1, 0));
    }
    if (child > 0)
        waitpid(child, &status, 0);
    dw_process_mark_destroy(&mark);
    return status == 0;
}

static void check_peer_copy(struct check_result *result)
{
    char line[128];
    const long scope = strtol(read_line("/proc/sys/kernel/yama/ptrace_scope", "", line), NULL, 10);
    const bool filtered = strtol(read_line("/proc/self/status", "Seccomp:", line), NULL, 10) != 0;

    result->works = child_reaches_parent();
    if (result->works) {
        append(result,
               "allowed: this user's processes may copy from each other through the kernel");
        return;
    }
    append(result,
           "denied (Yama's ptrace_scope: %ld; seccomp filter: %s): long gets and puts on attached "
           "memory, and on shares that cannot be mapped, take two copies and their owner's helper",
           scope, filtered ? "yes" : "no");
    result->fix = scope ? "set the sysctl kernel.yama.ptrace_scope to 0, if this user's processes "
                          "may trace each other; or share memory from a pool"
                        : "allow process_vm_readv and process_vm_writev, as Docker's --cap-add "
                          "SYS_PTRACE does; or share memory from a pool";
}

static void check_launcher(struct check_result *result)
{
    const struct dw_launcher *launcher = NULL;

    result->works = true;
    if (dw_launcher_present() ? dw_launcher_choose(&launcher) : dw_launcher_check_alone())
        append_error(result, "");
    else if (launcher)
        append(result, "%s", launcher->name);
    else
        append(result, "none: a program started this way is a job of one rank");
    if (launcher == &dw_launcher_pmix && dw_load("libpmix.so.2", NULL, 0))
        append_error(result, "install libpmix2, or add the launcher's to LD_LIBRARY_PATH");
}

const struct check checks[] = {
    {"kernels", check_kernels}, {"launcher", check_launcher},     {"cache", check_cache},
    {"memlock", check_memlock}, {"huge_pages", check_huge_pages}, {"peer_copy", check_peer_copy},
    {"io_uring", check_uring},  {"libfabric", check_fabric},      {"rdma", check_rdma},
    {"cuda", check_cuda},       {"gdrcopy", check_gdrcopy},       {0},
};
