/* Which cached ranges each engine has mapped, so that one whose owner loses a privilege is not lent to it again. */
#ifndef KAPPA_MAPPINGS_H
#define KAPPA_MAPPINGS_H

#include "pool/pool.h"

/* For a new range. */
void mappings_describe(uint64 range, RangeOrigin origin);
/* Before a leased slot's engine is told of a range, which it then keeps mapped. */
void mappings_note(int slot, uint64 range);
/* Needs the pool's lock. */
void mappings_forget(uint64 range);
/* Before a lease: marks the owner's engines that map something which it may no longer read. */
void mappings_review(Owner owner);

#endif
