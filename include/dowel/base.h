/* Errors, the log and element types.
 *
 * No function of Dowel is a cancellation point. A thread that is cancelled during a call finishes
 * the call, callbacks included, and ends at its next cancellation point afterwards. As with most of
 * libc, a thread must not call Dowel while its cancellation type is asynchronous. */
#ifndef DOWEL_BASE_H
#define DOWEL_BASE_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#define DOWEL_VERSION_MAJOR 0
#define DOWEL_VERSION_MINOR 2
#define DOWEL_VERSION_PATCH 0

/* noplt saves a jump, which shows in calls that take a few nanoseconds. */
#if defined(__has_attribute)
#if __has_attribute(noplt)
#define DOWEL_API __attribute__((visibility("default"), noplt))
#endif
#endif
#ifndef DOWEL_API
#define DOWEL_API __attribute__((visibility("default")))
#endif

/* Keeps GCC from warning that a buffer, which is not read, is not initialised. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__) && !defined(DOWEL_BUILDING)
#define DOWEL_ADDR_NOT_READ __attribute__((access(none, 2)))
#else
#define DOWEL_ADDR_NOT_READ
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** Element types. Integers wrap on overflow. A complex number is its real, then imaginary part. */
enum dowel_type {
    DOWEL_INT32 = 1,
    DOWEL_INT64,
    DOWEL_FLOAT,
    DOWEL_DOUBLE,
    DOWEL_COMPLEX_FLOAT,
    DOWEL_COMPLEX_DOUBLE,
    DOWEL_UINT32,
    DOWEL_UINT64,
    DOWEL_INT8, /**< This and the next three are only for reductions. */
    DOWEL_UINT8,
    DOWEL_INT16,
    DOWEL_UINT16,
};

/** Names a non-blocking operation. A plain value that needs no freeing; all zero is complete. */
struct dowel_request {
    uint64_t id;
};

enum dowel_log_level {
    DOWEL_LOG_ERROR = 1, /**< A call failed; the text is that of dowel_last_error(). */
    DOWEL_LOG_INFO,      /**< A choice that the library made. */
};

/** Runs on the thread that has something to say, possibly on several at once. */
typedef void dowel_log_fn(void *ctx, enum dowel_log_level level, const char *message);

/**
 * Get the version of the library in use.
 *
 * It may be later than the DOWEL_VERSION_* of the headers that the program was built with.
 *
 * @return A static string of the form "major.minor.patch".
 */
DOWEL_API const char *dowel_version(void);

/**
 * Describe the calling thread's last failure.
 *
 * The sentence gives the operation, the values and the likely remedy. It is meant for people, and
 * may change between releases. A call that succeeds does not clear it, and an expected outcome such
 * as -EAGAIN does not set it.
 *
 * @return The text, which is empty before any failure, and never NULL. It is valid until the
 *         thread's next call into Dowel.
 */
DOWEL_API const char *dowel_last_error(void);

/**
 * Send every log message to a callback.
 *
 * That replaces the printing that DOWEL_LOG asks for, in the whole process. Thread-safe. A message
 * already under way may still reach the previous callback.
 *
 * @param fn   NULL restores the default. It must not call into Dowel. It may run on one of Dowel's
 *             threads, which have 1 MiB of stack.
 * @param ctx  Passed to fn.
 */
DOWEL_API void dowel_set_log(dowel_log_fn *fn, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
