#include "postgres.h"

#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"

#include "planner/batch/columns.h"
#include "planner/expressions.h"
#include "plan/nodes.h"

bool can_take_columns(const Plan *plan) {
    return (IsA(plan, SeqScan) || IsA(plan, IndexScan) || IsA(plan, BitmapHeapScan) || IsA(plan, Result) ||
            IsA(plan, HashJoin) || IsA(plan, NestLoop) ||
            (IsA(plan, CustomScan) && ((const CustomScan *)plan)->flags & CUSTOMPATH_SUPPORT_PROJECTION)) &&
           is_repeatable((Node *)plan->targetlist);
}

Node *inline_columns(Node *node, void *targets) {
    if (node && IsA(node, Var) && targets)
        return (Node *)copyObject(list_nth_node(TargetEntry, (List *)targets, ((Var *)node)->varattno - 1)->expr);
    return expression_tree_mutator(node, inline_columns, targets);
}

List *make_targets(List *expressions) {
    List *targets = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        targets = lappend(targets, makeTargetEntry(lfirst(cell), (AttrNumber)(list_length(targets) + 1), NULL, false));
    return targets;
}

typedef struct Columns {
    List *before;
    List *after;
} Columns;

static Node *find_moved_column(Node *node, void *context) {
    Columns *columns = context;
    Var *var;
    Expr *value;

    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, find_moved_column, context);
    var = copyObject((Var *)node);
    value = list_nth_node(TargetEntry, columns->before, var->varattno - 1)->expr;
    if (!tlist_member(value, columns->after))
        add_target(&columns->after, value);
    var->varattno = tlist_member(value, columns->after)->resno;
    return (Node *)var;
}

void set_columns(Plan *plan, List *targets) {
    Columns columns = {plan->targetlist, targets};

    if (IsA(plan, WindowAgg))
        ((WindowAgg *)plan)->runCondition =
            (List *)find_moved_column((Node *)((WindowAgg *)plan)->runCondition, &columns);
    plan->targetlist = columns.after;
}

/* Moved expressions may use their old node's parameters. */
static void inherit_parameters(Plan *plan, const Plan *parent) {
    plan->extParam = bms_add_members(plan->extParam, parent->allParam);
    plan->allParam = bms_add_members(plan->allParam, parent->allParam);
}

/* An Append's members compute the columns themselves, so that each can still be read a page at a time. */
Plan *replace_columns(Rewrite *rewrite, Plan *plan, List *expressions, const Plan *parent) {
    if (IsA(plan, Append) && ((Append *)plan)->nasyncplans == 0 && is_repeatable((Node *)expressions)) {
        List *columns = NIL;
        ListCell *cell;

        foreach (cell, ((Append *)plan)->appendplans)
            lfirst(cell) = replace_columns(rewrite, lfirst(cell), expressions, parent);
        foreach (cell, expressions)
            columns = lappend(columns, outer_var(lfirst(cell), foreach_current_index(cell) + 1));
        plan->targetlist = make_targets(columns);
    } else {
        if (!can_take_columns(plan)) {
            Plan *result = (Plan *)makeNode(Result);

            plan_stack(result, plan, rewrite->next_id++);
            plan = result;
        }
        plan->targetlist = make_targets((List *)inline_columns((Node *)expressions, plan->targetlist));
    }
    inherit_parameters(plan, parent);
    return plan;
}

/* Numbers a member's columns in the order of their use, which is the same in partitions that store them differently. */