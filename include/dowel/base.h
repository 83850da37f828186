/* Errors, the log and element types. */
#ifndef DOWEL_BASE_H
#define DOWEL_BASE_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#define DOWEL_VERSION_MAJOR 0
#define DOWEL_VERSION_MINOR 1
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

/** The version of the library in use, as "major.minor.patch". */
DOWEL_API const char *dowel_version(void);

/**
 * Describe the calling thread's last failure: the operation, the values and the likely remedy.
 *
 * Never NULL. The text is valid until the thread's next call into Dowel.
 */
DOWEL_API const char *dowel_last_error(void);

/**
 * Send every log message to a callback, in place of the printing that DOWEL_LOG asks for.
 *
 * Thread-safe. A message already under way may still reach the previous callback.
 *
 * @param fn   NULL restores the default. It must not call into Dowel.
 * @param ctx  Passed to fn.
 */
DOWEL_API void dowel_set_log(dowel_log_fn *fn, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
