/*
 * PostgreSQL stacks a WindowAgg for each window. Here the windows that can share a sort become one operator, and a
 * WindowAgg remains above it only for the functions that the device cannot run.
 */
#include "postgres.h"

#include "access/transam.h"
#include "optimizer/clauses.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/lsyscache.h"

#include "planner/expressions.h"
#include "planner/handlers.h"
#include "planner/paths/device_path.h"
#include "planner/paths/hooks.h"
#include "planner/paths/offload.h"
#include "planner/paths/windows/windows.h"
#include "planner/paths/windows/frames.h"
#include "settings.h"

/* The WindowAggs of a path, from the lowest up. */
static List *windows_of(Path *path) {
    const RelOptInfo *relation = path->parent;
    List *windows = NIL;

    while (path->parent == relation &&
           (IsA(path, WindowAggPath) || IsA(path, SortPath) || IsA(path, IncrementalSortPath))) {
        if (IsA(path, WindowAggPath))
            windows = lcons(path, windows);
        path = IsA(path, WindowAggPath) ? ((WindowAggPath *)path)->subpath : ((SortPath *)path)->subpath;
    }
    return windows;
}

static WindowGroup *group_for(Planning *planning, WindowClause *clause) {
    WindowGroup *group = planning->groups ? llast(planning->groups) : NULL;

    if (group && equal(group->clause->partitionClause, clause->partitionClause) &&
        (!clause->orderClause || equal(group->clause->orderClause, clause->orderClause)))
        return group;
    group = palloc0(sizeof(WindowGroup));
    group->clause = clause;
    group->pathkeys =
        make_pathkeys_for_sortclauses(planning->root, list_concat_copy(clause->partitionClause, clause->orderClause),
                                      planning->root->processed_tlist);
    planning->groups = lappend(planning->groups, group);
    return group;
}

/* Returns whether the device has anything to run. The top WindowAgg may hold the run conditions of those below. */
static bool form_groups(Planning *planning, List *windows, const WindowFuncLists *functions) {
    bool has_calls = false;
    ListCell *cell;

    foreach (cell, windows) {
        WindowAggPath *window = lfirst(cell);
        List *own = list_concat_unique(NIL, functions->windowFuncs[window->winclause->winref]);
        WindowGroup *group = group_for(planning, window->winclause);
        bool takes_built_ins = suits_built_in_aggregates(planning, window->winclause);
        List *left = NIL;

        for (int i = 0; i < list_length(own); i++) {
            WindowFunc *function = list_nth(own, i);
            bool is_built_in = function->winfnoid < FirstNormalObjectId;
            WindowCall *call = is_built_in && !takes_built_ins ? NULL : window_call(planning->root, function, window);

            if (call)
                group->calls = lappend(group->calls, call);
            else
                left = lappend(left, function);
        }
        if (left || window->qual) {
            group->windows = lappend(group->windows, copy_path(&window->path));
            group->functions = lappend(group->functions, left);
        }
        has_calls |= group->calls != NIL;
    }
    return has_calls;
}

static bool statement_calls_cuda(PlannerInfo *root) {
    return root && (query_calls_cuda(root, true) || statement_calls_cuda(root->parent_root));
}

static bool has_failing_argument(const Planning *planning) {
    ListCell *cell;

    foreach (cell, planning->groups) {
        const WindowGroup *group = lfirst(cell);

        for (int i = 0; i < list_length(group->calls); i++)
            if (arguments_can_fail(((WindowCall *)list_nth(group->calls, i))->function))
                return true;
    }
    return false;
}

/* Plain SQL has one fallback for the whole rel, so the device takes all its windows or none. */
static const char *left_to_postgres(const Planning *planning) {
    ListCell *cell;

    foreach (cell, planning->groups) {
        const WindowGroup *group = lfirst(cell);

        for (int i = 0; i < list_length(group->windows); i++) {
            const WindowClause *clause = ((WindowAggPath *)list_nth(group->windows, i))->winclause;
            List *functions = list_nth(group->functions, i);

            if (functions)
                return psprintf("window function %s stays with PostgreSQL, as %s",
                                get_func_name(linitial_node(WindowFunc, functions)->winfnoid),
                                window_refusal(linitial(functions), clause->frameOptions, clause->orderClause != NIL));
        }
        if (group->windows)
            return "PostgreSQL's WindowAgg evaluates a condition";
    }
    return NULL;
}

/* Returns whether any of the functions is written in cuda, or has a cuda call in its arguments. */
static bool check_functions(const PlannerInfo *root, const WindowFuncLists *functions) {
    bool has_cuda = false;
    ListCell *cell;

    for (Index i = 0; i <= functions->maxWinRef; i++) {
        foreach (cell, functions->windowFuncs[i]) {
            check_window_uniforms(lfirst(cell));
            check_window_frame(lfirst(cell), root->parse->windowClause);
            has_cuda |= uses_cuda(lfirst(cell));
        }
    }
    return has_cuda;
}

static void add_paths(const Planning *planning, List *paths) {
    Path *best = linitial(paths);
    ListCell *cell;

    foreach (cell, paths)
        best = compare_path_costs(lfirst(cell), best, TOTAL_COST) < 0 ? lfirst(cell) : best;
    if (IsA(best, CustomPath) && !(path_relation(best)->flags & WINDOW_IS_PRESORTED))
        relation_keep(path_relation(best));
    if (planning->is_plain) {
        add_plain_path(planning->root, planning->output, best);
        return;
    }
    charge_windows(planning);
    foreach (cell, paths)
        add_path(planning->output, lfirst(cell));
}

void add_window_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *output) {
    Path *original = linitial(output->pathlist);
    Planning planning = {root,
                         input,
                         output,
                         input->cheapest_total_path->pathtarget,
                         original->pathtarget,
                         .is_plain = !statement_calls_cuda(root)};
    const WindowFuncLists *functions;
    const char *refusal = NULL;
    List *paths = NIL;
    bool has_calls;

    if (planning.is_plain && !may_offload(root, output))
        return;
    functions = find_window_functions((Node *)planning.target->exprs, list_length(root->parse->windowClause));
    if ((!check_functions(root, functions) && !planning.is_plain && may_catch_faults((Node *)root->parse)) ||
        !kappa_enable_batching || (planning.is_plain && IS_DUMMY_REL(input)))
        return;
    has_calls = form_groups(&planning, windows_of(original), functions);
    planning.skips_rows = has_calls && may_skip_rows_in(&planning, windows_of(original));
    if (planning.is_plain)
        refusal = left_to_postgres(&planning);
    else if (planning.skips_rows && has_failing_argument(&planning))
        return;
    if (has_calls && !refusal)
        paths = stacked_window_paths(&planning, &refusal);
    if (paths)
        add_paths(&planning, paths);
    else if (refusal)
        note_not_offloaded(root, refusal);
}
