/*
 * Calls in a join's filter. In an inner join they are just conditions on the joined rows. Any other join is split: it
 * lists the pairs that pass its other conditions, the filter becomes a column of those, and a KappaMatch above decides
 * from that column what to return. So a call sees no pair that an earlier condition removes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "executor/hazards.h"
#include "executor/batch/match.h"
#include "planner/batch/columns.h"
#include "planner/expressions.h"
#include "planner/batch/joins.h"
#include "plan/nodes.h"
#include "settings.h"

static set_join_pathlist_hook_type previous_join_hook;

static int rules_for(JoinType type) {
    if (type == JOIN_RIGHT_SEMI)
        return JOIN_RETURNS_MATCHES | JOIN_ONCE_FOR_INNER;
    if (type == JOIN_RIGHT_ANTI)
        return JOIN_KEEPS_INNER;
    switch (type) {
    case JOIN_LEFT:
        return JOIN_RETURNS_MATCHES | JOIN_KEEPS_OUTER;
    case JOIN_RIGHT:
        return JOIN_RETURNS_MATCHES | JOIN_KEEPS_INNER;
    case JOIN_FULL:
        return JOIN_RETURNS_MATCHES | JOIN_KEEPS_OUTER | JOIN_KEEPS_INNER;
    case JOIN_SEMI:
        return JOIN_RETURNS_MATCHES | JOIN_ONCE_FOR_OUTER;
    case JOIN_ANTI:
        return JOIN_KEEPS_OUTER;
    default:
        return JOIN_RETURNS_MATCHES;
    }
}

static bool follows_inner_rows(int rules) {
    return (rules & (JOIN_KEEPS_INNER | JOIN_ONCE_FOR_INNER)) != 0;
}

/* The join that also lists the rows that have no pair at all, where those are needed. */
static JoinType type_for_pairs(int rules) {
    if (rules & JOIN_KEEPS_OUTER)
        return rules & JOIN_KEEPS_INNER ? JOIN_FULL : JOIN_LEFT;
    return rules & JOIN_KEEPS_INNER ? JOIN_RIGHT : JOIN_INNER;
}

/* Puts a KappaNumber above the plan, and returns its new column. The call is only what EXPLAIN shows. */
static Var *number_rows(Rewrite *rewrite, Plan **place) {
    CustomScan *node = plan_wrap(*place, &kappa_number_methods, rewrite->next_id++);
    Node *label = (Node *)makeFuncExpr(F_ROW_NUMBER, INT8OID, NIL, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
    int column = list_length(node->custom_scan_tlist) + 1;

    add_target(&node->custom_scan_tlist, label);
    add_target(&node->scan.plan.targetlist, scan_var(label, column));
    *place = (Plan *)node;
    return outer_var(label, column);
}

/* A column that is NULL just where the inner row is missing. Only a hash join can follow inner rows. */
static Var *mark_inner_rows(Rewrite *rewrite, Join *join, int rules) {
    Node *zero = (Node *)int8_constant(0);
    Plan **place = IsA(join, HashJoin) ? &outerPlan(innerPlan(join)) : &innerPlan(join);
    Var *mark = follows_inner_rows(rules) ? number_rows(rewrite, place) : add_input_column(rewrite, place, zero);

    if (IsA(join, HashJoin))
        add_target(&innerPlan(join)->targetlist, copyObject(mark));
    mark->varno = INNER_VAR;
    return mark;
}

/* Unlike AND, a list of conditions stops at a NULL too. */
static Node *all_hold(List *conditions, Expr *guard) {
    for (int i = 0; i < list_length(conditions) - 1; i++)
        guard = narrow_guard(guard, test_boolean(list_nth(conditions, i), IS_TRUE));
    return masked(llast(conditions), guard);
}

static Node *read_from_pairs(Node *node, void *context) {
    List **columns = context;
    int index = 0;

    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, read_from_pairs, context);
    while (index < list_length(*columns) && !equal(list_nth_node(TargetEntry, *columns, index)->expr, node))
        index++;
    if (index == list_length(*columns))
        add_target(columns, node);
    return (Node *)outer_var(node, index + 1);
}

static Node *as_scan_columns(Node *node, void *unused) {
    if (node && IsA(node, Var))
        return (Node *)scan_var(node, ((Var *)node)->varattno);
    return expression_tree_mutator(node, as_scan_columns, NULL);
}

/* PostgreSQL does not evaluate the filter for a row that has found its match. */
static bool stops_at_match(int rules) {
    return stops_at_outer_match(rules) || (rules & JOIN_ONCE_FOR_INNER);
}

static Plan *split_join(Rewrite *rewrite, Join *join, List *filters, int rules, Position position) {
    Var *outer_number = number_rows(rewrite, &outerPlan(join));
    Var *inner_number = mark_inner_rows(rewrite, join, rules);
    Node *filter = all_hold(filters, narrow_guard(test_null((Expr *)outer_number, IS_NOT_NULL),
                                                  test_null((Expr *)inner_number, IS_NOT_NULL)));
    List *columns = make_targets(list_make2(outer_number, inner_number));
    Node *targets = read_from_pairs((Node *)join->plan.targetlist, &columns);
    Node *conditions = read_from_pairs((Node *)join->plan.qual, &columns);
    Plan *pairs = &join->plan;
    List *inner_columns = NIL;
    CustomScan *node;

    for (int i = JOIN_FIRST_VALUE; i < list_length(columns); i++)
        if (((Var *)list_nth_node(TargetEntry, columns, i)->expr)->varno == INNER_VAR)
            inner_columns = lappend_int(inner_columns, i);
    join->jointype = type_for_pairs(rules);
    join->plan.qual = NIL;
    if (stops_at_match(rules)) {
        filter = read_from_pairs(filter, &columns);
        join->plan.targetlist = columns;
        pairs = try_expressions(rewrite, pairs, list_make1(filter), position);
        filter = tried_value(rewrite, filter, list_length(columns) + 1, list_length(columns) + 2);
    } else {
        add_target(&columns, filter);
        join->plan.targetlist = columns;
        filter = (Node *)outer_var(filter, list_length(columns));
    }

    node = plan_wrap(pairs, &kappa_match_methods, rewrite->next_id++);
    node->flags = CUSTOMPATH_SUPPORT_PROJECTION;
    node->scan.plan.targetlist = (List *)as_scan_columns(targets, NULL);
    node->scan.plan.qual = (List *)as_scan_columns(conditions, NULL);
    node->custom_exprs = list_make1(as_scan_columns(filter, NULL));
    node->custom_private = list_make2(makeInteger(rules), inner_columns);
    return (Plan *)node;
}

/* A condition that stays in the join also runs for the pairs after a row's first match, so it must be harmless. */
static bool stays_in_join(Node *condition, int rules) {
    return !contains_call(condition) && !(stops_at_match(rules) && expression_hazard(condition) != HAZARD_NONE);
}

Plan *lift_join_filters(Rewrite *rewrite, Join *join, Position position) {
    int rules = rules_for(join->jointype);
    int first = 0;
    List *filters;

    while (first < list_length(join->joinqual) && stays_in_join(list_nth(join->joinqual, first), rules))
        first++;
    filters = list_copy_tail(join->joinqual, first);
    if (!contains_call((Node *)filters) || (stops_at_match(rules) && !can_try((Node *)filters)) ||
        (follows_inner_rows(rules) && (!IsA(join, HashJoin) || join->plan.parallel_aware)))
        return &join->plan;
    join->joinqual = list_truncate(join->joinqual, first);
    join->inner_unique = false;
    if (join->jointype != JOIN_INNER)
        return split_join(rewrite, join, filters, rules, position);
    join->plan.qual = list_concat(filters, join->plan.qual);
    return &join->plan;
}

static bool filters_with_call(const HashPath *path) {
    ListCell *cell;

    foreach (cell, path->jpath.joinrestrictinfo)
        if (!list_member_ptr(path->path_hashclauses, lfirst(cell)) &&
            contains_call((Node *)lfirst_node(RestrictInfo, cell)->clause))
            return true;
    return false;
}

/* Workers that share a hash table would each know only some of an inner row's matches. */
pg_attribute_hot static void drop_unbatchable_joins(PlannerInfo *root, RelOptInfo *joined, RelOptInfo *outer,
                                                    RelOptInfo *inner, JoinType type, JoinPathExtraData *extra) {
    ListCell *cell;

    if (previous_join_hook)
        previous_join_hook(root, joined, outer, inner, type, extra);
    foreach (cell, joined->partial_pathlist) {
        const HashPath *path = lfirst(cell);

        if (kappa_enable_batching && IsA(path, HashPath) && follows_inner_rows(rules_for(path->jpath.jointype)) &&
            filters_with_call(path))
            joined->partial_pathlist = foreach_delete_current(joined->partial_pathlist, cell);
    }
}

void joins_init(void) {
    RegisterCustomScanMethods(&kappa_match_methods);
    RegisterCustomScanMethods(&kappa_number_methods);
    previous_join_hook = set_join_pathlist_hook;
    set_join_pathlist_hook = drop_unbatchable_joins;
}
