/*
 * Calls that a join makes for every row of one side: hash and merge keys, and what a nested loop's inner scan computes
 * from the outer row before it starts. They become columns of that side, where they are batched like any others.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "planner/expressions.h"
#include "planner/batch/joins.h"
#include "plan/nodes.h"

typedef struct Loop {
    Rewrite *rewrite;
    NestLoop *join;
    List *own_ids;    /* the parameters that carry the outer row */
    List *calls;      /* the expressions that have moved to the outer side */
    List *parameters; /* and the Param that stands for each */
} Loop;

static bool can_move(const Node *expression) {
    return contains_call(expression) && is_repeatable(expression);
}

static Node *as_outer(Node *node, void *unused) {
    Var *var;

    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, as_outer, NULL);
    var = copyObject((Var *)node);
    var->varno = OUTER_VAR;
    return (Node *)var;
}

static Var *as_inner(Var *var) {
    var = copyObject(var);
    var->varno = INNER_VAR;
    return var;
}

static void push_down_hash_keys(Rewrite *rewrite, HashJoin *join) {
    Hash *hash = (Hash *)innerPlan(join);

    for (int i = 0; i < list_length(join->hashclauses); i++) {
        List *sides = list_nth_node(OpExpr, join->hashclauses, i)->args;
        ListCell *outer_key = list_nth_cell(join->hashkeys, i);
        ListCell *inner_key = list_nth_cell(hash->hashkeys, i);

        if (can_move(lfirst(outer_key)))
            linitial(sides) = lfirst(outer_key) = add_input_column(rewrite, &outerPlan(join), lfirst(outer_key));
        if (can_move(lfirst(inner_key))) {
            Var *column = add_input_column(rewrite, &outerPlan(hash), lfirst(inner_key));

            hash->plan.targetlist =
                lappend(hash->plan.targetlist, makeTargetEntry((Expr *)column, column->varattno, NULL, false));
            plan_use_parameters(&hash->plan, lfirst(inner_key), rewrite->statement);
            lfirst(inner_key) = column;
            lsecond(sides) = as_inner(column);
        }
    }
}

/* A sort has its keys as columns already, but an index on the expression does not. */
static void push_down_merge_keys(Rewrite *rewrite, MergeJoin *join) {
    for (int i = 0; i < list_length(join->mergeclauses); i++) {
        List *sides = list_nth_node(OpExpr, join->mergeclauses, i)->args;

        if (can_move(linitial(sides)))
            linitial(sides) = add_input_column(rewrite, &outerPlan(join), linitial(sides));
        if (can_move(lsecond(sides)))
            lsecond(sides) = as_inner(add_input_column(rewrite, &innerPlan(join), as_outer(lsecond(sides), NULL)));
    }
}

static bool find_inner_value(Node *node, void *context) {
    const Loop *loop = context;
    const Param *parameter = (Param *)node;

    if (node && IsA(node, Param))
        return parameter->paramkind == PARAM_EXEC && !list_member_int(loop->own_ids, parameter->paramid) &&
               !bms_is_member(parameter->paramid, loop->join->join.plan.allParam);
    return node && (is_node_value(node) || expression_tree_walker(node, find_inner_value, context));
}

static Node *from_outer_row(Node *node, void *context) {
    List *sources = ((Loop *)context)->join->nestParams;

    for (int i = 0; node && IsA(node, Param) && i < list_length(sources); i++) {
        NestLoopParam *source = list_nth(sources, i);

        if (((Param *)node)->paramkind == PARAM_EXEC && ((Param *)node)->paramid == source->paramno)
            return (Node *)copyObject(source->paramval);
    }
    return expression_tree_mutator(node, from_outer_row, context);
}

/* The old parameters stay, so the inner side still rescans and caches as it did. */
static Node *hoist(Loop *loop, Node *expression) {
    PlannedStmt *statement = loop->rewrite->statement;
    NestLoopParam *source;
    Param *parameter;

    if (!can_move(expression) || !uses_parameters(expression, loop->own_ids) || find_inner_value(expression, loop))
        return expression;
    source = makeNode(NestLoopParam);
    source->paramno = list_length(statement->paramExecTypes);
    source->paramval = add_input_column(loop->rewrite, &outerPlan(loop->join), from_outer_row(expression, loop));
    statement->paramExecTypes = lappend_oid(statement->paramExecTypes, exprType(expression));
    loop->join->nestParams = lappend(loop->join->nestParams, source);

    parameter = makeNode(Param);
    parameter->paramkind = PARAM_EXEC;
    parameter->paramid = source->paramno;
    parameter->paramtype = exprType(expression);
    parameter->paramtypmod = exprTypmod(expression);
    parameter->paramcollid = exprCollation(expression);
    parameter->location = -1;
    loop->calls = lappend(loop->calls, expression);
    loop->parameters = lappend(loop->parameters, parameter);
    return (Node *)parameter;
}

static Node *use_hoisted(Node *node, void *context) {
    const Loop *loop = context;

    for (int i = 0; i < list_length(loop->calls); i++)
        if (equal(node, list_nth(loop->calls, i)))
            return copyObject((Node *)list_nth(loop->parameters, i));
    return expression_tree_mutator(node, use_hoisted, context);
}

static void hoist_each(Loop *loop, List *expressions) {
    ListCell *cell;

    foreach (cell, expressions)
        lfirst(cell) = hoist(loop, use_hoisted(lfirst(cell), loop));
}

static void hoist_index_keys(Loop *loop, List *conditions) {
    ListCell *cell;

    foreach (cell, conditions)
        if (IsA(lfirst(cell), OpExpr))
            hoist_each(loop, ((OpExpr *)lfirst(cell))->args);
        else if (IsA(lfirst(cell), ScalarArrayOpExpr))
            hoist_each(loop, ((ScalarArrayOpExpr *)lfirst(cell))->args);
}

/* A parameter cannot tell the scan what columns a function's OUT parameters make. */
static void list_result_columns(RangeTblFunction *function) {
    TupleDesc columns = get_expr_result_tupdesc(function->funcexpr, true);

    for (int i = 0; columns && i < columns->natts; i++) {
        Form_pg_attribute column = TupleDescAttr(columns, i);

        function->funccolnames = lappend(function->funccolnames, makeString(pstrdup(NameStr(column->attname))));
        function->funccoltypes = lappend_oid(function->funccoltypes, column->atttypid);
        function->funccoltypmods = lappend_int(function->funccoltypmods, column->atttypmod);
        function->funccolcollations = lappend_oid(function->funccolcollations, column->attcollation);
    }
}

static void hoist_function(Loop *loop, RangeTblFunction *function) {
    Node *call = function->funcexpr;
    Node *hoisted;

    if (expression_returns_set(call)) {
        if (IsA(call, FuncExpr))
            hoist_each(loop, ((FuncExpr *)call)->args);
        return;
    }
    hoisted = hoist(loop, call);
    if (hoisted != call && exprType(call) == RECORDOID && !function->funccolnames)
        list_result_columns(function);
    function->funcexpr = hoisted;
}

static Node *hoist_guarded(Loop *loop, Node *expression, Expr *guard) {
    Node *whole = masked(expression, guard);
    Node *hoisted = contains_call(expression) ? hoist(loop, whole) : whole;

    return hoisted == whole ? expression : hoisted;
}

/* A LATERAL subquery without FROM. */
static void hoist_one_row(Loop *loop, Result *row) {
    Expr *guard = NULL;
    ListCell *cell;

    foreach (cell, (List *)row->resconstantqual) {
        Expr *condition = lfirst(cell);

        lfirst(cell) = hoist_guarded(loop, (Node *)condition, guard);
        guard = narrow_guard(guard, test_boolean(condition, IS_TRUE));
    }
    foreach (cell, row->plan.targetlist) {
        TargetEntry *target = lfirst(cell);

        target->expr = (Expr *)hoist_guarded(loop, (Node *)target->expr, guard);
    }
}

/* Goes only through nodes that start their children for every outer row, or cache what those returned. */
static void hoist_from(Loop *loop, Plan *plan) {
    switch (nodeTag(plan)) {
    case T_IndexScan:
        hoist_index_keys(loop, ((IndexScan *)plan)->indexqual);
        ((IndexScan *)plan)->indexqualorig = (List *)use_hoisted((Node *)((IndexScan *)plan)->indexqualorig, loop);
        break;
    case T_IndexOnlyScan:
        hoist_index_keys(loop, ((IndexOnlyScan *)plan)->indexqual);
        ((IndexOnlyScan *)plan)->recheckqual = (List *)use_hoisted((Node *)((IndexOnlyScan *)plan)->recheckqual, loop);
        break;
    case T_BitmapIndexScan:
        hoist_index_keys(loop, ((BitmapIndexScan *)plan)->indexqual);
        break;
    case T_BitmapHeapScan:
        hoist_from(loop, plan->lefttree);
        ((BitmapHeapScan *)plan)->bitmapqualorig =
            (List *)use_hoisted((Node *)((BitmapHeapScan *)plan)->bitmapqualorig, loop);
        break;
    case T_FunctionScan:
        for (int i = 0; i < list_length(((FunctionScan *)plan)->functions); i++)
            hoist_function(loop, list_nth(((FunctionScan *)plan)->functions, i));
        break;
    case T_ValuesScan:
        for (int i = 0; i < list_length(((ValuesScan *)plan)->values_lists); i++)
            hoist_each(loop, list_nth(((ValuesScan *)plan)->values_lists, i));
        break;
    case T_Result:
        if (!plan->lefttree && !plan->qual)
            hoist_one_row(loop, (Result *)plan);
        break;
    case T_Memoize:
        hoist_each(loop, ((Memoize *)plan)->param_exprs);
        hoist_from(loop, plan->lefttree);
        break;
    case T_Append:
    case T_SubqueryScan:
    case T_BitmapOr:
        for (int i = 0; i < list_length(plan_children(plan)); i++)
            hoist_from(loop, *(Plan **)list_nth(plan_children(plan), i));
        break;
    default:
        break;
    }
}

static void push_down_loop_parameters(Rewrite *rewrite, NestLoop *join) {
    Loop loop = {rewrite, join};

    for (int i = 0; i < list_length(join->nestParams); i++)
        loop.own_ids = lappend_int(loop.own_ids, list_nth_node(NestLoopParam, join->nestParams, i)->paramno);
    if (loop.own_ids)
        hoist_from(&loop, innerPlan(join));
}

void push_down_join_keys(Rewrite *rewrite, Join *join) {
    if (IsA(join, HashJoin))
        push_down_hash_keys(rewrite, (HashJoin *)join);
    else if (IsA(join, MergeJoin))
        push_down_merge_keys(rewrite, (MergeJoin *)join);
    else
        push_down_loop_parameters(rewrite, (NestLoop *)join);
}
