#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"

#include "pool/devices.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "planner/cache.h"
#include "planner/paths/costs.h"
#include "planner/paths/offload.h"
#include "planner/paths/unreached.h"
#include "planner/routines.h"
#include "planner/statement.h"
#include "settings.h"
#include "stored/device.h"
#include "types/builtins.h"

/* A member of a UNION ALL has conditions of its own, and a policy's are not in the query either. */
static bool rel_calls_cuda(const PlannerInfo *root, const RelOptInfo *rel) {
    return uses_cuda((Node *)rel->reltarget->exprs) ||
           ((rel->reloptkind != RELOPT_BASEREL || root->qual_security_level > 0) &&
            uses_cuda((Node *)extract_actual_clauses(rel->baserestrictinfo, false)));
}

pg_attribute_hot bool query_calls_cuda(PlannerInfo *root, bool below_aggregates) {
    const Query *query = root->parse;

    if (uses_cuda((Node *)query->targetList) || uses_cuda((Node *)query->jointree) || uses_cuda(query->havingQual))
        return true;
    for (int i = 1; i < root->simple_rel_array_size; i++) {
        const RelOptInfo *rel = root->simple_rel_array[i];
        PlannerInfo *subquery = rel ? rel->subroot : NULL;

        if (rel && rel_calls_cuda(root, rel))
            return true;
        if (subquery && (below_aggregates || !subquery->parse->hasAggs) && query_calls_cuda(subquery, below_aggregates))
            return true;
    }
    return false;
}

static bool reads_catalog(const PlannerInfo *root) {
    for (int i = 1; i < root->simple_rel_array_size; i++) {
        const RelOptInfo *rel = root->simple_rel_array[i];

        if (rel &&
            (rel->subroot ? reads_catalog(rel->subroot)
                          : rel->rtekind == RTE_RELATION && root->simple_rte_array[i]->relid < FirstNormalObjectId))
            return true;
    }
    return false;
}

/* Many hooks ask about one query level, and each answer takes a walk over all of it. */
typedef struct Level {
    const PlannerInfo *root;
    bool has_side_effects;
    const char *refusal; /* of plain SQL */
} Level;

static const Level *level_of(PlannerInfo *root) {
    Statement *statement = planned_statement();
    Node *query = (Node *)root->parse;
    MemoryContext outer;
    Level *level;
    ListCell *cell;

    foreach (cell, statement->levels)
        if (((const Level *)lfirst(cell))->root == root)
            return lfirst(cell);
    outer = MemoryContextSwitchTo(root->planner_cxt);
    level = palloc(sizeof(Level));
    *level = (Level){root, has_side_effects(query, &(PlannedStmt){.subplans = root->glob->subplans}),
                     contains_volatile_call(query) ? "a volatile function must run only once"
                     : may_catch_faults(query)     ? "it calls a function in a procedural language"
                                                   : NULL};
    statement->levels = lappend(statement->levels, level);
    MemoryContextSwitchTo(outer);
    return level;
}

static bool has_extension(void) {
    Statement *statement = planned_statement();

    if (!statement->has_extension)
        statement->has_extension = OidIsValid(get_extension_oid("kappa", true));
    return statement->has_extension;
}

pg_attribute_hot bool is_too_small(const RelOptInfo *rel) {
    return !rel->pathlist || planned_statement()->is_baseline ||
           (kappa_offload != OFFLOAD_ALWAYS && ((Path *)linitial(rel->pathlist))->total_cost < START_COST);
}

/* The rounding of a float aggregate must not find its way into an index, and a worker's nested query holds no lease. */
pg_attribute_hot bool may_offload(PlannerInfo *root, const RelOptInfo *rel) {
    ListCell *cell;

    if (kappa_offload == OFFLOAD_OFF || !kappa_enable_batching || is_too_small(rel))
        return false;
    if (IsInParallelMode() || creating_extension || kappa_is_storing || plan_must_be_exact || reads_catalog(root) ||
        !has_extension())
        return false;
    if (device_kind() == DEVICE_UNUSABLE)
        note_not_offloaded(root, "the device cannot be used");
    foreach (cell, is_explained() ? routine_refusals((Node *)root->parse) : NIL)
        note_not_offloaded(root, lfirst(cell));
    return device_kind() != DEVICE_UNUSABLE;
}

bool is_aggregated(const Query *query) {
    return query->hasAggs || query->groupClause || query->groupingSets || query->havingQual || query->hasWindowFuncs;
}

/* The device's rows come in another order, so one that PostgreSQL would never reach could be among the first. */
static bool takes_first_rows(const PlannerInfo *root) {
    return root->tuple_fraction > 0 && !root->parse->sortClause && !is_aggregated(root->parse);
}

/* A recheck after a concurrent update, and a cursor that goes back or updates its row, need PostgreSQL's scans. */
bool may_return_rows(const PlannerInfo *root) {
    return (root->parse->commandType == CMD_SELECT || root->parse->commandType == CMD_INSERT) && !root->rowMarks &&
           !takes_first_rows(root) && !planned_statement()->is_cursor;
}

void note_not_offloaded(PlannerInfo *root, const char *reason) {
    Statement *statement = planned_statement();

    if (is_explained() && (kappa_offload == OFFLOAD_ALWAYS || reads_cached_table(root)))
        statement->not_offloaded = list_append_unique(statement->not_offloaded, makeString(pstrdup(reason)));
}

static bool has_min_max_path(const PlannerInfo *root) {
    List *grouped = root->upper_rels[UPPERREL_GROUP_AGG];
    ListCell *cell;

    foreach (cell, grouped ? ((RelOptInfo *)linitial(grouped))->pathlist : NIL)
        if (IsA(lfirst(cell), MinMaxAggPath))
            return true;
    return false;
}

static bool can_plan_subqueries_again(const PlannerInfo *root) {
    for (int i = 1; i < root->simple_rel_array_size; i++)
        if (root->simple_rel_array[i] && root->simple_rel_array[i]->subroot &&
            !can_plan_again(root->simple_rel_array[i]->subroot))
            return false;
    return true;
}

/* What its PlannerInfo holds besides its paths would be attached to both plans, or changed by the first. */
bool can_plan_again(const PlannerInfo *subquery) {
    return !subquery->init_plans && !subquery->hasAlternativeSubPlans && !subquery->rowMarks &&
           !has_min_max_path(subquery) && can_plan_subqueries_again(subquery);
}

const char *rerun_refusal(PlannerInfo *root) {
    if (level_of(root)->has_side_effects)
        return "a volatile function in the input must run only once";
    if (!can_plan_subqueries_again(root) || (root->upper_rels[UPPERREL_WINDOW] && has_min_max_path(root)))
        return "a subquery in the input has subqueries of its own";
    return NULL;
}

const char *plain_refusal(PlannerInfo *root, const RelOptInfo *rel, const Chain *chain, bool stops_early) {
    const char *refusal = level_of(root)->refusal;

    if (refusal || (refusal = unreached_refusal(root, rel, chain, stops_early)))
        return refusal;
    return rerun_refusal(root);
}
