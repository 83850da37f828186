/* For tests that are OpenSHMEM programs. */
#ifndef TESTS_SHMEM_CHECK_H
#define TESTS_SHMEM_CHECK_H

#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "types.h"

enum { MOST_PES = 8, ARENA = 4096 };

/* This PE, their number, and its neighbours in a ring. */
extern int me, npes, left, right;

/* In library.c, a shared library. */
long *library_variable(void);

_Noreturn void fail(const char *text, const char *file, int line);
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

/* Collective: once all have finished with it, it is zero on all. */
void clear(void *arena);

/* An arena is ARENA bytes, of the heap or static. */
void test_transfers(void *arena);
void test_atomics(void *arena);
void test_waits(void *arena);
void test_signal_after_static_data(uint64_t *word_in_heap);
void test_locks(void *arena);
void test_collectives(void *arena);
void test_long_data(void);
void test_teams(void);
void test_heap(void);
void test_statics(void);
void test_threads(void);

#endif
