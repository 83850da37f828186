#include <dowel/dowel.h>

#include <stdio.h>
#include <string.h>

#include "run.h"

static const char usage[] = "Usage: dowel COMMAND [ARGUMENT...]\n"
                            "\n"
                            "  run        Start a program as several ranks on this machine.\n"
                            "  --version  Print the version.\n"
                            "  --help     Print this text. Each command has its own --help.\n";

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "run") == 0)
        return run_command(argc - 1, argv + 1);
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        return fputs(usage, stdout) < 0;
    if (strcmp(argv[1], "--version") == 0)
        return printf("dowel %s\n", dowel_version()) < 0;
    fprintf(stderr, "dowel: unknown command \"%s\"; try dowel --help\n", argv[1]);
    return EXIT_USAGE;
}
