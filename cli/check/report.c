#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "boot/detect.h"
#include "job/job.h"
#include "net/ofi/provider.h"
#include "options.h"
#include "os/file.h"
#include "watchdog.h"

enum { MOST_HOSTS = 16 };

static _Atomic bool printing;

/* In one write, with no lock that a stuck thread could hold. */
DW_PRINTF(2, 3) static void line(const char *name, const char *format, ...)
{
    char text[1536];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (printing && dprintf(STDOUT_FILENO, "%-23s %s\n", name, text) < 0) {
        perror("dowel: cannot write the output");
        _exit(1);
    }
}

static double seconds(uint64_t ns)
{
    return (double)ns / 1e9;
}

static void print_log(void *ctx, enum dowel_log_level level, const char *message)
{
    (void)ctx;
    if (level != DOWEL_LOG_ERROR)
        line("log", "%s", message);
}

/* The beginning is printed before dowel_init(), which may fail or never return. */
static bool looks_like_rank_0(const struct dw_launcher *launcher)
{
    const char *const rank = getenv(launcher == &dw_launcher_pmix         ? "PMIX_RANK"
                                    : launcher || !getenv("SLURM_PROCID") ? "PMI_RANK"
                                                                          : "SLURM_PROCID");

    return !rank || strcmp(rank, "0") == 0;
}

static void print_launcher(const struct dw_launcher *launcher)
{
    char path[64], parent[32];

    snprintf(path, sizeof(path), "/proc/%d/comm", (int)getppid());
    dw_read_file(path, parent, sizeof(parent));
    parent[strcspn(parent, "\n")] = '\0';
    line("launcher", "%s; the parent process is %s", launcher ? launcher->name : "none usable",
         parent[0] ? parent : "hidden");
}

static struct size_text limit_text(__rlimit_resource_t resource)
{
    struct size_text result = {"unlimited"};
    struct rlimit limit;

    if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return result;
    if (resource == RLIMIT_MEMLOCK)
        return format_size(limit.rlim_cur);
    snprintf(result.text, sizeof(result.text), "%llu", (unsigned long long)limit.rlim_cur);
    return result;
}

/* The report is for strangers, and providers take their job keys from variables. */
static void print_settings(void)
{
    static const char *const prefixes[] = {
        "DOWEL_", "FI_", "PSM2_", "PSM3_", "HFI_", "PALS_PMI=", "PMIX_VERSION=", "SLURM_MPI_TYPE="};
    static const char *const secrets[] = {"UUID", "KEY", "SECRET", "TOKEN", "PASSWORD"};

    for (char **entry = environ; *entry; entry++) {
        const size_t name_len = strcspn(*entry, "=");
        bool listed = false, secret = false;

        for (size_t i = 0; i < DW_COUNT(prefixes); i++)
            listed |= strncmp(*entry, prefixes[i], strlen(prefixes[i])) == 0;
        for (size_t i = 0; i < DW_COUNT(secrets); i++)
            secret |= memmem(*entry, name_len, secrets[i], strlen(secrets[i])) != NULL;
        if (listed)
            line("setting", "%.*s%s", (int)name_len, *entry,
                 secret ? " is set" : *entry + name_len);
    }
}

void report_begin(void)
{
    const struct dw_launcher *launcher = NULL;
    struct utsname system = {0};
    char libc[64] = "";

    if (dw_launcher_present())
        dw_launcher_choose(&launcher);
    printing = looks_like_rank_0(launcher);
    uname(&system);
    confstr(_CS_GNU_LIBC_VERSION, libc, sizeof(libc));
    line("version", "Dowel %s, built by compiler %s", dowel_version(), __VERSION__);
    line("system", "%s %s %s, %s", system.sysname, system.release, system.machine, libc);
    print_launcher(launcher);
    line("limits", "memlock %s, descriptors %s", limit_text(RLIMIT_MEMLOCK).text,
         limit_text(RLIMIT_NOFILE).text);
    print_settings();
    if (printing)
        dowel_set_log(print_log, NULL);
}

static void print_hosts(const struct dw_layout *layout, int size)
{
    char hosts[MOST_HOSTS * 80] = "";
    int nodes = 0;

    for (int leader = 0; leader < size; leader++) {
        const size_t used = strlen(hosts);
        int ranks = 0;

        if (layout->leaders[leader] != leader || nodes++ >= MOST_HOSTS)
            continue;
        for (int rank = leader; rank < size; rank++)
            ranks += layout->leaders[rank] == leader;
        snprintf(hosts + used, sizeof(hosts) - used, " %.63s:%d", dw_layout_host(layout, leader),
                 ranks);
    }
    line("ranks", "%d on %d node%s:%s%s", size, nodes, nodes > 1 ? "s" : "", hosts,
         nodes > MOST_HOSTS ? " ..." : "");
}

void report_job(struct dowel_team *world)
{
    const struct dw_job *const job = world->job;

    dowel_set_log(NULL, NULL);
    printing = world->rank == 0;
    if (!printing)
        return;
    print_hosts(&job->layout, world->size);
    if (job->net)
        line("provider", "%s, of libfabric %u.%u", dw_net_provider(job->net), dw_fi.version() >> 16,
             dw_fi.version() & 0xffffU);
    else
        line("provider", "none: all ranks share memory, so no network is checked");
}

void report_step(const struct checker *checker, const char *name, const struct outcome *outcome,
                 uint64_t ns)
{
    char largest[48] = "";

    if (outcome && outcome->largest)
        snprintf(largest, sizeof(largest), ", up to %zu B", outcome->largest);
    if (checker->failure.text[0])
        line(name, "FAILED   %s", checker->failure.text);
    else if (outcome)
        line(name, "ok       %.2f s, %zu of %zu %s%s", seconds(ns), outcome->tried,
             outcome->planned, outcome->unit, largest);
    else
        line(name, "ok       %.2f s", seconds(ns));
    if (checker->broken && checker->rank != 0)
        fprintf(stderr, "dowel check: %s: %s\n", name, checker->failure.text);
}

void report_end(const struct totals *totals, uint64_t ns)
{
    if (totals->failed)
        line("result", "FAILED   steps failed: %d; not run: %d", totals->failed, totals->not_run);
    else if (totals->not_run)
        line("result", "PARTIAL  steps with no time left: %d; give more with --seconds",
             totals->not_run);
    else
        line("result", "ok       %.2f s%s", seconds(ns),
             totals->shortened ? "; some steps ran out of time, and --seconds gives them more"
                               : "");
}

int report_call_failed(const char *name)
{
    line(name, "FAILED   %s", dowel_last_error());
    line("result", "FAILED");
    if (!printing)
        fprintf(stderr, "dowel check: %s\n", dowel_last_error());
    return 1;
}

void report_stuck(int rank, const char *step, size_t len, int target)
{
    char size[48] = "", text[128] = "it still waits for the other ranks";

    if (len)
        snprintf(size, sizeof(size), ", at %zu B", len);
    if (target != NO_TARGET)
        snprintf(text, sizeof(text), "its calls on rank %d's part have not ended", target);
    line(step, "STUCK    rank 0%s: %s", size, text);
    line("result", "FAILED   out of time");
    printing = false;
    if (rank > 0 && target != NO_TARGET)
        dprintf(STDERR_FILENO, "dowel check: %s: rank %d%s: %s\n", step, rank, size, text);
}
