/* ORDER BY with LIMIT: the device drops rows that cannot be among the first, and PostgreSQL sorts the rest. */
#ifndef KAPPA_FIRST_ROWS_H
#define KAPPA_FIRST_ROWS_H

#include "planner/chain/relation.h"

/* A projection that does so, or NULL. `input` must be all that the query level does before it sorts. */
DeviceRelation *first_rows_of(const DeviceRelation *input);

#endif
