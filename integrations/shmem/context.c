/* Dowel's calls are thread-safe, so a context is no more than the team that numbers its PEs. */
#include <pthread.h>
#include <stdlib.h>

#include "ordering.h"
#include "team.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards every team's list. */

int dws_context_translate(const char *call, shmem_ctx_t ctx, int index)
{
    if (dws_unlikely(!dws.npes))
        dws_require_job(call);
    if (ctx == SHMEM_CTX_INVALID)
        dws_die(call, "the context is SHMEM_CTX_INVALID");
    if (index < 0 || index >= ctx->team->pes.size)
        dws_die(call, "there is no PE %d; the context's team has %d", index, ctx->team->pes.size);
    return dws_team_pe(ctx->team, index);
}

void dws_contexts_free(struct shmemi_team *team)
{
    for (struct shmemi_ctx *ctx = team->contexts, *next; ctx; ctx = next) {
        next = ctx->next;
        free(ctx);
    }
}

static int create(struct shmemi_team *team, long options, shmem_ctx_t *handle)
{
    const long known = SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE;
    struct shmemi_ctx *const ctx = team && !(options & ~known) ? malloc(sizeof(*ctx)) : NULL;

    *handle = ctx;
    if (!ctx)
        return -1;
    pthread_mutex_lock(&lock);
    *ctx = (struct shmemi_ctx){.team = team, .next = team->contexts, .link = &team->contexts};
    if (ctx->next)
        ctx->next->link = &ctx->next;
    team->contexts = ctx;
    pthread_mutex_unlock(&lock);
    return 0;
}

DWS_DEFINE(int, shmem_ctx_create, long options, shmem_ctx_t *ctx)
{
    return create(dws_team(DWS_CALL, SHMEM_TEAM_WORLD), options, ctx);
}

DWS_DEFINE(int, shmem_team_create_ctx, shmem_team_t team, long options, shmem_ctx_t *ctx)
{
    return create(dws_team(DWS_CALL, team), options, ctx);
}

DWS_DEFINE(void, shmem_ctx_destroy, shmem_ctx_t ctx)
{
    if (ctx == SHMEM_CTX_INVALID)
        return;
    if (ctx == SHMEM_CTX_DEFAULT)
        dws_die(DWS_CALL, "SHMEM_CTX_DEFAULT cannot be destroyed");
    dws_complete(DWS_CALL);
    pthread_mutex_lock(&lock);
    *ctx->link = ctx->next;
    if (ctx->next)
        ctx->next->link = ctx->link;
    pthread_mutex_unlock(&lock);
    free(ctx);
}

DWS_DEFINE(int, shmem_ctx_get_team, shmem_ctx_t ctx, shmem_team_t *team)
{
    dws_require_job(DWS_CALL);
    if (ctx == SHMEM_CTX_INVALID) {
        *team = SHMEM_TEAM_INVALID;
        return -1;
    }
    *team = ctx == SHMEM_CTX_DEFAULT ? SHMEM_TEAM_WORLD : dws_team_handle(ctx->team);
    return 0;
}
