#ifndef KAPPA_CHECK_H
#define KAPPA_CHECK_H

#include "nodes/plannodes.h"

/* For test builds: checks that a plan with kappa's nodes keeps the promises that the executor takes on trust. */
void check_statement(const PlannedStmt *statement);

#endif
