#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"

#include "pool/devices.h"
#include "executor/hazards.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "planner/cache.h"
#include "planner/paths/costs.h"
#include "planner/paths/offload.h"
#include "planner/routines.h"
#include "planner/statement.h"
#include "planner/unnest/failures.h"
#include "settings.h"
#include "stored/device.h"
#include "types/builtins.h"

/* A path that has this share of its cost before its first row saves nothing by stopping. */
#define MOSTLY_STARTUP 0.99
#define CLOSE_CALL 1.05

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

static bool can_fail(Node *expressions) {
    return expression_hazard(expressions) != HAZARD_NONE && expression_can_fail(expressions);
}

static bool source_can_fail(const Chain *chain) {
    const DeviceRelation *source = chain->source;
    List *conditions = list_difference_ptr(source->rel->baserestrictinfo, chain->taken);

    for (int i = 0; i < list_length(chain->builds); i++)
        if (source_can_fail(list_nth(chain->builds, i)))
            return true;
    if (source->kind == RELATION_ROWS &&
        (!relation_of_scan(source->root, source->rel) || can_fail((Node *)source->path->pathtarget->exprs)))
        return true;
    return can_fail((Node *)chain->columns.expressions) ||
           (any_condition_can_fail(conditions) && can_fail((Node *)extract_actual_clauses(conditions, false)));
}

static bool device_can_fail(const Chain *chain) {
    List *expressions = NIL;
    ListCell *member;
    ListCell *cell;

    foreach (member, operator_tree(chain->top)) {
        const Operator *op = lfirst(member);

        expressions = lappend(expressions, list_make3(op->filters, op->conditions, op->joined_filters));
        foreach (cell, op->columns)
            if (IsA(lfirst(cell), Aggref))
                expressions = lappend(lappend(expressions, lfirst_node(Aggref, cell)->args),
                                      lfirst_node(Aggref, cell)->aggfilter);
            else if (op->kind != OPERATOR_WINDOW)
                expressions = lappend(expressions, lfirst(cell));
    }
    return can_fail((Node *)expressions);
}

/* Above a scan or a join, PostgreSQL computes it below the Sort. */
static bool select_list_can_fail(const PlannerInfo *root, const RelOptInfo *rel) {
    return !IS_UPPER_REL(rel) && can_fail((Node *)root->processed_tlist);
}

/* Whether the first rows of an ordered path come about as soon as those of a sort of the cheapest. */
static bool may_be_chosen(PlannerInfo *root, const Path *ordered) {
    Path *cheapest = linitial(ordered->parent->pathlist);
    double share = root->tuple_fraction >= 1 ? root->tuple_fraction / Max(ordered->rows, 1) : root->tuple_fraction;
    const SortPath *sort = create_sort_path(root, ordered->parent, cheapest, ordered->pathkeys, -1);

    return ordered->startup_cost + Min(share, 1) * (ordered->total_cost - ordered->startup_cost) <=
           CLOSE_CALL * sort->path.total_cost;
}

/* Whether PostgreSQL's aggregation has computed all its input, with the keys, before its first group. */
static bool sorts_whole_input(const Path *path) {
    if (IsA(path, AggPath))
        return sorts_whole_input(((const AggPath *)path)->subpath);
    if (IsA(path, GatherMergePath))
        return sorts_whole_input(((const GatherMergePath *)path)->subpath);
    return IsA(path, SortPath);
}

typedef struct GroupWork {
    List *keys;
    List *arguments;
} GroupWork;

static Node *without_group_values(Node *node, void *context) {
    GroupWork *work = context;

    if (node && IsA(node, Aggref))
        work->arguments = lappend(work->arguments, list_make3(((Aggref *)node)->args, ((Aggref *)node)->aggdirectargs,
                                                              ((Aggref *)node)->aggfilter));
    else if (!node || !list_member(work->keys, node))
        return expression_tree_mutator(node, without_group_values, context);
    return (Node *)makeNullConst(exprType(node), -1, InvalidOid);
}

/* What is computed above that Sort, and so only for the groups that are fetched. */
static bool group_work_can_fail(const PlannerInfo *root) {
    GroupWork work = {get_sortgrouplist_exprs(root->parse->groupClause, root->processed_tlist)};
    Node *results = without_group_values((Node *)list_make2(root->processed_tlist, root->parse->havingQual), &work);

    return can_fail(results) || can_fail((Node *)work.arguments);
}

/* A Sort above the device's rows would make even the fallback read them all. */
static bool stops_early_in_order(PlannerInfo *root, const RelOptInfo *rel) {
    List *order = IS_UPPER_REL(rel) ? root->sort_pathkeys : root->query_pathkeys;
    ListCell *cell;

    foreach (cell, root->tuple_fraction > 0 && order ? rel->pathlist : NIL) {
        const Path *path = lfirst(cell);

        if (path->pathkeys && linitial(path->pathkeys) == linitial(order) &&
            path->startup_cost < MOSTLY_STARTUP * path->total_cost && may_be_chosen(root, path) &&
            !(IsA(path, AggPath) && root->parse->groupClause && sorts_whole_input(path) && !group_work_can_fail(root)))
            return true;
    }
    return false;
}

const char *plain_refusal(PlannerInfo *root, const RelOptInfo *rel, const Chain *chain, bool stops_early) {
    if (level_of(root)->refusal)
        return level_of(root)->refusal;
    if (stops_early && source_can_fail(chain))
        return "PostgreSQL's part could fail for a row that is never fetched";
    if (stops_early_in_order(root, rel) &&
        (source_can_fail(chain) || device_can_fail(chain) || select_list_can_fail(root, rel)))
        return "it could fail for a row that PostgreSQL's ordered plan never reaches";
    return rerun_refusal(root);
}
