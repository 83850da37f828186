#include "gmem/part/runs.h"

#include <stdlib.h>

#include "gmem/part/bytes.h"
#include "gmem/part/change.h"
#include "os/burst.h"

static size_t head_len(const struct dw_transfer_head *head)
{
    return sizeof(*head) + (head->flags & DW_SCALED ? DW_ELEMENT_MAX : 0);
}

void dw_record_open(struct dw_transfer_record *record, const struct dw_part *part,
                    enum dw_gmem_verb verb, const char *body, size_t len)
{
    memcpy(&record->head, body, sizeof(record->head));
    record->scale = record->head.flags & DW_SCALED ? body + sizeof(record->head) : NULL;
    record->runs = (struct dw_runs){part, body + dw_min(head_len(&record->head), len), body + len,
                                    verb != DW_GET};
}

DW_INLINE bool series_fits(const struct dw_part *part, uint64_t at, struct dw_wire_series series)
{
    uint64_t span;

    return series.len && series.count && at < part->size && series.len <= part->size - at &&
           !__builtin_mul_overflow(series.stride, series.count - 1, &span) &&
           span <= part->size - at - series.len;
}

static const char *pass_words(const struct dw_part *part, const char *cursor, const char *end,
                              uint64_t size)
{
    const uint64_t limit = part->size & ~(size - 1);
    const struct dw_word_run *run = (const void *)cursor;
    const struct dw_word_run *const last = run + (size_t)(end - cursor) / sizeof(*run);
    const uint64_t low_bits = (size << DW_RUN_LEN_BITS) - 1;

    while (run < last && (run->head & low_bits) == size && dw_word_at(run) < limit)
        run++;
    return (const char *)run;
}

bool dw_record_check(struct dw_transfer_record *record, const struct dw_part *part,
                     enum dw_gmem_verb verb, const char *body, size_t len)
{
    if (len < sizeof(record->head) || len % 8)
        return false;
    dw_record_open(record, part, verb, body, len);
    if (len < head_len(&record->head) || (verb == DW_ADD && !dw_type_known(record->head.type)))
        return false;

    const uint32_t action = dw_head_action(&record->head);

    if (action && (verb != DW_ADD || !dw_action_known(action) ||
                   (record->head.type != DOWEL_INT32 && record->head.type != DOWEL_INT64)))
        return false;

    const uint64_t size = verb == DW_ADD ? dw_type_size(record->head.type) : 1;
    const uint64_t align = verb == DW_ADD ? dw_type_align(record->head.type) : 1;
    const char *const end = record->runs.end;
    uint64_t total;
    const char *cursor = record->runs.start;

    record->word_size = action ? size : 8;
    if (verb != DW_GET && size <= 8)
        cursor = pass_words(part, cursor, end, record->word_size);
    record->nwords = (size_t)(cursor - record->runs.start) / sizeof(struct dw_word_run);
    for (total = record->word_size * record->nwords; cursor < end;) {
        struct dw_wire_series series;
        uint64_t at;

        memcpy(&at, cursor, sizeof(at));
        if (!(uint16_t)at && end - cursor < DW_RUN_HEAD_MAX)
            return false;
        cursor = dw_run_read(cursor, &at, &series);

        const uint64_t bytes = (uint64_t)series.len * series.count;
        const uint64_t carried = verb == DW_GET ? 0 : dw_round_up(bytes, 8);

        if (!series_fits(part, at, series) || series.len & (size - 1) ||
            (action && series.len != size) ||
            (at | (series.count > 1 ? series.stride : 0)) & (align - 1) ||
            bytes > DW_RECORD_DATA - total || carried > (size_t)(end - cursor))
            return false;
        total += bytes;
        cursor += carried;
    }
    record->bytes = total;
    record->applied = 0;
    return true;
}

int dw_run_buffer_add(struct dw_run_buffer *buffer, const struct dowel_gmem *gmem,
                      const struct dw_part *part, uint64_t offset, const char *src, uint64_t len)
{
    const size_t needed = buffer->len + DW_RUN_HEAD_MAX + dw_round_up(len, 8);

    if (needed > buffer->capacity) {
        const size_t capacity = dw_max(needed, buffer->capacity + buffer->capacity / 2);
        char *const bytes = dw_burst_realloc(buffer->bytes, capacity);

        if (!bytes)
            return dw_fail_alloc("an update that waits for a view");
        buffer->bytes = bytes;
        buffer->capacity = capacity;
    }

    char *const data = dw_run_write(buffer->bytes + buffer->len, offset - part->start, len, 1, 0);
    const char *const end = dw_run_pad(data, len);
    const int err = dw_bytes_copy(gmem, data, src, len);

    if (!err)
        buffer->len = (size_t)(end - buffer->bytes);
    return err;
}
