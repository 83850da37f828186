/* Charts as SVG, with logarithmic axes. Text is written as it is, so it may hold no & or <. */
#ifndef CLI_PLOT_H
#define CLI_PLOT_H

#include <stdbool.h>
#include <stdio.h>

struct plot_curve {
    const char *name;
    const double *ns; /* One for each size. */
    bool dotted;
};

struct plot_curves {
    const size_t *sizes; /* They rise. */
    size_t nsizes;
    const struct plot_curve *curves;
    size_t ncurves;
};

struct plot_bar {
    const char *label;
    double ratio;
};

/* Time and bandwidth by size, side by side. */
void plot_curves(FILE *file, const char *title, const struct plot_curves *data);

/* Bars that start at 1. */
void plot_ratios(FILE *file, const char *title, const struct plot_bar *bars, size_t count);

#endif
