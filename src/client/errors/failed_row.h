/* The row that a kernel failed for, as an error's detail shows it. */
#ifndef KAPPA_FAILED_ROW_H
#define KAPPA_FAILED_ROW_H

#include "nodes/pg_list.h"

#include "protocol/chunk.h"

/* KappaValue: what a parallel worker is sending to its leader's run, whose program it does not have. */
extern List *joined_run_inputs;

/* "Failing row contains (x) = (1).", or NULL if there is no row, or the current role may not see it. */
char *describe_failed_row(const KappaStatus *status, List *inputs);

#endif
