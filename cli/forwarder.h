/* Passes the ranks' output on in whole lines. A terminal is left to the ranks themselves, whose
 * stdio then writes whole lines anyway. The forwarder has a thread of its own, so that a reader who
 * falls behind slows the ranks, but not signals or PMI. */
#ifndef CLI_FORWARDER_H
#define CLI_FORWARDER_H

#include <stdbool.h>

struct forwarder;

struct forwarder *forwarder_create(int nranks);

/* Give the next rank its standard output and error, or -1. The caller closes them; they may be the
 * same. False, with errno set, on failure. */
bool forwarder_connect(struct forwarder *forwarder, int output[2]);

/* Call once no rank remains to be forked. False, with errno set, on failure. */
bool forwarder_start(struct forwarder *forwarder);

/* Becomes readable once forwarder_finish() has been called and all output is written. */
int forwarder_done_fd(const struct forwarder *forwarder);

/* Pass on what the pipes hold now, and stop. */
void forwarder_finish(struct forwarder *forwarder);

/* The errno of a write that lost output, or 0. A reader that went away loses nothing. */
int forwarder_error(const struct forwarder *forwarder);

#endif
