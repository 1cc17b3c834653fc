/* Planning KappaWindow. */
#ifndef KAPPA_PLANNER_WINDOW_H
#define KAPPA_PLANNER_WINDOW_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"

#include "planner/batch/rewrite.h"

#define WHOLE_PARTITION (FRAMEOPTION_ROWS | FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING)

/* A WindowFunc that the device can run. */
typedef struct WindowCall {
    WindowFunc *function;
    Expr *column; /* as the nodes above know it: the same, or an Aggref */
    int frame_options;
    List *columns; /* expressions: the arguments that vary, and then the FILTER */
    bool has_filter;
    List *uniforms; /* or the frame's two offsets */
} WindowCall;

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
    List *groups;
    PathTarget *target;
    /* For ordered aggregates: the input's columns with the keys, and a last change to each top KappaWindow. */
    PathTarget *keyed_input;
    void (*finish)(const struct Planning *planning, Path *path);
} Planning;

/* window_calls.c */
void check_window_uniforms(const WindowFunc *function);
bool arguments_can_fail(const WindowFunc *function);
/* NULL if PostgreSQL must run it. */
WindowCall *window_call(PlannerInfo *root, WindowFunc *function, const WindowAggPath *window);
/* Why a cuda function or aggregate was left to this node, for EXPLAIN. */
const char *window_refusal(const WindowFunc *function, const WindowAgg *window);

/* window_costs.c */
bool suits_built_in_aggregates(const Planning *planning, const WindowClause *clause);
/* KappaWindow evaluates the arguments for all rows, where these WindowAggPaths may stop after the first few. */
bool could_fail_for_unreached_row(const Planning *planning, List *windows);
/* Leaves those of PostgreSQL's own paths that may still win, at their true cost. */
void keep_early_starters(const Planning *planning);

/* window.c */
void windows_init(void);
/* Adds a path with the planning's groups over each input path that is worth it. */
void add_stacked_windows(const Planning *planning);

/* ordered.c */
void add_ordered_aggregate_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped, List *having);
/* Takes a WindowCall's column. */
WindowFunc *as_window_function(Expr *column);

/* window_plan.c */
extern const CustomPathMethods kappa_window_path_methods;
/* For each node of the finished plan, before its children. */
void finish_windows(Rewrite *rewrite, Plan *plan);

#endif
