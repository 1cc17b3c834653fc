/* A restore runs every materialized view's query, so all the inputs that such a query reaches must be bound. */
#ifndef KAPPA_STORED_MATERIALIZED_H
#define KAPPA_STORED_MATERIALIZED_H

#include "nodes/parsenodes.h"

/* For a rule or function that has just been stored. Raises an error if it keeps a materialized view from restoring. */
void materialized_check(Oid class, Oid object);

void materialized_prepare_refresh(const RefreshMatViewStmt *command);

/* NULL if search_path has no schema but PostgreSQL's own, as in a restore. */
const char *users_search_path(void);

#endif
