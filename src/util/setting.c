#include "util/setting.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/error.h"

#define BLANKS " \t\r\n"
#define LONGEST_TIME (1000000 * DW_SECOND)

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

/* Not tolower(), whose answer for 'I' depends on the program's locale. */
static int fold(int c)
{
    return c == '_' ? '-' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool dw_setting_is(const char *text, const char *word)
{
    for (text = skip_blanks(text); *word; text++, word++)
        if (fold(*text) != *word)
            return false;
    return !*skip_blanks(text);
}

const char *dw_setting_text(const char *name)
{
    const char *const text = getenv(name);

    return text && *skip_blanks(text) ? text : NULL;
}

static size_t find_word(const char *text, const char *const *words, size_t count)
{
    size_t index = 0;

    while (index < count && !dw_setting_is(text, words[index]))
        index++;
    return index;
}

int dw_setting_choice(const char *name, const char *const *words, size_t count, size_t *index)
{
    const char *const text = dw_setting_text(name);
    const size_t found = text ? find_word(text, words, count) : *index;
    char list[DW_MESSAGE_MAX / 2] = "";

    if (!text || found < count) {
        *index = found;
        return 0;
    }
    for (size_t i = 0; i < count; i++)
        snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%s", words[i],
                 i + 2 < count   ? ", "
                 : i + 1 < count ? " or "
                                 : "");
    return dw_fail(-EINVAL, "%s is \"%s\"; use %s", name, text, list);
}

int dw_setting_flag(const char *name, bool *flag)
{
    static const char *const words[] = {"0", "1", "off", "on", "no", "yes", "false", "true"};
    const char *const text = dw_setting_text(name);
    const size_t found = text ? find_word(text, words, DW_COUNT(words)) : *flag;

    if (found == DW_COUNT(words))
        return dw_fail(-EINVAL, "%s is \"%s\"; use 0 or 1", name, text);
    *flag = found % 2;
    return 0;
}

/* Not strtod(), whose decimal point depends on the program's locale. */
static double read_number(const char **text)
{
    const char *at = skip_blanks(*text);
    double number = 0;
    double scale = 1;

    for (at += *at == '+'; *at >= '0' && *at <= '9'; at++)
        number = 10 * number + (*at - '0');
    for (at += *at == '.'; *at >= '0' && *at <= '9'; at++) {
        scale /= 10;
        number += scale * (*at - '0');
    }
    *text = at;
    return number;
}

int dw_setting_time(const char *name, uint64_t *ns)
{
    static const struct {
        const char *words[5];
        uint64_t ns;
    } units[] = {
        {{"ms", "msec", "msecs", "millisecond", "milliseconds"}, DW_MS},
        {{"s", "sec", "secs", "second", "seconds"}, DW_SECOND},
        {{"m", "min", "mins", "minute", "minutes"}, 60 * DW_SECOND},
        {{"h", "hr", "hrs", "hour", "hours"}, 3600 * DW_SECOND},
    };
    const char *const text = dw_setting_text(name);
    const char *rest = text;

    if (!text)
        return 0;

    const double number = read_number(&rest);
    uint64_t unit = *skip_blanks(rest) ? 0 : DW_SECOND;

    for (size_t i = 0; i < DW_COUNT(units); i++)
        if (find_word(rest, units[i].words, DW_COUNT(units->words)) < DW_COUNT(units->words))
            unit = units[i].ns;

    const double time = number * (double)unit + 0.5;

    if (!(time >= (double)DW_MS && time <= (double)LONGEST_TIME + 0.5))
        return dw_fail(-EINVAL,
                       "%s is \"%s\"; use a time such as 30s, 2m or 500ms, from 1ms to 1000000s",
                       name, text);
    *ns = (uint64_t)time;
    return 0;
}
