/* Calls in the arguments of aggregates and sets become columns of their node's input, where they can be batched. */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planmain.h"

#include "planner/batch/columns.h"
#include "planner/effects.h"
#include "planner/expressions.h"
#include "plan/nodes.h"
#include "planner/batch/position.h"

typedef struct PushDown {
    Rewrite *rewrite;
    Plan *parent;
    bool is_tried; /* the node may not evaluate an argument for every row */
    List *added;   /* over the child's original columns */
    int count;     /* of those, once they are known */
} PushDown;

/* An argument that draws goes down with the calls, so that random() is called in the same order. */
static bool is_worth_pushing(const PushDown *push, Node *argument) {
    return contains_call(argument) ||
           (!push->is_tried && (expression_effects(argument, push->rewrite->statement).writes & STATE_RANDOM));
}

static Expr *push_down(PushDown *push, Expr *argument, Expr *filter) {
    Node *column = masked((Node *)argument, filter);
    int first = list_length(push->parent->lefttree->targetlist) + 1;
    int index = 0;

    if (!is_worth_pushing(push, (Node *)argument) || !is_repeatable((Node *)filter) ||
        has_side_effects(column, push->rewrite->statement) || (push->is_tried && !can_try(column)))
        return argument;
    while (index < list_length(push->added) && !(equal(list_nth(push->added, index), column) && is_repeatable(column)))
        index++;
    if (index == list_length(push->added))
        push->added = lappend(push->added, column);
    if (push->is_tried)
        return (Expr *)tried_value(push->rewrite, (Node *)argument, first + index, first + push->count);
    return (Expr *)outer_var(column, first + index);
}

static Node *replace_arguments(Node *node, void *push) {
    if (node && IsA(node, Aggref)) {
        Aggref *aggregate = copyObject((Aggref *)node);

        for (int i = 0; i < list_length(aggregate->args); i++) {
            TargetEntry *argument = list_nth(aggregate->args, i);

            argument->expr = push_down(push, argument->expr, aggregate->aggfilter);
        }
        aggregate->aggfilter = push_down(push, aggregate->aggfilter, NULL);
        return (Node *)aggregate;
    }
    if (node && IsA(node, WindowFunc)) {
        WindowFunc *window = copyObject((WindowFunc *)node);

        for (int i = 0; i < list_length(window->args); i++)
            lfirst(list_nth_cell(window->args, i)) = push_down(push, list_nth(window->args, i), window->aggfilter);
        window->aggfilter = push_down(push, window->aggfilter, NULL);
        return (Node *)window;
    }
    return expression_tree_mutator(node, replace_arguments, push);
}

/* A ProjectSet evaluates its plain columns, and the arguments of its sets, for every input row. */
static void replace_beside_sets(PushDown *push, List *targets) {
    for (int i = 0; i < list_length(targets); i++) {
        TargetEntry *target = list_nth(targets, i);
        List *arguments = expression_returns_set((Node *)target->expr) ? call_arguments((Node *)target->expr) : NIL;

        if (!expression_returns_set((Node *)target->expr) && is_repeatable((Node *)target->expr))
            target->expr = push_down(push, target->expr, NULL);
        for (int j = 0; j < list_length(arguments); j++)
            lfirst(list_nth_cell(arguments, j)) = push_down(push, list_nth(arguments, j), NULL);
    }
}

static void add_input_columns(Rewrite *rewrite, Plan **place, List *expressions) {
    Plan *plan = *place;
    ListCell *cell;

    if (!can_take_columns(plan)) {
        plan = (Plan *)makeNode(Result);
        plan_stack(plan, *place, rewrite->next_id++);
        *place = plan;
    }
    plan_use_parameters(plan, (Node *)expressions, rewrite->statement);
    foreach (cell, expressions)
        add_target(&plan->targetlist, inline_columns(lfirst(cell), plan->targetlist));
}

Var *add_input_column(Rewrite *rewrite, Plan **place, Node *expression) {
    add_input_columns(rewrite, place, list_make1(expression));
    return outer_var(expression, list_length((*place)->targetlist));
}

/* Adds the child's column to those that are kept, and returns its new number. */
static AttrNumber keep_column(List **kept, AttrNumber column) {
    for (int i = 0; i < list_length(*kept); i++)
        if (list_nth_int(*kept, i) == column)
            return (AttrNumber)(i + 1);
    *kept = lappend_int(*kept, column);
    return (AttrNumber)list_length(*kept);
}

static Node *renumber_columns(Node *node, void *kept) {
    Var *var;

    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, renumber_columns, kept);
    var = copyObject((Var *)node);
    var->varattno = keep_column(kept, var->varattno);
    return (Node *)var;
}

/* A scan under an aggregate offers all its table's columns, which costs nothing until rows are held in chunks. */
static void drop_unused_columns(Agg *aggregate) {
    Plan *child = aggregate->plan.lefttree;
    List *targets = NIL;
    List *kept = NIL;

    if (aggregate->groupingSets)
        return;
    aggregate->plan.targetlist = (List *)renumber_columns((Node *)aggregate->plan.targetlist, &kept);
    aggregate->plan.qual = (List *)renumber_columns((Node *)aggregate->plan.qual, &kept);
    for (int i = 0; i < aggregate->numCols; i++)
        aggregate->grpColIdx[i] = keep_column(&kept, aggregate->grpColIdx[i]);
    for (int i = 1; i <= list_length(child->targetlist); i++)
        if (!IsA(list_nth_node(TargetEntry, child->targetlist, i - 1)->expr, Var))
            keep_column(&kept, (AttrNumber)i);
    for (int i = 0; i < list_length(kept); i++) {
        TargetEntry *target = flatCopyTargetEntry(list_nth(child->targetlist, list_nth_int(kept, i) - 1));

        target->resno = (AttrNumber)(i + 1);
        targets = lappend(targets, target);
    }
    child->targetlist = targets;
}

static bool find_picking_function(Node *node, void *unused) {
    if (node && IsA(node, WindowFunc))
        return !((WindowFunc *)node)->winagg && ((WindowFunc *)node)->winfnoid < FirstNormalObjectId &&
               contains_call((Node *)((WindowFunc *)node)->args);
    return expression_tree_walker(node, find_picking_function, NULL);
}

/* lag() never evaluates the last row of a partition. A sorted Agg and a WindowAgg read further than they evaluate. */
static bool evaluates_every_row(const Rewrite *rewrite, const Plan *plan, Position position) {
    const WindowAgg *window = (const WindowAgg *)plan;

    if (IsA(plan, WindowAgg))
        return !may_skip_rows(rewrite, position) && !window->runCondition &&
               frame_holds_current_row(window->frameOptions) && !find_picking_function((Node *)plan->targetlist, NULL);
    return !IsA(plan, Agg) || ((const Agg *)plan)->aggstrategy != AGG_SORTED || !may_skip_rows(rewrite, position);
}

/* For an Agg, a WindowAgg or a ProjectSet. */
void push_down_arguments(Rewrite *rewrite, Plan *plan, Position position) {
    PushDown push = {rewrite, plan, !evaluates_every_row(rewrite, plan, position)};
    Effects effects = expression_effects(plan_expressions(plan), rewrite->statement);
    Plan *child;

    if (effects.reads & effects.writes & ~STATE_RANDOM)
        return;
    if (push.is_tried) {
        replace_arguments(plan_expressions(plan), &push);
        push.count = list_length(push.added);
    }
    plan->targetlist = (List *)replace_arguments((Node *)plan->targetlist, &push);
    plan->qual = (List *)replace_arguments((Node *)plan->qual, &push);
    if (IsA(plan, ProjectSet))
        replace_beside_sets(&push, plan->targetlist);
    if (push.is_tried && push.added)
        plan->lefttree = try_expressions(rewrite, plan->lefttree, push.added,
                                         child_position(rewrite, plan, position, plan->lefttree));
    else if (push.added)
        add_input_columns(rewrite, &plan->lefttree, push.added);
    child = plan->lefttree;
    if (IsA(plan, Agg) && can_take_columns(child) && contains_call(plan_expressions(child)))
        drop_unused_columns((Agg *)plan);
}
