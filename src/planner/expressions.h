/* What the planner asks about expressions. */
#ifndef KAPPA_EXPRESSIONS_H
#define KAPPA_EXPRESSIONS_H

#include "nodes/plannodes.h"

#include "functions/function.h"

/* The plain cuda function that this node calls, as a function or an operator; or NULL. */
KappaFunction *called_function(const Node *node);
List *call_arguments(const Node *node);
/* Whether the tree calls a plain or window function, or an aggregate, that is written in cuda. */
bool uses_cuda(Node *node);

/* See batch/terms.h. It is below PostgreSQL's own special varnos, and no finished plan has it. */
#define TERM_VAR (-100)

static inline bool is_term(const Node *node) {
    return node && IsA(node, Var) && ((const Var *)node)->varno == TERM_VAR;
}

/* Whether only the plan node that holds this can compute it: a column, an aggregate or a window function. */
bool is_node_value(const Node *node);
/* These two do not look inside such values. */
bool contains_call(const Node *node);
bool is_uniform(const Node *node);
/* Whether it reads one of these parameters of the executor, given as a list of ids. */
bool uses_parameters(const Node *node, List *ids);
/* For an expression that moves into a node: a change in its parameters must reach that node. */
void plan_use_parameters(Plan *plan, const Node *expression, const PlannedStmt *statement);

/* Whether running it for rows that are never asked for, or in another order, could be noticed. */
bool has_side_effects(const Node *node, const PlannedStmt *statement);
bool plan_has_side_effects(Plan *plan, const PlannedStmt *statement);
/* Whether computing it a second time gives the same. */
bool is_repeatable(const Node *node);

void refuse_varying_uniform(const KappaFunction *function, const KappaValue *argument);
bool frame_holds_current_row(int frame_options);

/* A guard is the condition under which PostgreSQL would evaluate an expression; NULL means always. */
typedef Node *(*GuardedMutator)(Node *node, Expr *guard, void *context);
bool is_conditional(const Node *node);
Node *mutate_conditional(Node *node, Expr *guard, GuardedMutator mutate, void *context);
CaseExpr *flat_copy_case(const CaseExpr *original);
/* CASE argument WHEN condition THEN result END, where the argument may be missing. */
Node *make_case(Expr *argument, Expr *condition, Node *result);
Node *masked(Node *node, Expr *guard);
Expr *narrow_guard(Expr *guard, Expr *condition);
/* What stands under this guard stays where it is. */
Expr *unrepeatable_guard(void);
Expr *test_boolean(Expr *argument, BoolTestType type);
Expr *test_null(Expr *argument, NullTestType type);
Node *make_coalesce(List *operands, Oid collation);
Expr *int8_constant(uint64 value);

#endif
