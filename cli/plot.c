#include "plot.h"

#include <math.h>

#include "options.h"

enum { WIDTH = 380, HEIGHT = 300, LEFT = 70, TOP = 60 };
enum { LABELS = 350, BAR_PITCH = 22 };

static const char *const colors[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#444", "#999"};

static const char *color(size_t index)
{
    return colors[index % (sizeof(colors) / sizeof(colors[0]))];
}

/* From one power of ten to another. */
struct axis {
    double low;
    double high;
};

static void include(struct axis *axis, double value)
{
    axis->low = fmin(axis->low, floor(log10(value)));
    axis->high = fmax(axis->high, floor(log10(value)) + 1);
}

/* From 0 to 1. */
static double position(const struct axis *axis, double value)
{
    return (log10(value) - axis->low) / (axis->high - axis->low);
}

static void begin(FILE *file, const char *title, int width, int height)
{
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif' "
            "font-size='12'>\n<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='22' font-size='15' text-anchor='middle'>%s</text>\n",
            width, height, width / 2, title);
}

struct panel {
    const struct plot_curves *data;
    bool rates;
    struct axis axis;
};

static double value_of(const struct panel *panel, size_t curve, size_t i)
{
    const double ns = panel->data->curves[curve].ns[i];

    return panel->rates ? (double)panel->data->sizes[i] / ns : ns;
}

static double x_of(const struct plot_curves *data, size_t i)
{
    const double first = (double)data->sizes[0];
    const double span = log((double)data->sizes[data->nsizes - 1] / first);

    return WIDTH * (span > 0 ? log((double)data->sizes[i] / first) / span : 0.5);
}

static double y_of(const struct panel *panel, double value)
{
    return HEIGHT * (1 - position(&panel->axis, value));
}

static void draw_axes(FILE *file, const struct panel *panel)
{
    const struct plot_curves *const data = panel->data;

    fprintf(file, "<text y='-10' font-weight='bold'>%s</text>\n",
            panel->rates ? "Bandwidth, GB/s" : "Time, ns");
    for (int power = (int)panel->axis.low; power <= (int)panel->axis.high; power++) {
        const double y = y_of(panel, pow(10, power));

        fprintf(file,
                "<path d='M0 %.1fh%d' stroke='#ddd'/>"
                "<text x='-8' y='%.1f' text-anchor='end'>%g</text>\n",
                y, WIDTH, y + 4, pow(10, power));
    }
    for (size_t i = 0; i < data->nsizes; i += (data->nsizes + 5) / 6)
        fprintf(file, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x_of(data, i),
                HEIGHT + 18, format_size(data->sizes[i]).text);
}

static void draw_panel(FILE *file, const struct plot_curves *data, bool rates)
{
    struct panel panel = {data, rates, {INFINITY, -INFINITY}};

    for (size_t curve = 0; curve < data->ncurves; curve++)
        for (size_t i = 0; i < data->nsizes; i++)
            include(&panel.axis, value_of(&panel, curve, i));
    fprintf(file, "<g transform='translate(%d %d)'>\n", LEFT + rates * (LEFT + WIDTH), TOP);
    draw_axes(file, &panel);
    for (size_t curve = 0; curve < data->ncurves; curve++) {
        fprintf(file, "<path fill='none' stroke='%s' stroke-width='2' stroke-linecap='round'%s d='",
                color(curve), data->curves[curve].dotted ? " stroke-dasharray='2 4'" : "");
        for (size_t i = 0; i < data->nsizes; i++)
            fprintf(file, "%c%.1f %.1f", i ? 'L' : 'M', x_of(data, i),
                    y_of(&panel, value_of(&panel, curve, i)));
        fputs("h0'/>\n", file);
    }
    fputs("</g>\n", file);
}

void plot_curves(FILE *file, const char *title, const struct plot_curves *data)
{
    begin(file, title, 2 * (LEFT + WIDTH) + 30, TOP + HEIGHT + 60);
    draw_panel(file, data, false);
    draw_panel(file, data, true);
    for (size_t curve = 0; curve < data->ncurves; curve++)
        fprintf(file, "<text x='%zu' y='%d' font-weight='bold' fill='%s'>%s</text>\n",
                LEFT + 110 * curve, TOP + HEIGHT + 46, color(curve), data->curves[curve].name);
    fputs("</svg>\n", file);
}

static void draw_bar(FILE *file, const struct axis *axis, const struct plot_bar *bar, int y)
{
    const double start = WIDTH * position(axis, 1);
    const double end = WIDTH * position(axis, bar->ratio);

    fprintf(file,
            "<text x='-10' y='%d' text-anchor='end'>%s</text>"
            "<path d='M%.1f %dH%.1f' stroke-width='14' stroke='%s'/>"
            "<text x='%.1f' y='%d'>%.*f×</text>\n",
            y + 4, bar->label, start, y, end, color(bar->ratio < 1), fmax(start, end) + 5, y + 4,
            (bar->ratio < 10) + (bar->ratio < 100), bar->ratio);
}

void plot_ratios(FILE *file, const char *title, const struct plot_bar *bars, size_t count)
{
    const int height = BAR_PITCH * (int)count;
    struct axis axis = {0, 1};

    for (size_t i = 0; i < count; i++)
        include(&axis, bars[i].ratio);
    begin(file, title, LABELS + WIDTH + 60, height + 64);
    fprintf(file, "<g transform='translate(%d 36)'>\n", LABELS);
    for (int power = (int)axis.low; power <= (int)axis.high; power++) {
        const double x = WIDTH * position(&axis, pow(10, power));

        fprintf(file,
                "<path d='M%.1f 0v%d' stroke='#ddd'/>"
                "<text x='%.1f' y='%d' text-anchor='middle'>%g×</text>\n",
                x, height, x, height + 18, pow(10, power));
    }
    for (size_t i = 0; i < count; i++)
        draw_bar(file, &axis, &bars[i], BAR_PITCH * (int)i + BAR_PITCH / 2);
    fputs("</g>\n</svg>\n", file);
}
