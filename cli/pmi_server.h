/* Serves PMI-1 to the ranks of one job. */
#ifndef CLI_PMI_SERVER_H
#define CLI_PMI_SERVER_H

#include <stdbool.h>

struct pmi_server;

struct pmi_server *pmi_server_create(int nranks);

/* The rank's end of a new connection, or -1 with errno set. */
int pmi_server_connect(struct pmi_server *server, int rank);

/* What to poll for this rank; -1 once it has hung up. */
int pmi_server_fd(const struct pmi_server *server, int rank);

/* Answer what a rank has sent. True if it asks to abort the job, with *status. */
bool pmi_server_serve(struct pmi_server *server, int rank, int *status);

/* The rank has ended, so no barrier can finish any more. */
void pmi_server_lose(struct pmi_server *server, int rank);

#endif
