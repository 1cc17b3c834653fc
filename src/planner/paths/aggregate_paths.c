/* Offers an aggregation that KappaAgg can take over: hashed, in one step, and right above any Gather. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "functions/aggregate.h"
#include "planner/paths/aggregate.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "planner/paths/window.h"
#include "settings.h"

/* Packing a value, as a share of what an operator costs. */
#define PACKING_COST 0.25

static create_upper_paths_hook_type previous_hook;
static set_rel_pathlist_hook_type previous_scan_hook;

/* A member of a UNION ALL has its own columns and conditions, and only those that the query needs. */
static bool calls_cuda(PlannerInfo *root, bool below_aggregates) {
    if (uses_cuda((Node *)list_make3(root->parse->targetList, root->parse->jointree, root->parse->havingQual)))
        return true;
    for (int i = 1; i < root->simple_rel_array_size; i++) {
        const RelOptInfo *relation = root->simple_rel_array[i];
        PlannerInfo *subquery = relation ? relation->subroot : NULL;

        if (relation && uses_cuda((Node *)list_make2(relation->reltarget->exprs,
                                                     extract_actual_clauses(relation->baserestrictinfo, false))))
            return true;
        if (subquery && (below_aggregates || !subquery->parse->hasAggs) && calls_cuda(subquery, below_aggregates))
            return true;
    }
    return false;
}

bool query_calls_cuda(PlannerInfo *root) {
    return calls_cuda(root, true);
}

static bool reads_foreign_table(const PlannerInfo *root) {
    for (int i = 1; i < root->simple_rel_array_size; i++)
        if (root->simple_rte_array[i] && root->simple_rte_array[i]->relkind == RELKIND_FOREIGN_TABLE)
            return true;
    return false;
}

static bool may_be_shipped(const RelOptInfo *grouped, const GroupPathExtraData *extra) {
    for (int i = 0; i < list_length(grouped->pathlist); i++)
        if (IsA(list_nth(grouped->pathlist, i), ForeignPath))
            return true;
    return extra->patype != PARTITIONWISE_AGGREGATE_NONE;
}

static void offer_path(PlannerInfo *root, RelOptInfo *grouped, Path *input, Cost input_cost, double groups,
                       const GroupPathExtraData *extra) {
    AggStrategy strategy = grouping_of(root) ? AGG_HASHED : root->parse->groupClause ? AGG_SORTED : AGG_PLAIN;
    AggClauseCosts costs = {0};
    Path *path;

    get_agg_clause_costs(root, AGGSPLIT_SIMPLE, &costs);
    path = (Path *)create_agg_path(root, grouped, input, grouped->reltarget, strategy, AGGSPLIT_SIMPLE,
                                   grouping_of(root), (List *)extra->havingQual, &costs, groups);
    path->rows = groups;
    path->pathkeys = NIL;
    path->startup_cost = input_cost;
    path->total_cost = input_cost + groups * (cpu_tuple_cost + costs.finalCost.per_tuple);
    inherit_disabled_nodes(path, input);
    add_path(grouped, path);
}

static Cost packed_cost(const Path *path) {
    return path->total_cost + path->rows * list_length(path->pathtarget->exprs) * cpu_operator_cost * PACKING_COST;
}

/* Reading an index for min() and max(), or for a few groups under a LIMIT, can beat any scan of the whole table. */
static List *paths_that_start_early(const PlannerInfo *root, List *paths) {
    List *kept = NIL;

    for (int i = 0; i < list_length(paths); i++) {
        Path *path = list_nth(paths, i);

        if (IsA(path, MinMaxAggPath) || (root->tuple_fraction > 0 && path->startup_cost < path->total_cost / 2))
            kept = lappend(kept, path);
    }
    return kept;
}

static void offer_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped, const GroupPathExtraData *extra) {
    List *values = pull_var_clause((Node *)list_make2(grouped->reltarget->exprs, extra->havingQual),
                                   PVC_INCLUDE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS | PVC_INCLUDE_PLACEHOLDERS);
    double groups = ((Path *)linitial(grouped->pathlist))->rows;
    List *functions = NIL;
    List *calls = NIL;
    bool has_filter = false;

    for (int i = 0; i < list_length(values); i++)
        if (IsA(list_nth(values, i), Aggref))
            calls = list_append_unique(calls, list_nth(values, i));
    for (int i = 0; i < list_length(calls); i++)
        has_filter |= list_nth_node(Aggref, calls, i)->aggfilter != NULL;
    if (aggregates_refusal(calls, &functions)) {
        if (!reads_foreign_table(root) || !may_be_shipped(grouped, extra))
            add_ordered_aggregate_paths(root, input, grouped, (List *)extra->havingQual);
        return;
    }
    /* KappaAgg needs no hash function, but it may still refuse a FILTER, and the path then runs as it is. */
    if (!grouping_is_hashable(grouping_of(root)) && (!functions || has_filter))
        return;
    if (!functions && may_catch_faults((Node *)list_make2(root->parse->targetList, root->parse->jointree)))
        return;
    /* There the aggregation should go to the data. */
    if (reads_foreign_table(root) && (!functions || may_be_shipped(grouped, extra)))
        return;

    /*
     * Costs cannot choose, as they are mostly the calls', which every plan has. With cuda functions in an aggregate,
     * any other plan would also send each row to the device alone.
     */
    grouped->pathlist = functions ? NIL : paths_that_start_early(root, grouped->pathlist);
    grouped->partial_pathlist = NIL;
    offer_path(root, grouped, input->cheapest_total_path, packed_cost(input->cheapest_total_path), groups, extra);
    if (grouped->consider_parallel && input->partial_pathlist) {
        Path *partial = linitial(input->partial_pathlist);
        double rows = input->rows;
        Path *gather = (Path *)create_gather_path(root, input, partial, partial->pathtarget, NULL, &rows);

        gather->total_cost = packed_cost(partial) + parallel_setup_cost;
        offer_path(root, grouped, gather, gather->total_cost, groups, extra);
    }
}

static void add_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
                            void *extra) {
    if (previous_hook)
        previous_hook(root, stage, input, output, extra);
    if (stage == UPPERREL_GROUP_AGG && kappa_enable_batching && !IS_OTHER_REL(output) && !IS_DUMMY_REL(input) &&
        output->pathlist && !root->parse->groupingSets && (root->parse->hasAggs || root->parse->groupClause) &&
        calls_cuda(root, false) && grouping_is_sortable(grouping_of(root)))
        offer_paths(root, input, output, extra);
}

/*
 * Where PostgreSQL runs a cuda aggregate itself, each partial aggregation would start from INITCOND, which must count
 * once. No later hook comes before those paths are made.
 */
static void keep_aggregates_whole(PlannerInfo *root, RelOptInfo *relation, Index index, RangeTblEntry *entry) {
    if (previous_scan_hook)
        previous_scan_hook(root, relation, index, entry);
    if (root->parse->hasAggs && relation->reloptkind == RELOPT_BASEREL)
        root->hasNonPartialAggs |=
            calls_aggregate_with_initcond((Node *)list_make2(root->processed_tlist, root->parse->havingQual), NULL);
}

void aggregate_paths_init(void) {
    previous_scan_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = keep_aggregates_whole;
    previous_hook = create_upper_paths_hook;
    create_upper_paths_hook = add_upper_paths;
}
