/*
 * Which functions the stored expressions of this database may call: those of indexes, generated columns, partition
 * keys and constraints. Every list here is of OIDs, and belongs to the caller.
 */
#ifndef KAPPA_STORED_USES_H
#define KAPPA_STORED_USES_H

#include "nodes/pg_list.h"

bool has_stored_functions(void);
List *all_stored_functions(void);
List *domain_functions(void);
/* For tables and domains. A table's include those of the tables above and below it. */
List *stored_functions_of(List *owners);

/* These functions, and those that they may call. */
List *with_callees(List *functions);

#endif
