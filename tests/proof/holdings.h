/* What this process holds of the system's. */
#ifndef TESTS_PROOF_HOLDINGS_H
#define TESTS_PROOF_HOLDINGS_H

long count_descriptors(void);

/* The same, less libfabric's connections: 1.17 loses one that is half accepted when a job fails. */
long count_own_descriptors(void);

long count_mappings(void);
long resident_kib(void);

#endif
