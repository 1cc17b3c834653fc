/* The program for an aggregate under OVER. */
#ifndef KAPPA_WINDOW_SCAN_H
#define KAPPA_WINDOW_SCAN_H

#include "codegen/program.h"
#include "functions/aggregate.h"

/*
 * `columns` are the KappaValues of its input: the arguments, and then the FILTER if there is one. The one output holds
 * values if aggregate_finishes_on_device, and otherwise states.
 */
KappaProgram *program_for_scan(const KappaAggregate *aggregate, List *columns, bool has_filter);

#endif
