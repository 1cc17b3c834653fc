#include "postgres.h"

#include "catalog/pg_operator.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/tlist.h"
#include "parser/parse_clause.h"

#include "compat.h"
#include "executor/nodes.h"
#include "functions/aggregate.h"
#include "planner/paths/grouping.h"
#include "planner/paths/offload.h"
#include "planner/paths/repeating.h"
#include "planner/paths/source.h"
#include "planner/paths/zip.h"

/* GROUPING has a bit of an integer for each. */
#define MOST_SET_KEYS 31

/* Both sides must find the same groups. */
static bool can_read_twice(const DeviceRelation *aggregation) {
    Query *query = aggregation->root->parse;

    if (query->groupingSets &&
        (list_length(aggregation->grouping) > MOST_SET_KEYS || !grouping_sets_path(aggregation->rel)))
        return false;
    return !rerun_refusal(aggregation->root) && !input_may_differ(query) && !has_idle_grouping(aggregation);
}

List *cuda_calls_for_device(const DeviceRelation *aggregation, bool takes_distinct) {
    List *calls = NIL;
    ListCell *cell;

    foreach (cell, aggregation->calls) {
        Aggref *call = lfirst(cell);

        if (aggregate_is_cuda(call->aggfnoid) && (takes_distinct || !call->aggdistinct) &&
            !unordered_calls_refusal(list_make1(call)))
            calls = lappend(calls, call);
    }
    return calls;
}

static List *numbered_anew(List *calls) {
    List *numbered = NIL;
    ListCell *cell;

    foreach (cell, calls)
        append_numbered(&numbered, copyObject(lfirst_node(Aggref, cell)));
    return numbered;
}

/* Tells a key that is NULL from one that is not in the group's set. NIL where there is no such doubt. */
static List *set_identity(const DeviceRelation *aggregation) {
    GroupingFunc *call = makeNode(GroupingFunc);
    ListCell *clause;
    ListCell *key;

    forboth (key, aggregation->keys, clause, aggregation->grouping) {
        call->args = lappend(call->args, lfirst(key));
        call->refs = lappend_int(call->refs, (int)lfirst_node(SortGroupClause, clause)->tleSortGroupRef);
    }
    return aggregation->root->parse->groupingSets && call->args ? list_make1(call) : NIL;
}

DeviceRelation *part_for_device(const DeviceRelation *aggregation, List *calls) {
    DeviceRelation *part = relation_create(*aggregation);

    if (!calls || list_length(calls) == list_length(aggregation->calls) || !can_read_twice(aggregation))
        return NULL;
    part->keys = list_concat_unique(list_copy(part->keys), set_identity(aggregation));
    part->calls = numbered_anew(calls);
    part->conditions = NIL;
    part->rel = memcpy(palloc(sizeof(RelOptInfo)), aggregation->rel, sizeof(RelOptInfo));
    part->rel->pathlist = part->rel->partial_pathlist = NIL;
    part->rel->reltarget = target_with_keys(part, list_concat(dependent_keys(part), part->calls));
    return part;
}

static Path *sorted_by(PlannerInfo *root, RelOptInfo *rel, Path *path, List *pathkeys) {
    return pathkeys_contained_in(pathkeys, path->pathkeys) ? path
                                                           : (Path *)create_sort_path(root, rel, path, pathkeys, -1);
}

static Path *postgres_groups(const DeviceRelation *aggregation, List *calls, RelOptInfo *input) {
    PlannerInfo *root = aggregation->root;
    Path *rows = sorted_by(root, aggregation->rel, input->cheapest_total_path, root->group_pathkeys);

    return (Path *)create_agg_path(root, aggregation->rel, rows, target_of(root, calls),
                                   root->parse->groupClause ? AGG_SORTED : AGG_PLAIN, AGGSPLIT_SIMPLE,
                                   aggregation->grouping, NIL, &(AggClauseCosts){0}, aggregation->rows);
}

static Path *postgres_sets(const DeviceRelation *aggregation, List *calls) {
    Path *path = copy_path(&grouping_sets_path(aggregation->rel)->path);

    path->pathtarget = target_with_keys(aggregation, list_concat(set_identity(aggregation), calls));
    ((GroupingSetsPath *)path)->qual = NIL;
    return path;
}

/* No pathkey can give this order: after `WHERE k = 1`, PostgreSQL takes k for a constant, although sets make it NULL.
 */
static Plan *sorted_by_set(const DeviceRelation *aggregation, Plan *groups) {
    List *identity = set_identity(aggregation);
    SortGroupClause *clause = makeNode(SortGroupClause);
    Plan *sort;

    if (!identity)
        return groups;
    clause->sortop = Int4LessOperator;
    clause->tleSortGroupRef =
        assignSortGroupRef(tlist_member(linitial(identity), groups->targetlist), groups->targetlist);
    sort = (Plan *)make_sort_from_sortclauses(lcons(clause, list_copy(aggregation->grouping)), groups);
    sort->startup_cost = sort->total_cost = groups->total_cost;
    sort->plan_rows = groups->plan_rows;
    sort->plan_width = groups->plan_width;
    return sort;
}

static Plan *create_zip_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *conditions,
                             List *children) {
    const DeviceRelation *aggregation = linitial(path->custom_private);
    CustomScan *plan = makeNode(CustomScan);

    plan->scan.plan.targetlist = targets;
    plan->scan.plan.qual = aggregation->conditions;
    plan->scan.plan.lefttree = sorted_by_set(aggregation, linitial(children));
    plan->scan.plan.righttree = sorted_by_set(aggregation, lsecond(children));
    plan->custom_scan_tlist = make_tlist_from_pathtarget(path->path.pathtarget);
    plan->methods = &kappa_zip_methods;
    return &plan->scan.plan;
}

Path *zipped_path(const DeviceRelation *aggregation, List *calls, const DeviceRelation *part, RelOptInfo *input) {
    static const CustomPathMethods methods = {.CustomName = "KappaZip", .PlanCustomPath = create_zip_plan};
    PlannerInfo *root = aggregation->root;
    bool has_sets = root->parse->groupingSets != NIL;
    List *order = has_sets ? NIL : make_pathkeys_for_sortclauses(root, aggregation->grouping, root->processed_tlist);
    List *others = list_difference(aggregation->calls, calls);
    Path *first = sorted_by(root, part->rel, linitial(part->rel->pathlist), order);
    Path *second = has_sets ? postgres_sets(aggregation, numbered_anew(others))
                            : postgres_groups(aggregation, numbered_anew(others), input);
    CustomPath *zip = makeNode(CustomPath);

    zip->path.pathtype = T_CustomScan;
    zip->path.parent = aggregation->rel;
    zip->path.pathtarget = target_of(root, list_concat(list_concat_copy(part->keys, calls), others));
    zip->path.pathkeys = order;
    zip->path.rows = aggregation->rows;
    zip->path.startup_cost = first->startup_cost + second->startup_cost;
    zip->path.total_cost = first->total_cost + second->total_cost;
    inherit_disabled_nodes(&zip->path, input->cheapest_total_path);
    zip->custom_paths = list_make2(first, second);
    zip->custom_private = list_make1(relation_create(*aggregation));
    zip->methods = &methods;
    return (Path *)create_projection_path(root, aggregation->rel, &zip->path, aggregation->rel->reltarget);
}
