#include <dowel/base.h>

#include <stdio.h>
#include <string.h>

#include "bench.h"
#include "check.h"
#include "info.h"
#include "options.h"
#include "run.h"

static const char usage[] = "Usage: dowel COMMAND [ARGUMENT...]\n"
                            "\n"
                            "Start, examine and measure programs that use Dowel.\n"
                            "\n"
                            "  run        Start a program as several ranks on this machine.\n"
                            "  info       Tell what Dowel will do on this machine.\n"
                            "  check      Verify every operation on this machine or cluster.\n"
                            "  bench      Measure this machine or cluster.\n"
                            "  --version  Print the version.\n"
                            "  --help     Print this text. Each command has its own --help.\n";

static int dispatch(int argc, char **argv)
{
    if (strcmp(argv[0], "run") == 0)
        return run_command(argc, argv);
    if (strcmp(argv[0], "info") == 0)
        return info_command(argc, argv);
    if (strcmp(argv[0], "check") == 0)
        return check_command(argc, argv);
    if (strcmp(argv[0], "bench") == 0)
        return bench_command(argc, argv);
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
        return fputs(usage, stdout) < 0;
    if (strcmp(argv[0], "--version") == 0)
        return printf("dowel %s\n", dowel_version()) < 0;
    fprintf(stderr, "dowel: unknown %s \"%s\"; try dowel --help\n",
            argv[0][0] == '-' ? "option" : "command", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }

    const int status = dispatch(argc - 1, argv + 1);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    perror("dowel: cannot write the output");
    return 1;
}
