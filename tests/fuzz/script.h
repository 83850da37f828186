/* An input as a script of choices. Past its end, each is 0. */
#ifndef TESTS_FUZZ_SCRIPT_H
#define TESTS_FUZZ_SCRIPT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static const uint8_t *script;
static const uint8_t *script_end;

static inline void script_begin(const uint8_t *data, size_t len)
{
    script = data;
    script_end = data + len;
}

static inline bool script_ended(void)
{
    return script >= script_end;
}

static inline uint64_t take(unsigned bound)
{
    return script_ended() ? 0 : *script++ % bound;
}

#endif
