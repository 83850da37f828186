/* What an owner offers a reader of its machine that can have an address for the range. */
#include "gmem/part/device.h"
#include "gpu/export.h"
#include "os/fd.h"
#include "pool/backing.h"
#include "share/share.h"
#include "util/log.h"

static bool gets_or_puts(const struct dw_share *share)
{
    return share->access & (DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE);
}

void dw_share_export(struct dw_share *share)
{
    struct dw_devices *const devices = share->gmem->devices;
    char why[DW_MESSAGE_MAX] = "";

    if (!share->on_device || !gets_or_puts(share))
        return;

    char *const own_error = dw_error_swap(why);
    const int err = dw_export_create(devices->gpu, (const void *)share->sharing.address,
                                     share->gmem->total, false, &share->ticket, &devices->offer);

    dw_error_swap(own_error);
    if (err)
        dw_log(DOWEL_LOG_INFO, "readers reach a share on a GPU through this process: %s", why);
}

static bool pass_file(const struct dw_opening *opening, uint64_t *offset)
{
    struct dw_share *const share = opening->share;

    errno = 0;

    int fd = dw_backing_open((const void *)share->sharing.address, share->gmem->total,
                             share->access & DOWEL_REMOTE_WRITE, offset);

    share->has_no_file = fd < 0 && errno != EMFILE && errno != ENFILE && errno != ENOMEM;

    const bool passed =
        fd >= 0 && !dw_net_pass_fd(share->endpoint->net, opening->reader->peer, opening->port, fd);

    dw_close(&fd);
    return passed;
}

void dw_share_offer_address(struct dw_opening *opening, struct dw_open_reply *reply)
{
    const struct dw_share *const share = opening->share;

    if (share->on_device && share->gmem->devices->offer) {
        reply->ticket = share->ticket;
        opening->import = DW_OFFERS_DEVICE;
    } else if (!share->on_device && gets_or_puts(share) && !share->has_no_file &&
               pass_file(opening, &reply->file_offset)) {
        opening->import = DW_OFFERS_FILE;
    }
    reply->offers |= opening->import;
}
