/* Events, in a stream of the program's that may belong to another context than theirs. */
#ifndef DW_GPU_EVENT_H
#define DW_GPU_EVENT_H

/* context is the event's. A default stream is the current context's, or without one, that one's. */
int dw_event_record(void *event, void *context, void *stream);
int dw_event_await_in(void *event, void *context, void *stream);

#endif
