#include "info.h"

#include <getopt.h>
#include <stdio.h>

#include "checks.h"
#include "json.h"
#include "options.h"

static const char usage[] =
    "Usage: dowel info [--json]\n"
    "\n"
    "Tell what Dowel will do on this machine, what pinning costs on each device, and how to get\n"
    "what is missing. Run it under the launcher and with the variables of a job to see what that\n"
    "job will see.\n"
    "\n"
    "  --json  Print one JSON object.\n";

static void print_text(const char *name, const struct check_result *result)
{
    printf("%-11s %s\n", name, result->text);
    if (result->has_cost)
        printf("%11s cost: %.0f ns + %.3g ns a byte to pin, %.3g ns a byte to copy\n", "",
               result->cost.fixed_ns, result->cost.ns_per_byte, result->cost.copy_ns_per_byte);
    for (const struct offer *offer = result->offers; offer < result->offers + result->noffers;
         offer++)
        printf("%11s %s %s on %s (%s): %s\n", "",
               offer->taken ? "taken:" : "passed over:", offer->provider, offer->domain,
               offer->address, offer->why);
    if (*result->fix)
        printf("%11s fix: %s\n", "", result->fix);
}

static void print_json_offer(const struct offer *offer)
{
    const char *const members[][2] = {{"provider", offer->provider},
                                      {"domain", offer->domain},
                                      {"address", offer->address},
                                      {"why", offer->why}};

    printf("{\"taken\": %s", offer->taken ? "true" : "false");
    for (size_t i = 0; i < sizeof(members) / sizeof(*members); i++) {
        printf(", \"%s\": ", members[i][0]);
        json_string(members[i][1]);
    }
    putchar('}');
}

static void print_json(const char *name, const struct check_result *result)
{
    printf("  \"%s\": {\"works\": %s, \"text\": ", name, result->works ? "true" : "false");
    json_string(result->text);
    fputs(", \"fix\": ", stdout);
    json_string(result->fix);
    if (result->has_cost)
        printf(", \"cost\": {\"fixed_ns\": %.6g, \"ns_per_byte\": %.6g, "
               "\"copy_ns_per_byte\": %.6g}",
               result->cost.fixed_ns, result->cost.ns_per_byte, result->cost.copy_ns_per_byte);
    for (int i = 0; i < result->noffers; i++) {
        fputs(i ? ", " : ", \"offers\": [", stdout);
        print_json_offer(&result->offers[i]);
    }
    if (result->noffers)
        putchar(']');
    putchar('}');
}

int info_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'}, {"json", no_argument, NULL, 'j'}, {0}};
    bool json = false;

    opterr = 0;
    for (int option; (option = getopt_long_only(argc, argv, "+:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option != 'j')
            return refuse_option("info", option, argv);
        json = true;
    }
    if (optind < argc)
        return refuse("info", "unexpected argument \"%s\"", argv[optind]);
    if (json)
        json_begin();
    else
        printf("%-11s %s\n", "version", dowel_version());
    for (const struct check *check = checks; check->name; check++) {
        struct check_result result = {.fix = ""};

        check->run(&result);
        (json ? print_json : print_text)(check->name, &result);
        if (json)
            puts(check[1].name ? "," : "\n}");
    }
    return 0;
}
