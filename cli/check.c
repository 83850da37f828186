#include "check.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "check/report.h"
#include "check/steps.h"
#include "check/watchdog.h"
#include "options.h"
#include "run.h"
#include "util/clock.h"
#include "util/parse.h"

static const char usage[] =
    "Usage: dowel check [--seconds SECONDS] [STEP...]\n"
    "\n"
    "Try every operation between the ranks, at sizes around each limit of Dowel and of the\n"
    "providers, verify the bytes, and print a report to paste into a bug report. By itself it\n"
    "starts two ranks; to check a cluster, start it with mpirun or srun. It exits with 1 if a\n"
    "step fails, gets stuck or finds no time. With the names of steps, as the report gives them,\n"
    "it runs only those.\n"
    "\n"
    "  --seconds SECONDS  End within this time; 60 by default. A slow job tries fewer sizes.\n";

enum { DEFAULT_SECONDS = 60, LEAST_SECONDS = 2, MOST_SECONDS = 86400 };

struct settings {
    int seconds;
    uint64_t steps; /* A bit for each. */
};

static int parse(int argc, char **argv, struct settings *settings)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'}, {"seconds", required_argument, NULL, 's'}, {0}};

    opterr = 0;
    for (int option; (option = getopt_long_only(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option != 's')
            return refuse_option("check", option, argv);
        if (!dw_parse_int(optarg, LEAST_SECONDS, MOST_SECONDS, &settings->seconds))
            return refuse("check", "--seconds takes a number from %d to %d, not \"%s\"",
                          LEAST_SECONDS, MOST_SECONDS, optarg);
    }
    for (int i = optind; i < argc; i++) {
        size_t step = 0;

        while (step < nsteps && strcmp(steps[step].name, argv[i]) != 0)
            step++;
        if (step == nsteps)
            return refuse("check", "unknown step \"%s\"", argv[i]);
        settings->steps |= (uint64_t)1 << step;
    }
    if (!settings->steps)
        settings->steps = ((uint64_t)1 << nsteps) - 1;
    return GO_ON;
}

/* Each step may take an equal share of the time that is left. */
static void run_steps(struct checker *checker, uint64_t chosen, struct totals *totals)
{
    for (; chosen && !checker->broken && !checker->late; chosen &= chosen - 1) {
        const struct step *const step = &steps[__builtin_ctzll(chosen)];
        const uint64_t began = dw_now();
        const uint64_t left = checker->deadline > began ? checker->deadline - began : 0;
        const struct outcome outcome =
            run_step(checker, step, began + left / (uint64_t)__builtin_popcountll(chosen));

        report_step(checker, step->name, &outcome, dw_now() - began);
        totals->failed += checker->failure.text[0] != '\0';
        totals->shortened |= outcome.tried < outcome.planned;
        totals->not_run--;
    }
}

static int run_as_rank(const struct settings *settings)
{
    const uint64_t began = dw_now();
    const uint64_t limit = (uint64_t)settings->seconds * DW_SECOND;
    const struct dowel_init_opts opts = {.size = sizeof(opts), .timeout_ms = limit / DW_MS * 3 / 4};
    struct checker checker = {.deadline = began + limit * 5 / 6};
    struct totals totals = {.not_run = __builtin_popcountll(settings->steps)};

    report_begin();
    if (watchdog_start(began + limit) || dowel_init(&opts, &checker.world))
        return report_call_failed("start");
    checker.rank = dowel_team_rank(checker.world);
    checker.size = dowel_team_size(checker.world);
    watchdog_set_rank(checker.rank);
    report_job(checker.world);
    totals.failed = !prepare_steps(&checker);
    report_step(&checker, "start", NULL, dw_now() - began);
    if (!totals.failed)
        run_steps(&checker, settings->steps, &totals);
    watchdog_enter("finish", 0);
    /* A provider may still have the buffers of a job that has fallen apart. */
    if (!checker.broken) {
        if (dowel_finalize(checker.world))
            return report_call_failed("finish");
        free_buffers(&checker);
    }
    watchdog_stop();
    report_end(&totals, dw_now() - began);
    return totals.failed || totals.not_run;
}

int check_command(int argc, char **argv)
{
    struct settings settings = {.seconds = DEFAULT_SECONDS};
    const int early = parse(argc, argv, &settings);

    if (early != GO_ON)
        return early;
    return started_as_task() ? run_as_rank(&settings) : run_command_as_job(2, argv);
}
