/* Draws the headline rows of the performance page.
 *
 * Usage: ratios < docs/performance.md > docs/ratios.svg
 */
#include <stdlib.h>
#include <string.h>

#include "plot.h"

static const struct headline {
    const char *section; /* The first word of its heading. */
    const char *row;
    const char *label;
} headlines[] = {
    {"Global", "get, 8 B", "One node: get, 8 B"},
    {"Global", "put, 8 B", "put, 8 B"},
    {"Global", "accumulate, 8 B", "accumulate, 8 B"},
    {"Global", "put, 1 MiB", "put, 1 MiB"},
    {"Global", "lock to unlock, both ranks on one word", "two ranks fight for a lock"},
    {"Collectives", "barrier, 2 ranks", "barrier"},
    {"Collectives", "allreduce, 1 MiB, 2 ranks", "allreduce, 1 MiB"},
    {"Across", "accumulate onto an owner that computes for 200 ms",
     "Two hosts: accumulate while the owner computes"},
    {"Across", "put, 8 B", "put, 8 B"},
    {"Across", "512 puts of 8 B", "a stream of puts, 8 B"},
    {"Across", "512 non-blocking gets of 8 B", "a stream of gets, 8 B"},
    {"Across", "allreduce, 8 B", "allreduce, 8 B"},
    {"ARMCI", "get, 8 B", "Global Arrays: get, 8 B"},
    {"ARMCI", "a Fock build, across two hosts", "a Fock build, across two hosts"},
    {"NWChem", "across two hosts: the whole job", "NWChem, across two hosts"},
    {"OpenSHMEM", "one node: get, 8 B", "OpenSHMEM: get, 8 B"},
    {"OpenSHMEM", "two hosts: get, 8 B", "the same across two hosts"},
    {"OpenSHMEM", "two hosts: 1,024 non-fetching adds", "a stream of adds, across two hosts"},
    {"Sharing", "one machine: get, 32 MiB", "Sharing: get, 32 MiB"},
    {"Sharing", "one machine: get, 4,096 blocks of 4 KiB", "4,096 blocks of 4 KiB"},
    {"Sharing", "two hosts: get, 4,096 blocks of 4 KiB", "the same across two hosts"},
    {"Cache", "hooked, one region", "Cache: a hit, with the hooks"},
    {"Cache", "hooked, two threads, one region", "two threads on one region"},
    {"Cache", "probing, one region", "a hit, without the hooks"},
};

enum { HEADLINES = sizeof(headlines) / sizeof(headlines[0]) };

/* The ratio is a row's last cell. */
static void read_ratios(double ratios[HEADLINES])
{
    char section[32] = "";
    char line[512];

    while (fgets(line, sizeof(line), stdin)) {
        char row[256];
        char ratio[32];

        if (sscanf(line, "##%*[ ]%31s", section) == 1 ||
            sscanf(line, "| %255[^|]|%*[^|]|%*[^|]| %31s", row, ratio) != 2)
            continue;
        row[strlen(row) - 1] = '\0';
        for (size_t i = 0; i < HEADLINES; i++)
            if (strcmp(headlines[i].section, section) == 0 && strcmp(headlines[i].row, row) == 0)
                ratios[i] = strtod(ratio, NULL);
    }
}

int main(void)
{
    double ratios[HEADLINES] = {0};
    struct plot_bar bars[HEADLINES];
    size_t count = 0;

    read_ratios(ratios);
    for (size_t i = 0; i < HEADLINES; i++) {
        if (ratios[i] > 0)
            bars[count++] = (struct plot_bar){headlines[i].label, ratios[i]};
        else
            fprintf(stderr, "Leaving out \"%s\": the page has no ratio for it\n", headlines[i].row);
    }
    plot_ratios(stdout, "Times as fast as the best of MPI, ARMCI-MPI, OSHMEM or UCX", bars, count);
    return fflush(stdout) || ferror(stdout);
}
