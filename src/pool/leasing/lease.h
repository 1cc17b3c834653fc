/*
 * Leases: a lock group has some engines' slots to itself, and other groups queue in order of arrival. A lease takes
 * all that one demand needs at once, so two connections do not hold one each and wait for the other's. It grows when a
 * statement needs engines for another owner or device too. A shared engine's slot is in any number of leases.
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

/* A sleeping process could not give a slot up, so it parks what it could do without. Any waiter may take that. */
void lease_park(int engine);
/* False if it has been taken. None of these three throws. */
bool lease_resume(int engine);
bool lease_has_lost_slots(void);

#endif
