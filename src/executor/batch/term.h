/*
 * KappaTerm gives a name to a value that the plan below it computes and the plan above it uses more than once, such as
 * the first operands of an OR, which decide whether the next one's call runs. EXPLAIN then shows each such value once.
 */
#ifndef KAPPA_TERM_H
#define KAPPA_TERM_H

#include "nodes/extensible.h"

/* custom_scan_tlist has an entry for each column of the child: a Var, or a label. */
extern const CustomScanMethods kappa_term_methods;

#endif
