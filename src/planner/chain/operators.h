/* From device relations to operators. A new kind of operator is built here. */
#ifndef KAPPA_CHAIN_OPERATORS_H
#define KAPPA_CHAIN_OPERATORS_H

#include "planner/chain/chain.h"

/* The operators that give what these expressions over the relation need. */
Chain chain_build(const DeviceRelation *relation, List *wanted, bool is_plain);

/* Whether the engine could run out of room in a way that only another plan can mend. */
bool chain_may_give_up(const Chain *chain);

#endif
