#ifndef KAPPA_CODEGEN_AGGREGATE_H
#define KAPPA_CODEGEN_AGGREGATE_H

#include "codegen/fusion.h"
#include "functions/aggregate.h"

#define NUMERIC_AGGREGATES_HEADER "sql/numeric_aggregates"

/* Defines the aggregate's struct among the fusion's definitions, and returns its name. Needs kappa/sql/initcond.cuh. */
const char *fuse_aggregate(Fusion *fusion, const KappaAggregate *aggregate, bool keeps_order);

/* The struct of kappa/sql/finals.cuh, or for a numeric of that header, that gives its value, if
 * aggregate_finishes_on_device. */
const char *aggregate_finisher(const KappaAggregate *aggregate);

#endif
