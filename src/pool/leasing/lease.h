/*
 * Leases: a lock group has some engines' slots to itself, and other groups queue in order of arrival. A lease takes
 * all that one demand needs at once, so two connections do not hold one each and wait for the other's. It grows when a
 * statement needs engines for another owner or device too.
 */
#ifndef KAPPA_LEASE_H
#define KAPPA_LEASE_H

#include "pool/leasing/slots.h"

/* The part of a process's lease that meets one demand. A statement that changes its role or device has several. */
typedef struct Section {
    int first;
    int count; /* 0 for none */
} Section;

/* All that this process holds. In src/client, `engine` is an index into this. */
extern Lease lease;

Section lease_find(const Demand *demand);
Section lease_try(const Demand *demand);
Offer lease_offer(const Demand *demand, Section *section);
Section lease_acquire(const Demand *demand, uint32 wait_event);
Section lease_join(const Lease *slots, Owner owner);
void lease_shrink(int count);

#endif
