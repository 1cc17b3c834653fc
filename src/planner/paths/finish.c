/*
 * Nodes above a KappaPlan find its columns by their Aggrefs and WindowFuncs, so those stay in place until PostgreSQL
 * has resolved all references. Then the columns become what the device gives, and final functions move into the node's
 * expressions, where the batcher finds those that are written in cuda.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/device/calls.h"
#include "executor/device/plan.h"
#include "executor/nodes.h"
#include "plan/nodes.h"
#include "planner/paths/citus.h"
#include "planner/paths/hooks.h"
#include "planner/chain/calls.h"
#include "planner/expressions.h"
#include "types/collations.h"

#define MANY_SORTED_ROWS 1000

/* `results` has an expression for each scan column. */
static Node *use_results(Node *node, void *results) {
    if (node && IsA(node, Var) && ((Var *)node)->varno == INDEX_VAR && results)
        return copyObjectImpl(list_nth(results, ((Var *)node)->varattno - 1));
    if (node && IsA(node, GroupingFunc))
        return (Node *)makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(0), false, true);
    return expression_tree_mutator(node, use_results, results);
}

/* EXPLAIN would look for a WindowFunc's WindowAgg, and for a table that has the column of a set operation. */
static Node *for_explain(Node *node, void *unused) {
    const WindowFunc *call = node && IsA(node, WindowFunc) ? (WindowFunc *)node : NULL;

    if (node && IsA(node, Var) && ((Var *)node)->varnosyn == 0)
        return (Node *)column_label(psprintf("column %d", ((Var *)node)->varattno), node);
    if (call)
        node = (Node *)makeFuncExpr(call->winfnoid, call->wintype, call->args, call->wincollid, call->inputcollid,
                                    COERCE_EXPLICIT_CALL);
    return expression_tree_mutator(node, for_explain, NULL);
}

static Expr *finish_column(TargetEntry *column, const KappaAggregate *aggregate) {
    const WindowFunc *call = aggregate ? as_window_function(column->expr) : NULL;
    const Aggref *label = IsA(column->expr, Aggref) ? (Aggref *)column->expr : NULL;
    Expr *value;

    column->expr = (Expr *)for_explain((Node *)column->expr, NULL);
    if (!aggregate)
        return (Expr *)scan_var((Node *)column->expr, column->resno);
    /* A finished value keeps its label's type, such as the varchar or the domain of a mode. */
    if (aggregate->value_type != call->wintype && (aggregate->final_function || (label && is_citus_wrapper(label))))
        column->expr =
            (Expr *)makeRelabelType(column->expr, aggregate->value_type, -1, InvalidOid, COERCE_IMPLICIT_CAST);
    value = (Expr *)scan_var((Node *)column->expr, column->resno);
    if (label && is_citus_wrapper(label))
        return citus_result(label, value);
    return aggregate_finish(aggregate, value, call->args, call->wintype, call->wincollid, call->inputcollid);
}

static Plan *below_subqueries(Plan *source) {
    return IsA(source, SubqueryScan) ? below_subqueries(((SubqueryScan *)source)->subplan) : source;
}

static Expr *add_scan_column(CustomScan *node, const char *name, const Node *value) {
    add_target(&node->custom_scan_tlist, column_label(name, value));
    return (Expr *)scan_var(value, list_length(node->custom_scan_tlist));
}

/* See PLAN_FALLBACK_FINISHES. */
static void allow_finished_results(CustomScan *node, List *aggregates, List *results) {
    List *choices = NIL;
    Expr *is_finished;
    ListCell *aggregate;
    ListCell *result;

    forboth (aggregate, aggregates, result, results) {
        if (has_final_function(lfirst(aggregate))) {
            CaseExpr *choice =
                (CaseExpr *)make_case(NULL, NULL, (Node *)add_scan_column(node, "result", lfirst(result)));

            choice->defresult = lfirst(result);
            choices = lappend(choices, lfirst(result) = choice);
        }
    }
    is_finished = add_scan_column(node, "fallback", makeBoolConst(true, false));
    foreach (result, choices)
        linitial_node(CaseWhen, lfirst_node(CaseExpr, result)->args)->expr = is_finished;
}

static void finish_plan(CustomScan *node) {
    Plan *plan = &node->scan.plan;
    List *aggregates = operator_aggregates(plan_operator(node));
    List *results = NIL;
    ListCell *cell;

    plan->lefttree = below_subqueries(plan->lefttree);
    for_each_from (cell, node->custom_plans, 1)
        lfirst(cell) = below_subqueries(lfirst(cell));
    foreach (cell, node->custom_scan_tlist) {
        int index = foreach_current_index(cell);

        results = lappend(
            results, finish_column(lfirst(cell), index < list_length(aggregates) ? list_nth(aggregates, index) : NULL));
    }
    if (plan_flags(node) & PLAN_FALLBACK_FINISHES)
        allow_finished_results(node, aggregates, results);
    plan->targetlist = (List *)use_results((Node *)plan->targetlist, results);
    plan->qual = (List *)use_results((Node *)plan->qual, results);
}

/* The batcher may yet change the node's expressions, so they apply to the fallback's rows too. */
static void give_scan_rows(CustomScan *fallback) {
    ListCell *cell;

    fallback->scan.plan.targetlist = fallback->scan.plan.qual = NIL;
    foreach (cell, fallback->custom_scan_tlist)
        add_target(&fallback->scan.plan.targetlist,
                   scan_var((Node *)lfirst_node(TargetEntry, cell)->expr, foreach_current_index(cell) + 1));
}

/* Sorting the device's rows can take longer than making them, and the C library is slow to find the order of bytes. */
static void sort_by_bytes(Sort *sort) {
    for (int i = 0; i < sort->numCols && sort->plan.plan_rows >= MANY_SORTED_ROWS; i++) {
        RegProcedure order = get_opcode(sort->sortOperators[i]);

        if ((order == F_TEXT_LT || order == F_TEXT_GT || order == F_BPCHARLT || order == F_BPCHARGT) &&
            collation_is_bytewise(sort->collations[i]))
            sort->collations[i] = C_COLLATION_OID;
    }
}

static void finish_tree(Plan *plan) {
    CustomScan *node = (CustomScan *)plan;
    ListCell *cell;

    foreach (cell, plan ? plan_children(plan) : NIL)
        finish_tree(*(Plan **)lfirst(cell));
    if (plan && IsA(plan, Sort) && is_custom(plan->lefttree, &kappa_plan_methods))
        sort_by_bytes((Sort *)plan);
    if (!is_custom(plan, &kappa_plan_methods))
        return;
    finish_plan(node);
    if (node->custom_plans && !(plan_flags(node) & (PLAN_IS_PLAIN | PLAN_FALLBACK_FINISHES)))
        give_scan_rows(linitial(node->custom_plans));
}

/* A subquery that was planned twice has had its members' numbers shifted twice. Only EXPLAIN reads them. */
static List *members_listed_once(List *members, int table_count) {
    bool *is_repeated = palloc0(2 * (table_count + 1) * sizeof(bool));
    bool *is_seen = is_repeated + table_count + 1;
    List *once = NIL;
    ListCell *cell;

    foreach (cell, members) {
        Index child = Min(lfirst_node(AppendRelInfo, cell)->child_relid, (Index)table_count);

        is_repeated[child] = is_seen[child];
        is_seen[child] = true;
    }
    foreach (cell, members)
        if (!is_repeated[Min(lfirst_node(AppendRelInfo, cell)->child_relid, (Index)table_count)])
            once = lappend(once, lfirst(cell));
    return once;
}

void finish_device_plans(PlannedStmt *statement) {
    ListCell *cell;

    foreach (cell, lcons(statement->planTree, list_copy(statement->subplans)))
        finish_tree(lfirst(cell));
    statement->appendRelations = members_listed_once(statement->appendRelations, list_length(statement->rtable));
    /* A source and a fallback scan the same partitions, and only one of them may be able to prune. */
    allow_opening_pruned_tables(statement);
}
