/* Reports what compiles, but is unlikely to do what its author meant. */
#ifndef KAPPA_SLIPS_H
#define KAPPA_SLIPS_H

#include "functions/cuda/scanner/scanner.h"
#include "functions/definition.h"

/* For each use of a function, so also for one that was stored without a check. */
void refuse_certain_slips(const ScanResult *scanned);

/* These two are for CREATE FUNCTION. */
void report_slips(Oid function, const ScanResult *scanned);
void report_unreachable_nulls(const KappaFunction *function);

#endif
