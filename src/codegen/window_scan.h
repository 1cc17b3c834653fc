/* The program for an aggregate under OVER. */
#ifndef KAPPA_WINDOW_SCAN_H
#define KAPPA_WINDOW_SCAN_H

#include "functions/aggregate.h"

/* As aggregate_lookup, less any final function that the scan applies itself. */
KappaAggregate *scan_aggregate_lookup(Oid oid, const char **refusal);

/* Whether the program's one output holds states, for aggregate_value, and not the values themselves. */
bool scan_returns_states(const KappaAggregate *aggregate);

/* `columns` are the KappaValues of its input: the arguments, and then the FILTER if there is one. */
KappaProgram *program_for_scan(const KappaAggregate *aggregate, List *columns, bool has_filter);

#endif
