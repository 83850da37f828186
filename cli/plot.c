/* The curves as SVG: two panels, with logarithmic axes. */
#include <math.h>

#include "curves.h"
#include "options.h"

enum { WIDTH = 380, HEIGHT = 300, LEFT = 70, TOP = 60 };

static const char *const colors[CURVES] = {"#0072b2", "#d55e00", "#009e73",
                                           "#cc79a7", "#444",    "#999"};

struct panel {
    const struct results *results;
    bool rates;
    double low; /* Powers of ten. */
    double high;
};

static double exponent(const struct panel *panel, int curve, size_t i)
{
    const double ns = panel->results->ns[curve][i];

    return log10(panel->rates ? (double)panel->results->sizes[i] / ns : ns);
}

static double x_of(const struct results *results, size_t i)
{
    const double first = (double)results->sizes[0];
    const double span = log((double)results->sizes[results->nsizes - 1] / first);

    return WIDTH * (span > 0 ? log((double)results->sizes[i] / first) / span : 0.5);
}

static double y_of(const struct panel *panel, double power)
{
    return HEIGHT * (panel->high - power) / (panel->high - panel->low);
}

static void draw_axes(FILE *file, const struct panel *panel)
{
    const struct results *const results = panel->results;

    fprintf(file, "<text y='-10' font-weight='bold'>%s</text>\n",
            panel->rates ? "Bandwidth, GB/s" : "Time, ns");
    for (int power = (int)panel->low; power <= (int)panel->high; power++)
        fprintf(file,
                "<path d='M0 %.1fh%d' stroke='#ddd'/>"
                "<text x='-8' y='%.1f' text-anchor='end'>%g</text>\n",
                y_of(panel, power), WIDTH, y_of(panel, power) + 4, pow(10, power));
    for (size_t i = 0; i < results->nsizes; i += (results->nsizes + 5) / 6)
        fprintf(file, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x_of(results, i),
                HEIGHT + 18, format_size(results->sizes[i]).text);
}

static void draw_panel(FILE *file, const struct results *results, bool rates)
{
    struct panel panel = {results, rates, INFINITY, -INFINITY};

    for (int curve = 0; curve < CURVES; curve++) {
        for (size_t i = 0; i < results->nsizes; i++) {
            panel.low = fmin(panel.low, floor(exponent(&panel, curve, i)));
            panel.high = fmax(panel.high, floor(exponent(&panel, curve, i)) + 1);
        }
    }
    fprintf(file, "<g transform='translate(%d %d)'>\n", LEFT + rates * (LEFT + WIDTH), TOP);
    draw_axes(file, &panel);
    for (int curve = 0; curve < CURVES; curve++) {
        fprintf(file, "<path fill='none' stroke='%s' stroke-width='2' stroke-linecap='round'%s d='",
                colors[curve], curve >= PLAIN_COPY ? " stroke-dasharray='2 4'" : "");
        for (size_t i = 0; i < results->nsizes; i++)
            fprintf(file, "%c%.1f %.1f", i ? 'L' : 'M', x_of(results, i),
                    y_of(&panel, exponent(&panel, curve, i)));
        fputs("h0'/>\n", file);
    }
    fputs("</g>\n", file);
}

void draw_curves(FILE *file, const struct results *results)
{
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif' "
            "font-size='12'>\n<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='22' font-size='15'>Dowel %s: %d ranks, over %s</text>\n",
            2 * (LEFT + WIDTH) + 30, TOP + HEIGHT + 60, LEFT, dowel_version(), results->nranks,
            results->path);
    draw_panel(file, results, false);
    draw_panel(file, results, true);
    for (int curve = 0; curve < CURVES; curve++)
        fprintf(file, "<text x='%d' y='%d' font-weight='bold' fill='%s'>%s</text>\n",
                LEFT + 110 * curve, TOP + HEIGHT + 46, colors[curve], curve_names[curve]);
    fputs("</svg>\n", file);
}
