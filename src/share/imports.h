/* A reader's own address for a share: a mapping of its memfd, or an import of its device memory. It
 * ends as soon as the share or the owner does, so that an idle reader keeps no memory alive. */
#ifndef DW_SHARE_IMPORTS_H
#define DW_SHARE_IMPORTS_H

#include "gmem/imported.h"
#include "share/file_maps.h"

struct dowel_endpoint;
struct dw_opened;

enum dw_import_stage { DW_IMPORT_NONE, DW_IMPORT_OPEN, DW_IMPORT_QUEUED, DW_IMPORT_CLOSING };

struct dw_share_import {
    struct dw_imported imported;
    struct dw_file_map *map; /* One of these two. */
    struct dowel_import *device;
    const char *way;

    /* The endpoint's lock guards these. */
    enum dw_import_stage stage;
    struct dw_link link; /* In its owner's list while it is open, and then in the closer's. */
};

/* Take up such an offer, if there is one and it works. While it is open it counts as a transfer,
 * and so holds back the answer to DW_RETURN_KEY. Only a lack of memory is an error. */
int dw_share_import_open(struct dw_opened *opened);

/* Close it now, if it is open. No thread is using it. */
void dw_share_import_close(struct dw_opened *opened);

/* Have one closed soon, or all of an owner's. Callbacks may call these. */
void dw_share_import_end(struct dw_opened *opened);
void dw_share_imports_end(struct dowel_endpoint *endpoint, int peer);

#endif
