#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"

#include "client/run.h"
#include "compat.h"
#include "executor/device/calls.h"
#include "executor/nodes.h"
#include "plan/nodes.h"
#include "planner/cache.h"
#include "planner/chain/join.h"
#include "planner/expressions.h"
#include "planner/paths/costs.h"
#include "planner/paths/device_path.h"
#include "planner/paths/grouping_map.h"
#include "planner/paths/offload.h"
#include "planner/paths/source.h"
#include "planner/routines.h"
#include "planner/stage.h"
#include "planner/statement.h"
#include "planner/tables.h"
#include "rows/cached.h"
#include "settings.h"

typedef struct DevicePath {
    PathRequest request;
    Chain chain;
    int flags;
} DevicePath;

Chain request_chain(const PathRequest *request) {
    const DeviceRelation *top = request->relation;
    List *wanted = list_difference(request->target->exprs, request->unread);
    Chain chain =
        chain_build(top,
                    top->kind == RELATION_PROJECT
                        ? list_concat_unique(wanted, pull_var_clause((Node *)top->conditions, PVC_INCLUDE_PLACEHOLDERS))
                        : list_concat(wanted, top->conditions),
                    request->is_plain       ? CHAIN_PLAIN
                    : request->has_fallback ? CHAIN_BESIDE_CALLS
                                            : CHAIN_FINAL);

    if (chain.top && 2 * list_length(operator_tree(chain.top)) > KAPPA_MAX_STEPS)
        return (Chain){.refusal = "it has too many operators"};
    return chain;
}

/* The plan depends on what an aggregate's functions are, and on who may execute the final one, which it calls itself.
 */
static void record_dependencies(PlannerInfo *root, const Operator *op) {
    ListCell *cell;

    extract_query_dependencies_walker(operator_expressions(op), root);
    foreach (cell, operator_aggregates(op)) {
        const KappaAggregate *aggregate = lfirst(cell);

        if (aggregate) {
            record_plan_function_dependency(root, aggregate->step);
            record_plan_function_dependency(root, aggregate->combine);
            record_plan_function_dependency(root, aggregate->final_function);
            root->glob->dependsOnRole |= aggregate->final_function >= FirstNormalObjectId;
        }
    }
}

static Plan *create_device_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *conditions,
                                List *children) {
    const DevicePath *device = linitial(path->custom_private);
    CustomScan *plan = makeNode(CustomScan);
    Operator *top = copyObject(device->chain.top);
    ListCell *cell;

    plan->scan.plan.targetlist = targets;
    plan->scan.plan.qual = device->request.relation->conditions;
    plan->scan.plan.lefttree = linitial(children);
    plan->flags = path->flags;
    plan->methods = &kappa_plan_methods;
    plan->custom_plans = list_copy_tail(children, 1);
    if (list_length(plan->custom_plans) > list_length(device->chain.builds))
        plan->custom_plans = lcons(llast(children), list_delete_last(plan->custom_plans));
    foreach (cell, list_concat_unique(list_copy(device->chain.labels), device->request.unread))
        add_target(&plan->custom_scan_tlist, lfirst(cell));
    foreach (cell, operator_tree(top)) {
        plan->custom_exprs = list_concat_unique(plan->custom_exprs, parameters_in(operator_expressions(lfirst(cell))));
        record_dependencies(root, lfirst(cell));
    }
    plan->custom_private = list_make3(top, makeInteger(device->flags), device->request.empty_row);
    drop_grouping_maps(root);
    planned_statement()->has_device_plan = true;
    planned_statement()->has_device_join |= device->chain.builds != NIL;
    return &plan->scan.plan;
}

static bool has_empty_row(const PathRequest *request) {
    const DeviceRelation *top = request->relation;

    return request->empty_row || ((top->kind == RELATION_AGGREGATE || (top->flags & WINDOW_COLLAPSES)) &&
                                  !top->root->parse->groupClause && !top->grouping);
}

/* Every path is charged for the statement's CTEs, though one that the device reads through is never stored. */
static Cost cost_of_skipped_ctes(const Chain *chain) {
    List *seen = NIL;
    Cost cost = 0;
    ListCell *side;
    ListCell *cell;

    foreach (side, lcons((void *)chain, list_copy(chain->builds))) {
        foreach (cell, ((const Chain *)lfirst(side))->subqueries) {
            PlannerInfo *inner = ((const DeviceRelation *)lfirst(cell))->rel->subroot;

            if (is_cte(lfirst(cell)) && !list_member_ptr(seen, inner))
                cost += fetch_upper_rel(inner, UPPERREL_FINAL, NULL)->cheapest_total_path->total_cost;
            seen = lappend(seen, inner);
        }
    }
    return cost;
}

/* PostgreSQL's paths get a cached scan's cuda calls at this share of their cost, so a chain must too. */
static double batcher_discount(const Chain *chain) {
    const DeviceRelation *scan = chain->source;

    if (scan->kind != RELATION_SCAN || !chain->taken || !reads_cached_table(scan->root) ||
        !uses_cuda((Node *)extract_actual_clauses(chain->taken, false)))
        return 1;
    return 1 - scan_cached_share(scan->root, scan->rel, chain->columns.expressions) * (1 - CACHED_COST);
}

static int plan_flags_for(const PathRequest *request, const Chain *chain) {
    return (has_empty_row(request) ? PLAN_HAS_EMPTY_ROW : 0) |
           (chain->has_fallback && !request->is_plain ? PLAN_NEEDS_FALLBACK : 0) |
           (request->fallback_finishes ? PLAN_FALLBACK_FINISHES : 0) | (request->is_partial ? PLAN_IS_PARTIAL : 0);
}

static const CustomPathMethods methods = {.CustomName = "KappaPlan", .PlanCustomPath = create_device_plan};

static Path *path_for_chain(const PathRequest *request, const Chain *chain, Path *fallback) {
    CustomPath *path = makeNode(CustomPath);
    DevicePath *device = palloc(sizeof(DevicePath));
    Path *source = source_path(chain);
    double rows = request->relation->rows;
    List *builds = NIL;
    ListCell *cell;

    if (!source)
        return NULL;
    foreach (cell, chain->builds) {
        Path *build = source_path(lfirst(cell));

        builds = lappend(builds, build);
        path->path.startup_cost += build->total_cost + JOIN_START_COST;
    }
    path->path.pathtype = T_CustomScan;
    path->path.parent = request->rel;
    path->path.pathtarget = request->target;
    path->path.pathkeys = request->pathkeys;
    path->path.rows = rows;
    path->path.parallel_safe = !request->is_plain && request->rel->consider_parallel && source->parallel_safe &&
                               !builds && (!fallback || fallback->parallel_safe);
    inherit_disabled_nodes(&path->path, source);
    path->path.startup_cost +=
        source->total_cost + chain_cost(chain, request->is_plain) * (request->is_plain ? 1 : batcher_discount(chain));
    path->path.startup_cost =
        Max(path->path.startup_cost - cost_of_skipped_ctes(chain), Min(path->path.startup_cost, START_COST));
    path->path.total_cost = path->path.startup_cost + download_cost(chain, rows);
    path->flags = request->is_plain ? 0 : CUSTOMPATH_SUPPORT_PROJECTION;
    path->methods = &methods;
    path->custom_paths = lcons(source, builds);
    /* It is planned last, as it cannot drop its grouping maps for another child. The plan has it first. */
    if (fallback)
        path->custom_paths = lappend(path->custom_paths, fallback);
    path->custom_private = list_make1(device);

    *device = (DevicePath){*request, *chain, plan_flags_for(request, chain)};
    if (request->is_plain && fallback)
        device->flags |=
            PLAN_IS_PLAIN | (chain->uses_device_math && kappa_device_math ? PLAN_USES_DEVICE_MATH : 0) |
            (fallback->total_cost + unseen_routine_cost(chain->top, chain->source->rows) - path->path.total_cost >
                     WORTH_COMPILING_COST
                 ? PLAN_IS_WORTH_COMPILING
                 : 0);
    return &path->path;
}

List *conditions_left_in_scan(const Chain *chain) {
    List *left = NIL;
    ListCell *cell;

    foreach (cell,
             chain->source->kind == RELATION_SCAN ? ordered_conditions(chain->source->root, chain->source->rel) : NIL)
        if (!lfirst_node(RestrictInfo, cell)->pseudoconstant && !list_member_ptr(chain->taken, lfirst(cell)))
            left = lappend(left, lfirst(cell));
    return left;
}

static bool find_wide_column(Node *node, void *unused) {
    return node &&
           (IsA(node, Var) ? is_wide_type(exprType(node)) : expression_tree_walker(node, find_wide_column, NULL));
}

/* The device takes conditions from the last backwards, so the last that is left has kept the others. */
const char *why_conditions_stay(const Chain *chain) {
    List *left = conditions_left_in_scan(chain);
    Node *last = left ? (Node *)llast_node(RestrictInfo, left)->clause : NULL;

    if (!last)
        return NULL;
    return find_wide_column(last, NULL) && is_computed_above_join(chain->source->root, last, true) ? LEAVES_CONDITION
               ", which costs less than sending its array or interval"
                                                                                                   : LEAVES_CONDITION;
}

/* Whether PostgreSQL has to do more for a table than to read its columns, which keeps the cache from serving. */
static bool computes_in_scan(const Chain *chain) {
    const DeviceRelation *scan = chain->source;
    ListCell *cell;

    foreach (cell, chain->builds)
        if (computes_in_scan(lfirst(cell)))
            return true;
    if (scan->kind != RELATION_SCAN)
        return false;
    foreach (cell, chain->columns.expressions)
        if (!may_be_cached(lfirst(cell)) || (!chain->has_fallback && getBaseType(exprType(lfirst(cell))) == NUMERICOID))
            return true;
    return conditions_left_in_scan(chain) != NIL;
}

Path *device_path(const PathRequest *request, const Chain *chain, Path *fallback) {
    Path *path = path_for_chain(request, chain, fallback);
    PathRequest exact = *request;
    Chain other;
    Path *better;

    if (!path || chain->has_fallback || !computes_in_scan(chain) || rerun_refusal(request->relation->root))
        return path;
    exact.has_fallback = true;
    other = request_chain(&exact);
    if (other.refusal || (chain_may_give_up(&other) && engines_wanted() > 1) ||
        !(better = path_for_chain(&exact, &other, fallback ? fallback : path)))
        return path;
    return better->total_cost < path->total_cost ||
                   (reads_cached_table(request->relation->root) && !computes_in_scan(&other))
               ? better
               : path;
}

const DeviceRelation *path_relation(const Path *path) {
    return ((const DevicePath *)linitial(((const CustomPath *)path)->custom_private))->request.relation;
}

/* MinMaxAggPath is left out because planning it changes its query. */
static Size path_bytes(const Path *path) {
    switch (nodeTag(path)) {
#define BYTES(type)                                                                                                    \
    case T_##type:                                                                                                     \
        return sizeof(type)
        BYTES(Path);
        BYTES(IndexPath);
        BYTES(BitmapHeapPath);
        BYTES(AppendPath);
        BYTES(MergeAppendPath);
        BYTES(GatherPath);
        BYTES(GatherMergePath);
        BYTES(ProjectionPath);
        BYTES(NestPath);
        BYTES(MergePath);
        BYTES(HashPath);
        BYTES(UpperUniquePath);
        BYTES(AggPath);
        BYTES(GroupPath);
        BYTES(GroupingSetsPath);
        BYTES(SetOpPath);
        BYTES(SubqueryScanPath);
        BYTES(WindowAggPath);
        BYTES(CustomPath);
#undef BYTES
    default:
        return 0;
    }
}

Path *copy_path(const Path *path) {
    return path_bytes(path) > 0 ? memcpy(palloc(path_bytes(path)), path, path_bytes(path)) : NULL;
}

Path *postgres_fallback(const RelOptInfo *rel, List *pathkeys) {
    ListCell *cell;

    foreach (cell, rel->pathlist) {
        const Path *path = lfirst(cell);

        if (path_bytes(path) > 0 && !path->param_info && pathkeys_contained_in(pathkeys, path->pathkeys))
            return copy_path(path);
    }
    return NULL;
}

Path *gathered_fallback(PlannerInfo *root, RelOptInfo *rel) {
    Path *alone = postgres_fallback(rel, NIL);
    Path *partial = rel->partial_pathlist ? linitial(rel->partial_pathlist) : NULL;
    Path *shared = partial ? copy_path(partial) : NULL;

    if (shared)
        shared = (Path *)create_gather_path(root, rel, shared, rel->reltarget, NULL, NULL);
    return shared && alone && shared->total_cost < alone->total_cost ? shared : alone;
}

static void note_what_stays(PlannerInfo *root, const Chain *chain) {
    ListCell *cell;

    if (chain->keeps_math)
        note_not_offloaded(root, KEEPS_MATH);
    else if (is_explained() && conditions_left_in_scan(chain))
        note_not_offloaded(root, why_conditions_stay(chain));
    foreach (cell, chain->builds)
        note_what_stays(root, lfirst(cell));
}

void add_plain_path(PlannerInfo *root, RelOptInfo *rel, Path *path) {
    ListCell *cell;

    planned_statement()->is_offered |= !root->parent_root;
    if (is_device_path(path))
        note_what_stays(root, &((const DevicePath *)linitial(((CustomPath *)path)->custom_private))->chain);
    if (kappa_offload == OFFLOAD_ALWAYS) {
        foreach (cell, rel->pathlist)
            if (!((Path *)lfirst(cell))->param_info)
                rel->pathlist = foreach_delete_current(rel->pathlist, cell);
        rel->partial_pathlist = NIL;
    } else if (((Path *)linitial(rel->pathlist))->total_cost <= path->total_cost) {
        note_not_offloaded(root, "PostgreSQL is expected to be faster");
    }
    add_path(rel, path);
}
