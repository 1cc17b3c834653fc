/*
 * GROUPING finds the columns of its keys through a map, and a query level has room for only one. But a source and a
 * fallback may both plan that level's grouping sets, over inputs with different columns.
 */
#ifndef KAPPA_GROUPING_MAP_H
#define KAPPA_GROUPING_MAP_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

/* Lets the level and its subqueries be planned again. */
void drop_grouping_maps(PlannerInfo *root);
/* Once references are final, and if a map was dropped: gives each GROUPING the columns of its own node's input. */
void restore_grouping_columns(PlannedStmt *statement);

#endif
