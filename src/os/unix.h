/* Messages and descriptors over abstract Unix sockets, which leave no file. The sockets are
 * non-blocking and close on exec. A peer that is gone gives -ECONNRESET. Deadlines are dw_now(). */
#ifndef DW_OS_UNIX_H
#define DW_OS_UNIX_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { DW_UNIX_MAX_FDS = 128 };

int dw_unix_listen(uint64_t name, int *fd);

/* -EACCES if the listener belongs to another user. */
int dw_unix_connect(uint64_t name, uint64_t deadline, int *fd);

/* Never waits. -EAGAIN if nobody was there, or if it was another user, who is turned away. */
int dw_unix_accept(int listener, int *fd);

int dw_unix_send(int fd, const void *data, size_t len, const int *fds, size_t nfds,
                 uint64_t deadline);

/* Takes one message of exactly len bytes and nfds descriptors; any other gives -EPROTO. */
int dw_unix_receive(int fd, void *data, size_t len, int *fds, size_t nfds, uint64_t deadline);

/* As a recv() that never waits. *passed gets the first descriptor that came with it, if any did. */
ssize_t dw_unix_try_receive(int fd, void *data, size_t len, int *passed);

#endif
