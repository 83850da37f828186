/* Included first in a second build of the collectives, so that they report each flag they read. */
#ifndef TESTS_COUNTED_FLAGS_H
#define TESTS_COUNTED_FLAGS_H

void note_flag(const _Atomic unsigned long *word);

#define dw_flag_read(word, order) (note_flag(word), atomic_load_explicit(word, order))

#endif
