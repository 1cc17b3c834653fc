/* A device plan reads all its rows, where PostgreSQL's may stop early. The extra rows must raise no error. */
#ifndef KAPPA_UNREACHED_H
#define KAPPA_UNREACHED_H

#include "planner/chain/chain.h"

/* Why they could; NULL if they cannot. `stops_early`: PostgreSQL's plan may, even without an order. */
const char *unreached_refusal(PlannerInfo *root, const RelOptInfo *rel, const Chain *chain, bool stops_early);

#endif
