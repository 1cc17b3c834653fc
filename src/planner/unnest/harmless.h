/* Which queries may be computed further than PostgreSQL would, or in another order, without anyone noticing. */
#ifndef KAPPA_UNNEST_HARMLESS_H
#define KAPPA_UNNEST_HARMLESS_H

#include "nodes/parsenodes.h"

/* A query level, and those around it. */
typedef struct Nesting {
    Query *query;
    const struct Nesting *outer;
} Nesting;

/* Whether nothing in it can fail or has an effect, down through its subqueries, views and CTEs. */
bool is_harmless(Query *subquery, const Nesting *outer);

/* If a statement's FROM, WHERE and HAVING are all harmless: its own query level, and every one in those. Else NIL. */
List *harmless_levels(Query *statement);

/* Whether it only filters its FROM, and perhaps aggregates that into one row. */
bool is_simple_select(const Query *subquery);

/* Whether it gives one column from plain tables, so that reading more of it, or reading it twice, does no harm. */
bool only_reads_tables(const Query *subquery);

#endif
