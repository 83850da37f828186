/* Tells at once that a rank has died, which providers do not. Each rank keeps a TCP connection to
 * another's listener. Nothing is ever accepted, read or written: the kernel resets the connection
 * when that process ends, and times it out when its host falls silent. */
#ifndef DW_FABRIC_LIFELINE_H
#define DW_FABRIC_LIFELINE_H

#include <netinet/in.h>
#include <stdint.h>

#include "base/vital.h"

/* Gives address a port. */
int dw_lifeline_listen(struct sockaddr_in *address, struct dw_vital **listener);

/* Begin to connect. A descriptor, or -errno with no message. */
int dw_lifeline_throw(const struct sockaddr_in *address, uint32_t timeout_s);

/* 0 while the line holds or is being made; otherwise -errno with no message. */
int dw_lifeline_state(int fd);

#endif
