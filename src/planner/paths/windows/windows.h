/* Paths whose top operator is a window. */
#ifndef KAPPA_PLANNER_WINDOW_H
#define KAPPA_PLANNER_WINDOW_H

#include "nodes/plannodes.h"

#include "planner/chain/relation.h"

#define WHOLE_PARTITION (FRAMEOPTION_ROWS | FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING)

/* Windows that follow each other, and that the first one's sort serves. */
typedef struct WindowGroup {
    WindowClause *clause;
    List *pathkeys;
    List *calls;     /* WindowCall */
    List *windows;   /* WindowAggPath: those that are still needed */
    List *functions; /* for each of those, the WindowFuncs that are left to it */
} WindowGroup;

typedef struct Planning {
    PlannerInfo *root;
    RelOptInfo *input;
    RelOptInfo *output;
    PathTarget *columns; /* of the input, with the keys */
    PathTarget *target;
    List *groups;
    bool is_plain;
    bool skips_rows; /* PostgreSQL's plan may not evaluate the arguments for every row */
    /* For ordered aggregates: the top window gives one row for each of this aggregation's groups. */
    const DeviceRelation *aggregation;
} Planning;

/* calls.c */
void check_window_uniforms(const WindowFunc *function);
bool arguments_can_fail(const WindowFunc *function);
/* NULL if PostgreSQL must run it. */
WindowCall *window_call(PlannerInfo *root, WindowFunc *function, const WindowAggPath *window);
/* Why a function was left to a WindowAgg with this frame, for EXPLAIN. */
const char *window_refusal(const WindowFunc *function, int frame_options, bool is_ordered);

/* costs.c */
bool suits_built_in_aggregates(const Planning *planning, const WindowClause *clause);
/* Whether these WindowAggPaths may stop after the first rows, or in plain SQL have rows that are in no frame. */
bool may_skip_rows_in(const Planning *planning, List *windows);
/* Adds to PostgreSQL's own paths what their cuda calls cost. */
void charge_windows(const Planning *planning);

/* stack.c: the paths for the planning's groups, over each input that is worth it. `refusal` says why none. */
List *stacked_window_paths(const Planning *planning, const char **refusal);

/* ordered.c: false unless the aggregation has a cuda aggregate and an ORDER BY, and windows can run all its calls. */
bool add_ordered_aggregate_paths(const DeviceRelation *aggregation, RelOptInfo *input);
/* For the labels of the top window of such an aggregation. */
List *ordered_empty_row(const Planning *planning, List *labels);

#endif
