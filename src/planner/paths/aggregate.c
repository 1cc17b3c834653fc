/* Chooses among the ways to give a GROUP BY or a DISTINCT to the device. */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "planner/effects.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "planner/chain/calls.h"
#include "planner/paths/aggregation_path.h"
#include "planner/paths/citus.h"
#include "planner/paths/combine.h"
#include "planner/paths/costs.h"
#include "planner/paths/grouping.h"
#include "planner/paths/grouping_sets.h"
#include "planner/paths/hooks.h"
#include "planner/paths/offload.h"
#include "planner/paths/timescaledb.h"
#include "planner/paths/windows/windows.h"
#include "planner/paths/zip.h"
#include "planner/routines.h"
#include "planner/statement.h"
#include "settings.h"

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

static const char *query_refusal(const DeviceRelation *relation, const GroupPathExtraData *extra, bool has_cuda_calls) {
    PlannerInfo *root = relation->root;
    const Query *query = root->parse;
    Effects effects = expression_effects((Node *)list_make3(query->targetList, query->jointree, query->havingQual),
                                         &(PlannedStmt){.subplans = root->glob->subplans});

    if (query->groupingSets && grouping_sets_refusal(relation))
        return grouping_sets_refusal(relation);
    if (may_rely_on_order(root, relation->calls))
        return "an aggregate without ORDER BY may rely on the order of its input";
    if (!grouping_is_sortable(relation->grouping))
        return "the type of a key has no order";
    if (reads_foreign_table(root) && (!has_cuda_calls || may_be_shipped(relation->rel, extra)))
        return "the query reads foreign tables, whose servers may aggregate";
    if (!has_cuda_calls && may_catch_faults((Node *)query))
        return "it calls a function in a procedural language";
    if (effects.reads & effects.writes & ~STATE_RANDOM)
        return "a volatile function may change a setting that it depends on";
    return NULL;
}

/* Only the backend merges the parts of a group, and makes the one row of an empty input. */
static void keep_groups(const DeviceRelation *original, const Path *path) {
    const DeviceRelation *top = path_relation(path);

    if (original->grouping && !(original->flags & AGGREGATE_HAS_LOOSE_KEYS))
        relation_keep(top->kind == RELATION_PROJECT ? top->input : top);
}

static void note_refusal(PlannerInfo *root, List *calls, const char *refusal) {
    ListCell *cell;

    note_not_offloaded(root, refusal);
    foreach (cell, calls)
        if (aggregate_is_cuda(lfirst_node(Aggref, cell)->aggfnoid))
            note_unbatched_call(lfirst_node(Aggref, cell)->aggfnoid, refusal);
}

static void add_path_with_calls(RelOptInfo *grouped, Path *path, double trips) {
    charge_aggregations(grouped, trips);
    add_path(grouped, path);
}

/* Returns whether the relation's rel has got a path. If not, there may be a reason to give. */
static bool add_paths(PathRequest request, const DeviceRelation *relation, RelOptInfo *input,
                      const GroupPathExtraData *extra, const char **refusal) {
    bool is_plain = request.is_plain;
    DeviceRelation own = *relation;
    List *functions = NIL;
    Path *path;

    request.states = unwrap_citus_calls(&own);
    if ((*refusal = calls_refusal(own.calls, &functions))) {
        const char *cause = unordered_calls_refusal(own.calls);

        *refusal = cause ? cause : *refusal;
        if (query_refusal(relation, extra, true))
            return false;
        return (!own.root->parse->groupingSets && add_ordered_aggregate_paths(relation, input)) ||
               (is_plain && !reads_foreign_table(own.root) &&
                add_combining_path(relation, request.target, input, NULL));
    }
    if ((*refusal = query_refusal(&own, extra, functions != NIL)))
        return false;
    path = cheapest_aggregation(request, &own, input, refusal);
    if (is_plain && add_combining_path(relation, request.target, input, path))
        return true;
    if (!path)
        return false;
    if (!request.states)
        keep_groups(relation, path);
    if (is_plain)
        add_plain_path(relation->root, relation->rel, path);
    else
        add_path_with_calls(relation->rel, path, functions ? input->cheapest_total_path->rows : 0);
    return true;
}

/* Returns the calls that stay with PostgreSQL. The device cannot run DISTINCT calls beside ordered ones, for one. */
static List *add_zipped_path(const DeviceRelation *relation, RelOptInfo *input, const GroupPathExtraData *extra) {
    List *all = cuda_calls_for_device(relation, true);
    ListCell *cell;

    foreach (cell, list_append_unique(list_make1(all), cuda_calls_for_device(relation, false))) {
        const DeviceRelation *part = part_for_device(relation, lfirst(cell));
        const char *refusal;

        if (part &&
            add_paths((PathRequest){.rel = part->rel, .target = part->rel->reltarget}, part, input, extra, &refusal)) {
            add_path_with_calls(relation->rel, zipped_path(relation, lfirst(cell), part, input),
                                input->cheapest_total_path->rows);
            return list_difference(relation->calls, lfirst(cell));
        }
    }
    return relation->calls;
}

pg_attribute_hot void add_aggregate_path(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped,
                                         const GroupPathExtraData *extra) {
    const Query *query = root->parse;
    DeviceRelation relation;
    const char *refusal;
    bool is_plain;
    List *left;

    if (!kappa_enable_batching || IS_OTHER_REL(grouped) || !grouped->pathlist ||
        !(query->hasAggs || query->groupClause))
        return;
    if (query->groupClause && !query->groupingSets && IS_DUMMY_REL(input))
        planned_statement()->empty_levels = lappend(planned_statement()->empty_levels, root);
    is_plain = !query_calls_cuda(root, false) && !citus_wraps_cuda(root);
    if (is_plain && (IS_DUMMY_REL(input) || !may_offload(root, grouped)))
        return;
    relation =
        describe_aggregation(root, grouped, grouping_of(root), grouped->reltarget->exprs, (List *)extra->havingQual);
    if (add_paths((PathRequest){.rel = grouped, .target = grouped->reltarget, .is_plain = is_plain}, &relation, input,
                  extra, &refusal)) {
        keep_from_timescaledb(root, input, grouped, is_plain);
        return;
    }
    left = is_plain ? relation.calls : add_zipped_path(&relation, input, extra);
    if (refusal && !(reads_foreign_table(root) && may_be_shipped(grouped, extra)))
        note_refusal(root, left, refusal);
}

void add_distinct_path(PlannerInfo *root, RelOptInfo *input, RelOptInfo *distinct) {
    const Query *query = root->parse;
    PathRequest request = {.rel = distinct, .target = root->upper_targets[UPPERREL_DISTINCT], .is_plain = true};
    const char *refusal = NULL;
    DeviceRelation relation;
    Path *path;

    if (!may_offload(root, distinct) || query->hasDistinctOn || is_aggregated(query) || query->hasTargetSRFs ||
        root->tuple_fraction > 0 || IS_DUMMY_REL(input) || !grouping_is_sortable(query->distinctClause) ||
        reads_foreign_table(root) || query_calls_cuda(root, false))
        return;
    relation = describe_aggregation(root, distinct, query->distinctClause, NIL, NIL);
    path = cheapest_aggregation(request, &relation, input, &refusal);
    if (add_combining_path(&relation, request.target, input, path))
        return;
    if (path) {
        keep_groups(&relation, path);
        add_plain_path(root, distinct, path);
    } else if (refusal) {
        note_not_offloaded(root, refusal);
    }
}

/*
 * Where PostgreSQL runs a cuda aggregate itself, each partial aggregation would start from INITCOND, which must count
 * once. No later hook comes before those paths are made.
 */
pg_attribute_hot void keep_aggregates_whole(PlannerInfo *root, const RelOptInfo *rel) {
    ListCell *cell;

    foreach (cell, rel->reloptkind == RELOPT_BASEREL ? root->aggtransinfos : NIL) {
        const AggTransInfo *state = lfirst(cell);

        if (!state->initValueIsNull && (function_is_cuda(state->transfn_oid) || function_is_cuda(state->combinefn_oid)))
            root->hasNonPartialAggs = true;
    }
}
