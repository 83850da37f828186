#ifndef DW_GPU_IMPORT_H
#define DW_GPU_IMPORT_H

#include "gpu/gpu.h"

/* Sets gpu's importer, and the domain of its imports. */
int dw_importer_create(struct dowel_gpu *gpu);

/* The first comes before the cache of imports is destroyed, and the second after. Both take NULL.
 */
void dw_importer_stop(struct dw_importer *importer);
void dw_importer_destroy(struct dw_importer *importer);

/* These set no operation's name. A NULL context stands for that of the exporter's device. */
int dw_import_create(struct dowel_gpu *gpu, const void *bytes, size_t len, void *context,
                     struct dowel_import **imported);

/* With for_good, the cache does not keep it, so that the exporter may free the memory. */
void dw_import_destroy(struct dowel_import *imported, bool for_good);

#endif
