#include "checker.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "job/job.h"
#include "watchdog.h"

void note_failure(struct checker *checker, const char *format, ...)
{
    char text[DW_MESSAGE_MAX], size[32] = "";
    va_list args;

    if (checker->failure.text[0])
        return;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (checker->len)
        snprintf(size, sizeof(size), ", at %zu B", checker->len);
    snprintf(checker->failure.text, sizeof(checker->failure.text), "rank %d on %.63s%s: %s",
             checker->rank, dw_layout_host(&checker->world->job->layout, checker->rank), size,
             text);
}

bool succeeded(struct checker *checker, int err)
{
    if (err && !checker->failure.text[0]) {
        note_failure(checker, "%s", dowel_last_error());
        checker->failure.of_call = true;
    }
    return !err;
}

void verify(struct checker *checker, const char *what, int peer, const char *bytes, size_t len)
{
    const char *const expected = checker->expected;
    size_t first = 0, wrong = 0;
    char from[96] = "";

    if (memcmp(bytes, expected, len) == 0)
        return;
    for (size_t i = 0; i < len; i++)
        if (bytes[i] != expected[i] && !wrong++)
            first = i;
    if (peer >= 0)
        snprintf(from, sizeof(from), " from rank %d on %.63s", peer,
                 dw_layout_host(&checker->world->job->layout, peer));
    note_failure(checker, "%s%s has %zu wrong of %zu bytes; byte %zu is 0x%02x, not 0x%02x", what,
                 from, wrong, len, first, (unsigned char)bytes[first],
                 (unsigned char)expected[first]);
}

void verify_number(struct checker *checker, const char *what, int64_t found, int64_t expected)
{
    if (found != expected)
        note_failure(checker, "%s is %" PRId64 ", not %" PRId64, what, found, expected);
}

void meet(struct checker *checker)
{
    watchdog_set_target(checker->target);
    succeeded(checker, dowel_flush(checker->gmem));
    watchdog_set_target(NO_TARGET);
    succeeded(checker, dowel_sync(checker->gmem));
}

uint64_t data_word(const struct checker *checker, int rank, enum data data, size_t index)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    const uint64_t stream = ((uint64_t)checker->serial << 32 | (uint64_t)rank << 1 | data) * odd;
    const uint64_t word = ((stream ^ stream >> 29) + index) * odd;

    return word ^ word >> 32;
}

void fill(const struct checker *checker, int rank, enum data data, enum dowel_type type, void *to,
          size_t len)
{
    const bool floats = type == DOWEL_FLOAT || type == DOWEL_COMPLEX_FLOAT;
    const bool doubles = type == DOWEL_DOUBLE || type == DOWEL_COMPLEX_DOUBLE;

    for (size_t i = 0; 8 * i < len; i++) {
        const uint64_t word = data_word(checker, rank, data, i);

        if (floats) {
            ((float *)to)[2 * i] = (float)(word >> 44) + 1;
            ((float *)to)[2 * i + 1] = (float)(word & 0xfffff) + 1;
        } else if (doubles) {
            ((double *)to)[i] = (double)(word >> 16) + 1;
        } else {
            ((uint64_t *)to)[i] = word;
        }
    }
}
