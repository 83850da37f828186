/* Small numbers for live threads, by which an object can keep state for each. A later thread may
 * get the number of one that has ended, and with it that state. */
#ifndef DW_BASE_THREAD_INDEX_H
#define DW_BASE_THREAD_INDEX_H

#include "base/compiler.h"

enum { DW_THREAD_INDICES = 512 };

/* 0 until the thread has one. */
extern DW_THREAD_LOCAL uint32_t dw_thread_index __attribute__((visibility("hidden")));

/* Give the calling thread an index if it has none. Returns it, or 0 if all are taken. */
uint32_t dw_thread_index_claim(void);

#endif
