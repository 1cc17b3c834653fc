/*
 * Paths with KappaWindow. PostgreSQL stacks a WindowAgg for each window. Here the windows that can share a sort get one
 * KappaWindow, and a WindowAgg remains above it only for the functions that the device cannot run.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "optimizer/tlist.h"

#include "rows/sorter.h"
#include "executor/device/window.h"
#include "planner/paths/window_frames.h"
#include "planner/paths/aggregate.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "planner/paths/window.h"
#include "settings.h"

static create_upper_paths_hook_type previous_hook;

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
            group->windows = lappend(group->windows, window);
            group->functions = lappend(group->functions, left);
        }
        has_calls |= group->calls != NIL;
    }
    return has_calls;
}

/* Copies the clauses, with each one's column of the target in place of its reference. */
static List *locate_keys(List *clauses, const PathTarget *target) {
    ListCell *cell;

    clauses = copyObject(clauses);
    foreach (cell, clauses) {
        SortGroupClause *clause = lfirst(cell);
        int column = 0;

        while (column < list_length(target->exprs) &&
               get_pathtarget_sortgroupref(target, column) != clause->tleSortGroupRef)
            column++;
        if (column == list_length(target->exprs))
            elog(ERROR, "a key of the window is not in its input");
        clause->tleSortGroupRef = column;
    }
    return clauses;
}

static int add_column(PathTarget *target, Expr *expression) {
    for (int i = 0; i < list_length(target->exprs); i++)
        if (equal(list_nth(target->exprs, i), expression) && is_repeatable((Node *)expression))
            return i;
    add_column_to_pathtarget(target, expression, 0);
    return list_length(target->exprs) - 1;
}

/* Adds the calls' arguments to the target, and returns the calls as the plan has them. */
static List *add_arguments(PathTarget *target, List *calls) {
    List *described = NIL;
    ListCell *cell;

    foreach (cell, calls) {
        const WindowCall *call = lfirst(cell);
        Oid oid = call->function->winfnoid;
        List *numbers = list_make4_int((int)oid, call_fingerprint(oid), call->frame_options, call->has_filter);

        for (int i = 0; i < list_length(call->columns); i++)
            numbers = lappend_int(numbers, add_column(target, list_nth(call->columns, i)));
        described = lappend(described, numbers);
    }
    return described;
}

static Path *sorted(const Planning *planning, Path *path, List *pathkeys) {
    if (pathkeys_contained_in(pathkeys, path->pathkeys))
        return path;
    return (Path *)create_sort_path(planning->root, planning->output, path, pathkeys, -1.0);
}

static Path *projected(const Planning *planning, Path *path, PathTarget *target) {
    return (Path *)create_projection_path(planning->root, planning->output, path, target);
}

/* Workers that pack send no rows through Gather. */
static Path *gathered(const Planning *planning, Path *partial) {
    double rows = planning->input->cheapest_total_path->rows;
    Path *gather =
        (Path *)create_gather_path(planning->root, planning->output, partial, partial->pathtarget, NULL, &rows);

    gather->total_cost -= parallel_tuple_cost * rows;
    return gather;
}

/* Keeping the order takes one device, so it is promised only where it may save a sort. */
static bool wants_order(const Planning *planning, const WindowGroup *group) {
    List *wanted =
        planning->root->distinct_pathkeys ? planning->root->distinct_pathkeys : planning->root->sort_pathkeys;

    return group != llast(planning->groups) ||
           (wanted && group->pathkeys && linitial(wanted) == linitial(group->pathkeys));
}

/* A partial input is for the device's sort alone: if that cannot take it, the result is NULL. */
static Path *window_path(const Planning *planning, const WindowGroup *group, Path *input, bool is_partial) {
    CustomPath *path = makeNode(CustomPath);
    PathTarget *columns = copy_pathtarget(input->pathtarget);
    PathTarget *target = copy_pathtarget(input->pathtarget);
    List *partition_by = locate_keys(group->clause->partitionClause, columns);
    List *order_by = locate_keys(group->clause->orderClause, columns);
    List *keys = window_keys(partition_by, order_by, columns->exprs);
    List *calls = add_arguments(columns, group->calls);
    double rows = is_partial ? planning->input->cheapest_total_path->rows : input->rows;
    bool is_in_order = !is_partial && pathkeys_contained_in(group->pathkeys, input->pathkeys);
    const char *refusal = sort_refusal(keys, rows, set_pathtarget_cost_width(planning->root, columns)->width);
    int flags = is_partial ? WINDOW_IS_GATHERED : 0;
    List *uniforms = NIL;
    Cost packing_cost;
    ListCell *cell;

    if (is_partial && (refusal || !is_parallel_safe(planning->root, (Node *)columns->exprs)))
        return NULL;
    if (is_in_order || refusal) {
        input = sorted(planning, input, group->pathkeys);
        flags = WINDOW_IS_PRESORTED;
        path->path.pathkeys = input->pathkeys;
    } else if (sort_keeps_order(keys) && wants_order(planning, group)) {
        flags |= WINDOW_ON_ONE_DEVICE;
        path->path.pathkeys = group->pathkeys;
    }
    /* A WindowAgg needs each partition's rows together, which several devices would not keep them. */
    if (group->windows)
        flags |= WINDOW_ON_ONE_DEVICE;
    if (list_length(columns->exprs) > list_length(target->exprs))
        input = projected(planning, input, columns);
    packing_cost = cpu_operator_cost * input->rows;
    if (is_partial)
        input = gathered(planning, input);
    foreach (cell, group->calls) {
        add_column_to_pathtarget(target, ((WindowCall *)lfirst(cell))->column, 0);
        uniforms = lappend(uniforms, ((WindowCall *)lfirst(cell))->uniforms);
    }

    path->path.pathtype = T_CustomScan;
    path->path.parent = planning->output;
    path->path.pathtarget = target;
    path->path.rows = rows;
    inherit_disabled_nodes(&path->path, input);
    path->path.startup_cost = input->total_cost + packing_cost;
    path->path.total_cost = path->path.startup_cost + cpu_operator_cost * rows;
    path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
    path->methods = &kappa_window_path_methods;
    path->custom_paths = list_make1(input);
    path->custom_private = lcons(uniforms, list_make5(makeInteger(flags), partition_by, order_by, calls,
                                                      makeString(pstrdup(refusal ? refusal : ""))));
    target->width = planning->target->width;
    return &path->path;
}

static Path *postgres_window_path(const WindowAggPath *original, List *functions, Path *input) {
    WindowAggPath *path = memcpy(palloc(sizeof(WindowAggPath)), original, sizeof(WindowAggPath));

    path->subpath = input;
    path->path.pathtarget = copy_pathtarget(input->pathtarget);
    add_new_columns_to_pathtarget(path->path.pathtarget, functions);
    inherit_disabled_nodes(&path->path, input);
    path->path.pathkeys = input->pathkeys;
    path->path.startup_cost = input->startup_cost;
    path->path.total_cost =
        input->total_cost + (cpu_tuple_cost + cpu_operator_cost * list_length(functions)) * input->rows;
    return &path->path;
}

static bool add_path_over(const Planning *planning, Path *path, bool is_partial) {
    ListCell *cell;

    if (planning->keyed_input)
        path = projected(planning, path, planning->keyed_input);
    foreach (cell, planning->groups) {
        const WindowGroup *group = lfirst(cell);

        if (group->calls)
            path = window_path(planning, group, path, is_partial);
        else
            path = is_partial ? NULL : sorted(planning, path, group->pathkeys);
        if (!path)
            return false;
        for (int i = 0; i < list_length(group->windows); i++)
            path = postgres_window_path(list_nth(group->windows, i), list_nth(group->functions, i), path);
        is_partial = false;
    }
    if (planning->finish)
        planning->finish(planning, path);
    add_path(planning->output, projected(planning, path, planning->target));
    return true;
}

void add_stacked_windows(const Planning *planning) {
    const RelOptInfo *input = planning->input;
    bool workers_pack = input->partial_pathlist && add_path_over(planning, linitial(input->partial_pathlist), true);
    ListCell *cell;

    foreach (cell, input->pathlist) {
        Path *path = lfirst(cell);

        /* Rows that cross a Gather come neither by the page nor from the cache, which its cost does not show. */
        if (workers_pack && IsA(path, GatherPath))
            continue;
        if (path == input->cheapest_total_path ||
            pathkeys_contained_in(((WindowGroup *)linitial(planning->groups))->pathkeys, path->pathkeys))
            add_path_over(planning, path, false);
    }
}

static void add_window_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *output) {
    Path *original = linitial(output->pathlist);
    Planning planning = {root, input, output, .target = original->pathtarget};
    const WindowFuncLists *functions =
        find_window_functions((Node *)planning.target->exprs, list_length(root->parse->windowClause));
    bool has_cuda = false;
    ListCell *cell;

    for (Index i = 0; i <= functions->maxWinRef; i++)
        foreach (cell, functions->windowFuncs[i]) {
            check_window_uniforms(lfirst(cell));
            check_window_frame(lfirst(cell), root->parse->windowClause);
            has_cuda |= uses_cuda(lfirst(cell));
        }
    if (!has_cuda && may_catch_faults((Node *)root->parse))
        return;
    if (!kappa_enable_batching || !form_groups(&planning, windows_of(original), functions) ||
        could_fail_for_unreached_row(&planning, windows_of(original)))
        return;
    keep_early_starters(&planning);
    add_stacked_windows(&planning);
}

static bool statement_calls_cuda(PlannerInfo *root) {
    return root && (query_calls_cuda(root) || statement_calls_cuda(root->parent_root));
}

static void add_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
                            void *extra) {
    if (previous_hook)
        previous_hook(root, stage, input, output, extra);
    if (stage == UPPERREL_WINDOW && statement_calls_cuda(root))
        add_window_paths(root, input, output);
}

void windows_init(void) {
    RegisterCustomScanMethods(&kappa_window_methods);
    batch_filler_for = window_batch_filler;
    previous_hook = create_upper_paths_hook;
    create_upper_paths_hook = add_upper_paths;
}
