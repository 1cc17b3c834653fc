#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"

#include "executor/hazards.h"
#include "planner/paths/unreached.h"
#include "planner/unnest/failures.h"

/* A path that has this share of its cost before its first row saves nothing by stopping. */
#define MOSTLY_STARTUP 0.99
#define CLOSE_CALL 1.05

static bool can_fail(Node *expressions) {
    return expression_hazard(expressions) != HAZARD_NONE && expression_can_fail(expressions);
}

static bool conditions_may_fail(List *conditions) {
    return any_condition_can_fail(conditions) && can_fail((Node *)extract_actual_clauses(conditions, false));
}

/* The equalities of a join are in no table's list of conditions. */
static bool equalities_can_fail(const PlannerInfo *root) {
    ListCell *cell;

    foreach (cell, root->eq_classes)
        if (can_fail((Node *)extract_actual_clauses(((EquivalenceClass *)lfirst(cell))->ec_sources, false)))
            return true;
    return false;
}

/* For a join that PostgreSQL makes. An outer join has a number among the tables, but no rel. */
static bool join_can_fail(PlannerInfo *root, const RelOptInfo *join) {
    for (int i = -1; (i = bms_next_member(join->relids, i)) >= 0;) {
        RelOptInfo *table = root->simple_rel_array[i];

        if (table && (!relation_of_scan(root, table) || conditions_may_fail(table->baserestrictinfo) ||
                      can_fail((Node *)extract_actual_clauses(table->joininfo, false))))
            return true;
    }
    return root->placeholder_list || root->hasPseudoConstantQuals || equalities_can_fail(root);
}

static bool rows_can_fail(const DeviceRelation *rows) {
    return (IS_JOIN_REL(rows->rel) ? join_can_fail(rows->root, rows->rel) : !relation_of_scan(rows->root, rows->rel)) ||
           can_fail((Node *)rows->path->pathtarget->exprs);
}

static bool source_can_fail(const Chain *chain) {
    const DeviceRelation *source = chain->source;

    for (int i = 0; i < list_length(chain->builds); i++)
        if (source_can_fail(list_nth(chain->builds, i)))
            return true;
    if (source->kind == RELATION_ROWS && rows_can_fail(source))
        return true;
    return can_fail((Node *)chain->columns.expressions) ||
           conditions_may_fail(list_difference_ptr(source->rel->baserestrictinfo, chain->taken));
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

const char *unreached_refusal(PlannerInfo *root, const RelOptInfo *rel, const Chain *chain, bool stops_early) {
    if (stops_early && source_can_fail(chain))
        return "PostgreSQL's part could fail for a row that is never fetched";
    if (stops_early_in_order(root, rel) &&
        (source_can_fail(chain) || device_can_fail(chain) || select_list_can_fail(root, rel)))
        return "it could fail for a row that PostgreSQL's ordered plan never reaches";
    return NULL;
}
