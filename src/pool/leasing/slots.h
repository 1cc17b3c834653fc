/* Which slots a statement gets, and whose their engines then are. Everything here needs the pool's lock. */
#ifndef KAPPA_SLOTS_H
#define KAPPA_SLOTS_H

#include "pool/pool.h"

/* What the pool has for an optional demand, from best to worst. */
typedef enum Offer { OFFER_READY, OFFER_STARTING, OFFER_BUSY, OFFER_UNUSABLE } Offer;

/* Whether a statement is using it, and has not left it parked. */
bool slot_is_busy(int slot);
bool slots_choose(const Demand *demand, Lease *chosen);
Offer slots_offer(const Demand *demand, Lease *chosen);
Offer slots_prepare(const Lease *chosen, Owner owner);
void slots_take(const Lease *chosen, Owner owner);

#endif
