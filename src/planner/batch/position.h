/* What the rest of the statement means for one node of its plan. */
#ifndef KAPPA_POSITION_H
#define KAPPA_POSITION_H

#include "planner/batch/batcher.h"

Position child_position(const Rewrite *rewrite, Plan *parent, Position position, const Plan *child);

/* Notes how the node uses its subqueries and CTEs. Each is used only by the main plan, or by subplans after its own. */
void place_subplans(Rewrite *rewrite, Plan *plan, Position position);
Position subplan_position(const Rewrite *rewrite, int index);

/* As far as the planner can tell. */
static inline bool may_skip_rows(const Rewrite *rewrite, Position position) {
    return position.consumption.appetite == TAKES_SOME ||
           (position.consumption.appetite == TAKES_WHAT_CLIENT_ASKS && rewrite->is_cursor);
}

#endif
