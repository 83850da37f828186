/* The parts that a program may reach with its own loads and stores. */
#include "gmem/part/bytes.h"
#include "util/error.h"

void *dowel_gmem_pointer(struct dowel_gmem *gmem, int rank)
{
    if (dw_report(__func__, gmem ? dw_team_check_rank(gmem->team, rank) : dw_fail_null("gmem")))
        return NULL;

    const struct dw_part *const part = dw_gmem_part(gmem, rank);

    return !gmem->torn && part->data && !dw_part_on_device(gmem, part)
               ? dw_part_bytes(gmem, part, part->start)
               : NULL;
}
