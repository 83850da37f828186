/* What this process holds of the system's. */
#ifndef TESTS_PROOF_HOLDINGS_H
#define TESTS_PROOF_HOLDINGS_H

long count_descriptors(void);
long count_mappings(void);
long resident_kib(void);

#endif
