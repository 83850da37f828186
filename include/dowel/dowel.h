/* All of Dowel's API. Calls return 0 or a negative errno, and set outputs only on success. */
#ifndef DOWEL_DOWEL_H
#define DOWEL_DOWEL_H

#include <dowel/banks.h>
#include <dowel/base.h>
#include <dowel/cache.h>
#include <dowel/collective.h>
#include <dowel/domain.h>
#include <dowel/gmem.h>
#include <dowel/gpu.h>
#include <dowel/pool.h>
#include <dowel/share.h>
#include <dowel/signal.h>
#include <dowel/team.h>
#include <dowel/transfer.h>
#include <dowel/view.h>

#endif
