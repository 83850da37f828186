#include "pmi_server.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "boot/pmi_wire.h"
#include "os/fd.h"
#include "util/compiler.h"
#include "util/parse.h"

struct client {
    int fd;
    bool in_barrier;
    struct dw_pmi_input input;
};

struct pmi_server {
    int nranks;
    int gone;    /* The first rank to hang up, or -1. */
    int waiting; /* In the barrier. */
    void *pairs; /* A tsearch() tree of strings, each a key, a terminator, and a value. */
    struct client clients[];
};

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool store(struct pmi_server *server, const char *key, const char *value)
{
    const size_t key_size = strlen(key) + 1;
    const size_t value_size = strlen(value) + 1;
    char *const pair = malloc(key_size + value_size);

    if (!pair)
        return false;
    memcpy(pair, key, key_size);
    memcpy(pair + key_size, value, value_size);

    char **const slot = tsearch(pair, &server->pairs, compare_keys);

    if (!slot) {
        free(pair);
        return false;
    }
    if (*slot != pair)
        free(*slot);
    *slot = pair;
    return true;
}

struct pmi_server *pmi_server_create(int nranks)
{
    struct pmi_server *const server =
        calloc(1, sizeof(*server) + (size_t)nranks * sizeof(struct client));
    char mapping[64];

    if (!server)
        return NULL;
    server->nranks = nranks;
    server->gone = -1;
    for (int rank = 0; rank < nranks; rank++)
        server->clients[rank].fd = -1;
    /* Tells an MPICH program that all ranks are on one node. */
    snprintf(mapping, sizeof(mapping), "(vector,(0,1,%d))", nranks);
    if (store(server, "PMI_process_mapping", mapping))
        return server;
    free(server);
    return NULL;
}

int pmi_server_connect(struct pmi_server *server, int rank)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return -1;
    server->clients[rank].fd = ends[0];
    return ends[1];
}

int pmi_server_fd(const struct pmi_server *server, int rank)
{
    return server->clients[rank].fd;
}

/* A client that cannot take its answer is cut off, which the next poll finds. */
DW_PRINTF(2, 3) static void reply(const struct client *client, const char *format, ...)
{
    char line[DW_PMI_LINE_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    if (client->fd >= 0 && dw_pmi_send(client->fd, line))
        shutdown(client->fd, SHUT_RDWR);
}

static void end_barrier_if_due(struct pmi_server *server)
{
    if (server->gone < 0 && server->waiting < server->nranks)
        return;
    for (int rank = 0; rank < server->nranks; rank++) {
        struct client *const client = &server->clients[rank];

        /* Another command than the one expected, because clients may not look at rc. */
        if (client->in_barrier && server->gone >= 0)
            reply(client, "cmd=barrier_failed rc=-1 gone=%d\n", server->gone);
        else if (client->in_barrier)
            reply(client, "cmd=barrier_out\n");
        client->in_barrier = false;
    }
    server->waiting = 0;
}

void pmi_server_lose(struct pmi_server *server, int rank)
{
    dw_close(&server->clients[rank].fd);
    if (server->gone < 0)
        server->gone = rank;
    end_barrier_if_due(server);
}

static void answer_put(struct pmi_server *server, const struct client *client, const char *line)
{
    char key[DW_PMI_KEY_MAX + 1];
    char value[DW_PMI_VALUE_MAX + 1];
    const bool stored = dw_pmi_field(line, "key", key, sizeof(key)) &&
                        dw_pmi_field(line, "value", value, sizeof(value)) &&
                        store(server, key, value);

    reply(client, "cmd=put_result %s\n", stored ? "rc=0 msg=success" : "rc=-1 msg=not_stored");
}

static void answer_get(struct pmi_server *server, const struct client *client, const char *line)
{
    char key[DW_PMI_KEY_MAX + 1];
    char *const *const slot = dw_pmi_field(line, "key", key, sizeof(key))
                                  ? tfind(key, &server->pairs, compare_keys)
                                  : NULL;

    if (slot)
        reply(client, "cmd=get_result rc=0 msg=success value=%s\n", *slot + strlen(*slot) + 1);
    else
        reply(client, "cmd=get_result rc=-1 msg=key_not_found\n");
}

static void answer(struct pmi_server *server, struct client *client, const char *line)
{
    if (dw_pmi_field_is(line, "cmd", "get")) {
        answer_get(server, client, line);
    } else if (dw_pmi_field_is(line, "cmd", "put")) {
        answer_put(server, client, line);
    } else if (dw_pmi_field_is(line, "cmd", "barrier_in")) {
        server->waiting += !client->in_barrier;
        client->in_barrier = true;
        end_barrier_if_due(server);
    } else if (dw_pmi_field_is(line, "cmd", "init")) {
        reply(client, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=%d\n",
              dw_pmi_field_is(line, "pmi_version", "1") ? 0 : -1);
    } else if (dw_pmi_field_is(line, "cmd", "get_maxes")) {
        reply(client, "cmd=maxes kvsname_max=%d keylen_max=%d vallen_max=%d\n", DW_PMI_NAME_MAX,
              DW_PMI_KEY_MAX, DW_PMI_VALUE_MAX);
    } else if (dw_pmi_field_is(line, "cmd", "get_my_kvsname")) {
        reply(client, "cmd=my_kvsname kvsname=dowel_%d\n", (int)getpid());
    } else if (dw_pmi_field_is(line, "cmd", "get_appnum")) {
        reply(client, "cmd=appnum appnum=0\n");
    } else if (dw_pmi_field_is(line, "cmd", "get_universe_size")) {
        reply(client, "cmd=universe_size size=%d\n", server->nranks);
    } else if (dw_pmi_field_is(line, "cmd", "finalize")) {
        reply(client, "cmd=finalize_ack\n");
    } else {
        reply(client, "cmd=error rc=-1 msg=unknown_command\n");
    }
}

bool pmi_server_serve(struct pmi_server *server, int rank, int *status)
{
    struct client *const client = &server->clients[rank];
    char line[DW_PMI_LINE_MAX];
    char code[16];

    if (dw_pmi_fill(&client->input, client->fd)) {
        pmi_server_lose(server, rank);
        return false;
    }
    while (dw_pmi_take_line(&client->input, line)) {
        /* This launcher kills nobody for it, and the ranks that miss the leaver say so. */
        if (dw_pmi_field_is(line, "cause", "unfinished"))
            continue;
        if (dw_pmi_field_is(line, "cmd", "abort")) {
            if (!dw_pmi_field(line, "exitcode", code, sizeof(code)) ||
                !dw_parse_int(code, 1, 255, status))
                *status = 1;
            return true;
        }
        answer(server, client, line);
    }
    return false;
}
