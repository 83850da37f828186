#ifndef DW_GMEM_VIEW_H
#define DW_GMEM_VIEW_H

/* Give the calling thread, which is enrolled, a spare view, so that its first allocates nothing. */
int dw_view_prepare(void);

#endif
