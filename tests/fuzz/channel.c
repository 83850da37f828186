#include "fuzz/channel.h"

#include "coll/channel.h"
#include "support/expect.h"

char *write_offer(char *at, int64_t node, uint32_t credit)
{
    const struct dw_fragment_header header = {.credit = credit, .node = node};
    const struct dw_offer offer = {.len = DW_MIB};

    return mempcpy(mempcpy(at, &header, sizeof(header)), &offer, sizeof(offer));
}

void reset_channels(struct dw_hierarchy *hierarchy)
{
    dw_channels_destroy(hierarchy->channels, hierarchy->nnodes);
    hierarchy->channels = dw_channels_create(hierarchy->nnodes);
    EXPECT(hierarchy->channels != NULL);
}
