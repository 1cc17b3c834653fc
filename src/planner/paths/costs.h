/* What the device's work costs, in the planner's units. PostgreSQL gets through one in about 2 microseconds. */
#ifndef KAPPA_COSTS_H
#define KAPPA_COSTS_H

#include "planner/chain/chain.h"

/* Opening and closing a run, with a margin, so that a small query is never made slower. */
#define START_COST 1000.0

/* The round trips and launches that each join adds, however few its rows. */
#define JOIN_START_COST 200.0

/* A statement that saves ten times what compiling takes may as well wait for it. */
#define WORTH_COMPILING_COST 5000000.0

/* A call that goes to the device alone, in operators. */
#define ROUND_TRIP_OPERATORS 2000

Cost operation_cost(bool is_plain);
Cost chain_cost(const Chain *chain, bool is_plain);
Cost download_cost(const Chain *chain, double rows);

/*
 * Adds to a path of PostgreSQL's what the batcher will make of its cuda calls: they still start a run, and their
 * results come back row by row. `trips` calls go alone.
 */
void charge_for_batching(Path *path, double trips);

/* The same for each of an aggregation's paths. In PostgreSQL's own Agg, a cuda aggregate sends each row alone. */
void charge_aggregations(RelOptInfo *grouped, double trips);

/* Puts the paths in the order that add_path expects, after their costs have changed. */
void sort_paths(RelOptInfo *rel);

#endif
