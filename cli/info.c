#include "info.h"

#include <getopt.h>
#include <stdio.h>

#include "json.h"
#include "options.h"
#include "survey.h"

static const char usage[] =
    "Usage: dowel info [--json]\n"
    "\n"
    "Tell what Dowel will do on this machine, what pinning costs on each device, and how to get\n"
    "what is missing. Run it under the launcher and with the variables of a job to see what that\n"
    "job will see.\n"
    "\n"
    "  --json  Print one JSON object.\n";

static void print_text(const char *name, const struct finding *finding)
{
    printf("%-11s %s\n", name, finding->text);
    if (finding->has_cost)
        printf("%11s cost: %.0f ns + %.3g ns a byte to pin, %.3g ns a byte to copy\n", "",
               finding->cost.fixed_ns, finding->cost.ns_per_byte, finding->cost.copy_ns_per_byte);
    if (*finding->fix)
        printf("%11s fix: %s\n", "", finding->fix);
}

static void print_json(const char *name, const struct finding *finding)
{
    printf("  \"%s\": {\"works\": %s, \"text\": ", name, finding->works ? "true" : "false");
    json_string(finding->text);
    fputs(", \"fix\": ", stdout);
    json_string(finding->fix);
    if (finding->has_cost)
        printf(", \"cost\": {\"fixed_ns\": %.6g, \"ns_per_byte\": %.6g, "
               "\"copy_ns_per_byte\": %.6g}",
               finding->cost.fixed_ns, finding->cost.ns_per_byte, finding->cost.copy_ns_per_byte);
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
    for (const struct subject *subject = subjects; subject->name; subject++) {
        struct finding finding = {.fix = ""};

        subject->look(&finding);
        (json ? print_json : print_text)(subject->name, &finding);
        if (json)
            puts(subject[1].name ? "," : "\n}");
    }
    return 0;
}
