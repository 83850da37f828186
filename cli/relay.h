/* Passes the ranks' output on in whole lines. A terminal is left to the ranks themselves, whose
 * stdio then writes whole lines anyway. The relay has a thread of its own, so that a reader who
 * falls behind slows the ranks, but not signals or PMI. */
#ifndef CLI_RELAY_H
#define CLI_RELAY_H

#include <stdbool.h>

struct relay;

struct relay *relay_create(int nranks);

/* Give the next rank its standard output and error, or -1. The caller closes them; they may be the
 * same. False, with errno set, on failure. */
bool relay_connect(struct relay *relay, int output[2]);

/* Call once no rank remains to be forked. False, with errno set, on failure. */
bool relay_start(struct relay *relay);

/* Becomes readable once relay_finish() has been called and all output is written. */
int relay_done_fd(const struct relay *relay);

/* Pass on what the pipes hold now, and stop. */
void relay_finish(struct relay *relay);

/* The errno of a write that lost output, or 0. A reader that went away loses nothing. */
int relay_error(const struct relay *relay);

#endif
