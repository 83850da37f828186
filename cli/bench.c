#include "bench.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "curves.h"
#include "json.h"
#include "options.h"
#include "plot.h"
#include "run.h"
#include "util/compiler.h"

static const char usage[] =
    "Usage: dowel bench [--quick] [--json] [--svg FILE] [--min-size SIZE] [--max-size SIZE]\n"
    "\n"
    "Measure time and bandwidth by size, from the first rank to the last, beside this machine's\n"
    "limits: a plain copy, a plain add, and a cache line there and back. Writes include their\n"
    "flush. The message rate is that of 512 calls of 8 bytes to scattered addresses, with one\n"
    "flush. By itself it starts two ranks; to measure a cluster, start it with mpirun or srun.\n"
    "\n"
    "  --quick          Take fewer sizes and rounds, and end within 10 s.\n"
    "  --json           Print one JSON object.\n"
    "  --svg FILE       Also draw the curves.\n"
    "  --min-size SIZE  The first size; 8 by default.\n"
    "  --max-size SIZE  The last size; 16M by default, or 2M with --quick.\n"
    "\n"
    "A SIZE is a multiple of 8 bytes, such as 4096, 64M, 64MiB or \"64 MB\", all in powers of\n"
    "1,024.\n";

struct settings {
    bool quick;
    bool json;
    const char *svg;
    size_t min_size;
    size_t max_size;
};

static int parse(int argc, char **argv, struct settings *settings)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'},
                                            {"quick", no_argument, NULL, 'q'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"svg", required_argument, NULL, 's'},
                                            {"min-size", required_argument, NULL, '<'},
                                            {"max-size", required_argument, NULL, '>'},
                                            {0}};

    opterr = 0;
    for (int option, i; (option = getopt_long_only(argc, argv, "+:h", options, &i)) != -1;) {
        size_t *const size = option == '<' ? &settings->min_size : &settings->max_size;

        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option == ':' || option == '?')
            return refuse_option("bench", option, argv);
        settings->quick |= option == 'q';
        settings->json |= option == 'j';
        if (option == 's')
            settings->svg = optarg;
        else if (options[i].has_arg &&
                 (!parse_size(optarg, size) || !*size || *size % 8 || *size > DW_MIB * DW_MIB))
            return refuse("bench",
                          "--%s takes a multiple of 8 bytes up to 1T, such as 64M, not \"%s\"",
                          options[i].name, optarg);
    }
    if (optind < argc)
        return refuse("bench", "unexpected argument \"%s\"", argv[optind]);
    if (!settings->max_size)
        settings->max_size = (settings->quick ? 2 : 16) * DW_MIB;
    if (settings->min_size > settings->max_size)
        return refuse("bench", "--min-size is above --max-size, %s",
                      format_size(settings->max_size).text);
    return GO_ON;
}

static void print_table(const struct results *results, bool rates)
{
    printf("\n%-10s", rates ? "GB/s" : "Time, ns");
    for (int curve = 0; curve < CURVES; curve++)
        printf("%12s", curve_names[curve]);
    for (size_t i = 0; i < results->nsizes; i++) {
        printf("\n%10s", format_size(results->sizes[i]).text);
        for (int curve = 0; curve < CURVES; curve++)
            printf("%12.*f", rates ? 3 : 1,
                   rates ? (double)results->sizes[i] / results->ns[curve][i]
                         : results->ns[curve][i]);
    }
    putchar('\n');
}

static void print_text(const struct results *results)
{
    printf("%d ranks; from the first to the last over %s\n", results->nranks, results->path);
    print_table(results, false);
    print_table(results, true);
    putchar('\n');
    for (int point = 0; point < POINTS; point++) {
        if (results->point_ns[point] > 0)
            printf("%-20s %10.1f ns\n", point_names[point], results->point_ns[point]);
        else
            printf("%-20s needs a second CPU\n", point_names[point]);
    }
    puts("\nMessage rate, in calls of 8 B");
    for (int curve = 0; curve < STREAMS; curve++)
        printf("%-20s %10.3f million a second\n", curve_names[curve],
               results->message_rate[curve] / 1e6);
}

static void print_json(const struct results *results)
{
    json_begin();
    printf("  \"ranks\": %d,\n  \"path\": ", results->nranks);
    json_string(results->path);
    for (int point = 0; point < POINTS; point++)
        printf(results->point_ns[point] > 0 ? ",\n  \"%s_ns\": %.6g" : ",\n  \"%s_ns\": null",
               point_names[point], results->point_ns[point]);
    for (int curve = 0; curve < STREAMS; curve++)
        printf(",\n  \"%s_per_s\": %.6g", curve_names[curve], results->message_rate[curve]);
    for (int curve = 0; curve < CURVES; curve++) {
        printf(",\n  \"%s\": [", curve_names[curve]);
        for (size_t i = 0; i < results->nsizes; i++)
            printf("%s\n    {\"bytes\": %zu, \"ns\": %.6g, \"gb_per_s\": %.6g}", i ? "," : "",
                   results->sizes[i], results->ns[curve][i],
                   (double)results->sizes[i] / results->ns[curve][i]);
        fputs("\n  ]", stdout);
    }
    puts("\n}");
}

static void draw_curves(FILE *file, const struct results *results)
{
    struct plot_curve curves[CURVES];
    char title[256];

    for (int i = 0; i < CURVES; i++)
        curves[i] = (struct plot_curve){curve_names[i], results->ns[i], i >= PLAIN_COPY};
    snprintf(title, sizeof(title), "Dowel %s: %d ranks, over %s", dowel_version(), results->nranks,
             results->path);
    plot_curves(file, title,
                &(struct plot_curves){results->sizes, results->nsizes, curves, CURVES});
}

static int report(const struct settings *settings, const struct results *results)
{
    (settings->json ? print_json : print_text)(results);
    if (!settings->svg)
        return 0;

    FILE *const file = fopen(settings->svg, "we");

    if (file) {
        draw_curves(file, results);
        if ((ferror(file) | fclose(file)) == 0)
            return 0;
    }
    fprintf(stderr, "dowel bench: cannot write %s: %s\n", settings->svg, strerror(errno));
    return 1;
}

static int run_as_rank(const struct settings *settings)
{
    struct results results = {0};
    struct dowel_team *world;
    int status = 0;

    for (size_t size = settings->min_size; size < settings->max_size;
         size *= settings->quick ? 8 : 2)
        results.sizes[results.nsizes++] = size;
    results.sizes[results.nsizes++] = settings->max_size;

    int err = dowel_init(NULL, &world);

    if (!err)
        err = measure_curves(world, settings->quick, &results);
    if (!err && dowel_team_rank(world) == 0)
        status = report(settings, &results);
    if (!err && !dowel_finalize(world))
        return status;
    fprintf(stderr, "dowel bench: %s\n", dowel_last_error());
    return 1;
}

int bench_command(int argc, char **argv)
{
    struct settings settings = {.min_size = 8};
    const int early = parse(argc, argv, &settings);

    if (early != GO_ON)
        return early;
    return started_as_task() ? run_as_rank(&settings) : run_command_as_job(2, argv);
}
