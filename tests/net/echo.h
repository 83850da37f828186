/* A port that sends each record back, and its client. */
#ifndef TESTS_NET_ECHO_H
#define TESTS_NET_ECHO_H

#include <dirent.h>
#include <sys/mman.h>

#include "net/state.h"
#include "support/job.h"

enum { ECHO, SWALLOW };

static _Atomic uint64_t swallowed;

static inline int serve_echo(void *net, struct dw_rpc *rpc)
{
    char *reply;

    if (rpc->verb == SWALLOW) {
        swallowed++;
        return 0;
    }
    OK(dw_rpc_answer(net, rpc, rpc->len, &reply));
    memcpy(reply, rpc->body, rpc->len);
    return 0;
}

static inline uint64_t open_echo(struct dw_net *net)
{
    static const struct dw_port_ops ops = {.serve = serve_echo};
    uint64_t port;

    OK(dw_port_open(net, &ops, net, &port));
    dw_port_enable(net, port, true);
    return port;
}

static inline void end_echo(const struct dw_op *op, const struct dw_outcome *outcome)
{
    if (outcome->status < 0) {
        dw_completion_fail(op->arg, outcome->status, outcome->reply, outcome->reply_len);
    } else {
        EXPECT_EQ(outcome->reply_len, outcome->record_len);
        EXPECT(!memcmp(outcome->reply, outcome->record, outcome->record_len));
    }
    dw_completion_end(op->arg);
}

static inline int start_echo(struct dw_net *net, int peer, uint64_t port, size_t words,
                             struct dw_completion *done)
{
    static _Atomic uint64_t count;
    struct dw_outbox *const outbox = dw_net_outbox(net, peer);
    const struct dw_reservation wanted = {
        .port = port, .urgency = DW_BLOCKING, .len = 8 * words, .end = end_echo, .arg = done};
    const int err = dw_outbox_reserve(outbox, &wanted);

    if (err)
        return err;
    for (uint64_t i = 0, state = count++; i < words; i++, outbox->cursor += 8)
        memcpy(outbox->cursor, &(uint64_t){random_next(&state)}, 8);
    outbox->asked += (uint32_t)wanted.len;
    dw_completion_add(done);
    dw_outbox_commit(outbox);
    return 0;
}

static inline int echo(struct dw_net *net, int peer, uint64_t port, size_t words)
{
    struct dw_completion done = {0};
    const int err = start_echo(net, peer, port, words, &done);

    return err ? err : dw_net_complete(net, &done);
}

static inline int count_entries(const char *path)
{
    DIR *const folder = opendir(path);
    int count = 0;

    EXPECT(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static inline int count_mappings(const char *name)
{
    FILE *const maps = fopen("/proc/self/maps", "re");
    char line[512];
    int count = 0;

    EXPECT(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

#endif
