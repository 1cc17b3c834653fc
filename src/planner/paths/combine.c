#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "executor/nodes.h"
#include "planner/cache.h"
#include "planner/chain/join.h"
#include "planner/paths/combine.h"
#include "planner/paths/device_path.h"
#include "planner/paths/grouping.h"
#include "planner/paths/late_conditions.h"
#include "planner/paths/offload.h"
#include "planner/paths/partial_calls.h"
#include "planner/paths/source.h"
#include "planner/unnest/failures.h"
#include "rows/cached.h"
#include "settings.h"

typedef struct Combination {
    const DeviceRelation *aggregation;
    List *keys; /* those that have a clause, as they are before any grouping set makes them NULL */
    RelOptInfo *input;
    Lifted lifted;
    Division division;
    List *results; /* of the aggregation's calls, as PostgreSQL computes them from the partial groups */
} Combination;

/* Whether PostgreSQL may read the input in the order of its groups, and so leave rows unread. */
static bool has_ordered_path(const PlannerInfo *root, const RelOptInfo *input) {
    ListCell *cell;

    foreach (cell, root->group_pathkeys ? input->pathlist : NIL)
        if (((Path *)lfirst(cell))->pathkeys &&
            linitial(((Path *)lfirst(cell))->pathkeys) == linitial(root->group_pathkeys))
            return true;
    return false;
}

/* Under a LIMIT, PostgreSQL's own plan may never aggregate the group for which an expression fails. */
static bool fails_for_unread_group(const Combination *combination, int first_argument) {
    PlannerInfo *root = combination->aggregation->root;
    int first = has_ordered_path(root, combination->input) ? 0 : first_argument;

    return may_stop_early_in(root) && expression_can_fail((Node *)list_copy_tail(combination->division.left, first));
}

/* Returns whether that is both needed and possible. */
static bool divide(Combination *combination) {
    const DeviceRelation *aggregation = combination->aggregation;
    Division *division = &combination->division;
    DeviceRelation *partial = division->partial;
    bool has_sets = aggregation->root->parse->groupingSets != NIL;
    List *left_keys = NIL;
    int first_argument;
    ListCell *clause;
    ListCell *cell;

    forboth (cell, aggregation->keys, clause, aggregation->grouping) {
        Node *key = has_sets ? before_grouping(aggregation->root, lfirst(cell)) : lfirst(cell);

        combination->keys = lappend(combination->keys, key);
        if (is_computed_above_join(aggregation->root, key, true))
            group_by(division, key, lfirst(clause));
        else
            left_keys = lappend(left_keys, key);
    }
    partial->conditions = extract_actual_clauses(combination->lifted.conditions, false);
    leave_to_postgres(division, (Node *)partial->conditions, LEAVES_CONDITION);
    leave_to_postgres(division, (Node *)left_keys, "PostgreSQL computes a key");
    first_argument = list_length(division->left);
    foreach (cell, aggregation->calls)
        combination->results = lappend(combination->results, combined_result(division, lfirst(cell)));
    partial->flags = key_flags(partial->grouping, partial->keys);
    partial->keys = list_concat_unique(partial->keys, has_sets ? NIL : dependent_keys(aggregation));
    return division->reasons && !division->is_impossible && partial->grouping &&
           !fails_for_unread_group(combination, first_argument);
}

/* An expression in a source would meet rows that PostgreSQL's conditions or branches are yet to drop. */
static bool reads_only_columns(const Chain *chain) {
    ListCell *cell;

    foreach (cell, chain->builds)
        if (!reads_only_columns(lfirst(cell)))
            return false;
    foreach (cell, chain->columns.expressions)
        if (!may_be_cached(lfirst(cell)))
            return false;
    return true;
}

static bool reads_cache(const Chain *chain) {
    const DeviceRelation *scan = chain->source;
    ListCell *cell;

    foreach (cell, chain->builds)
        if (reads_cache(lfirst(cell)))
            return true;
    return scan->kind == RELATION_SCAN && !conditions_left_in_scan(chain) &&
           scan_cached_share(scan->root, scan->rel, chain->columns.expressions) >= 0.5;
}

static PathTarget *partial_target(const Combination *combination) {
    const DeviceRelation *partial = combination->division.partial;
    DeviceRelation ungrouped = *combination->aggregation;

    ungrouped.keys = combination->keys;
    return target_with_keys(&ungrouped, list_concat(list_difference(partial->keys, ungrouped.keys), partial->calls));
}

/* Its fallback is PostgreSQL's plan for the whole aggregation. */
static Path *partial_path(Combination *combination) {
    DeviceRelation *partial = combination->division.partial;
    PlannerInfo *root = partial->root;
    PathRequest request = {partial, partial->rel, partial_target(combination), .is_plain = true, .is_partial = true};
    Chain chain = request_chain(&request);
    Path *fallback;
    Path *path;

    if (chain.refusal || !reads_only_columns(&chain) || !reads_cache(&chain) ||
        plain_refusal(root, partial->rel, &chain, may_stop_early_in(root)) ||
        !(fallback = postgres_fallback(partial->rel, NIL)))
        return NULL;
    path = device_path(&request, &chain, fallback);
    path->total_cost += partial_groups_cost(partial, request.target);
    return path;
}

static Path *sorted_by(const DeviceRelation *aggregation, Path *rows, List *order) {
    return order ? (Path *)create_sort_path(aggregation->root, aggregation->rel, rows, order, -1) : rows;
}

/* The sets are hashed or sorted as in PostgreSQL's own plan. */
static Path *aggregate_sets(const DeviceRelation *aggregation, Path *rows, PathTarget *target,
                            const AggClauseCosts *costs) {
    GroupingSetsPath *sets = (GroupingSetsPath *)copy_path(&grouping_sets_path(aggregation->rel)->path);
    PlannerInfo *root = aggregation->root;
    Cost row_cost = costs->transCost.per_tuple + cpu_operator_cost * list_length(aggregation->grouping);

    sets->subpath = rows = sorted_by(aggregation, rows, sets->aggstrategy == AGG_HASHED ? NIL : root->group_pathkeys);
    sets->qual = NIL;
    sets->path.pathtarget = target;
    sets->path.parallel_safe = false;
    sets->path.startup_cost = sets->path.total_cost =
        rows->total_cost + rows->rows * list_length(root->parse->groupingSets) * row_cost;
    inherit_disabled_nodes(&sets->path, rows);
    return &sets->path;
}

static Path *aggregate_again(const Combination *combination, Path *rows) {
    const DeviceRelation *aggregation = combination->aggregation;
    PlannerInfo *root = aggregation->root;
    List *grouping = aggregation->grouping;
    PathTarget *target = target_with_keys(aggregation, list_concat(dependent_keys(aggregation), combination->results));
    bool is_hashed = grouping && enable_hashagg && grouping_is_hashable(grouping);
    AggClauseCosts costs = {.transCost.per_tuple = cpu_operator_cost * list_length(combination->division.combining)};
    ListCell *cell;

    if (root->parse->groupingSets)
        return aggregate_sets(aggregation, rows, target, &costs);
    foreach (cell, combination->division.combining)
        is_hashed &= !lfirst_node(Aggref, cell)->aggdistinct;
    if (!is_hashed)
        rows = sorted_by(aggregation, rows, make_pathkeys_for_sortclauses(root, grouping, root->processed_tlist));
    return (Path *)create_agg_path(root, aggregation->rel, rows, target,
                                   is_hashed                              ? AGG_HASHED
                                   : grouping || root->parse->groupClause ? AGG_SORTED
                                                                          : AGG_PLAIN,
                                   AGGSPLIT_SIMPLE, grouping, NIL, &costs, aggregation->rows);
}

static Plan *create_combine_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *conditions,
                                 List *children) {
    const DeviceRelation *aggregation = linitial(path->custom_private);
    CustomScan *plan = makeNode(CustomScan);

    plan->scan.plan.targetlist = targets;
    plan->scan.plan.qual = aggregation->conditions;
    plan->scan.plan.lefttree = linitial(children);
    plan->custom_scan_tlist =
        make_tlist_from_pathtarget(target_of(root, list_concat_copy(aggregation->keys, aggregation->calls)));
    plan->methods = &kappa_combine_methods;
    return &plan->scan.plan;
}

static Path *path_above(const DeviceRelation *aggregation, Path *groups, PathTarget *target) {
    static const CustomPathMethods methods = {.CustomName = "KappaCombine", .PlanCustomPath = create_combine_plan};
    CustomPath *path = makeNode(CustomPath);

    path->path = *groups;
    NodeSetTag(path, T_CustomPath);
    path->path.pathtype = T_CustomScan;
    path->path.pathtarget = target;
    path->path.pathkeys = NIL;
    path->path.total_cost += path->path.rows * target->cost.per_tuple;
    path->custom_paths = list_make1(groups);
    path->custom_private = list_make1((void *)aggregation);
    path->methods = &methods;
    return &path->path;
}

bool add_combining_path(const DeviceRelation *aggregation, PathTarget *target, RelOptInfo *input, const Path *rival) {
    PlannerInfo *root = aggregation->root;
    const DeviceRelation *rows;
    Combination *combination;
    DeviceRelation *partial;
    Lifted lifted;
    ListCell *cell;
    Path *path;

    if (!reads_cached_table(root) || has_idle_grouping(aggregation) ||
        (root->parse->groupingSets && !grouping_sets_path(aggregation->rel)) ||
        !(rows = direct_relation_of(root, input)))
        return false;
    lifted = lift_conditions(rows);
    if (rival && !lifted.conditions && is_aggregated_on_device(root))
        return false;
    combination = palloc(sizeof(Combination));
    *combination = (Combination){relation_create(*aggregation), .input = input, .lifted = lifted};
    combination->division.partial = partial =
        relation_create((DeviceRelation){RELATION_AGGREGATE, root, aggregation->rel, combination->lifted.rows});
    if (!divide(combination))
        return false;
    partial->rows = count_partial_groups(partial, combination->lifted.scan);
    if (!(path = partial_path(combination)))
        return false;
    path = path_above(combination->aggregation, aggregate_again(combination, path), target);
    if (rival && rival->total_cost <= path->total_cost && kappa_offload != OFFLOAD_ALWAYS)
        return false;
    foreach (cell, combination->division.reasons)
        note_not_offloaded(root, lfirst(cell));
    add_plain_path(root, aggregation->rel, path);
    return true;
}
