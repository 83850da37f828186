/* A non-blocking put by RMA, which is a straggler until its owner has it. */
#include <stdlib.h>

#include "gmem/part/remote.h"

struct long_put {
    struct dw_completion completion;
    struct dw_request *request;
    struct dw_outbox *outbox;
    struct dw_straggler straggler;
    struct dw_task task;
};

static void finish(struct long_put *put)
{
    const char *const why = put->completion.why ? put->completion.why : "a put failed";

    if (put->completion.error)
        dw_completion_fail(&put->request->completion, put->completion.error, why, strlen(why));
    dw_sharing_end_rma(put->request->gmem->sharing);
    dw_request_end(&put->request->completion);
    free(put->completion.why);
    free(put);
}

static struct dw_outbox *finish_in_task(struct dw_task *task)
{
    struct long_put *const put = DW_CONTAINER(task, struct long_put, task);

    dw_straggler_remove_in_task(&put->straggler, 0);
    finish(put);
    return NULL;
}

/* A signal may be waiting for it, and only a task can send that. */
static void end(struct dw_completion *completion)
{
    struct long_put *const put = DW_CONTAINER(completion, struct long_put, completion);

    if (!completion->error && dw_signals_held()) {
        dw_task_start(&put->task, put->outbox);
        return;
    }
    dw_straggler_remove(&put->straggler, completion->error);
    finish(put);
}

int dw_long_put_start(const struct dw_transfer *t, const struct dw_part *part, struct dw_rma rma)
{
    struct long_put *const put = malloc(sizeof(*put));

    if (!put)
        return dw_fail_alloc("a transfer");
    *put = (struct long_put){
        .request = t->request, .outbox = dw_outbox_of(t->gmem, part), .task.run = finish_in_task};
    dw_sharing_begin_rma(t->gmem->sharing);
    dw_completion_add(&t->request->completion);
    dw_straggler_add(&put->straggler, t->gmem, part, t->stamp, 0);
    rma.completion = &put->completion;
    rma.end = end;

    const int err = dw_net_rma(t->gmem->remote->net, &rma);

    if (err) {
        dw_straggler_remove(&put->straggler, 0);
        finish(put);
    }
    return err;
}
