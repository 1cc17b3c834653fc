/* What the planner asks about a scan of a table, or of a tree of tables. */
#ifndef KAPPA_PLANNER_TABLES_H
#define KAPPA_PLANNER_TABLES_H

#include "nodes/pathnodes.h"

/* The members that are scanned, as AppendRelInfos. */
List *live_members(const PlannerInfo *root, const RelOptInfo *rel);
List *for_member(PlannerInfo *root, List *expressions, AppendRelInfo *member);

/* Its RestrictInfos, in the order in which PostgreSQL would evaluate them. */
List *ordered_conditions(PlannerInfo *root, const RelOptInfo *rel);

bool keeps_values_inline(const PlannerInfo *root, const RelOptInfo *rel);

#endif
