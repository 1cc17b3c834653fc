#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "executor/hazards.h"
#include "functions/rollback.h"
#include "planner/expressions.h"
#include "planner/unnest/divisions.h"
#include "planner/unnest/failures.h"
#include "types/types.h"

/* These would need numbers of a hundred thousand digits. */
static bool is_exact_arithmetic(Oid function) {
    return function == F_NUMERIC_ADD || function == F_NUMERIC_SUB || function == F_NUMERIC_MUL ||
           function == F_NUMERIC_INT2 || function == F_NUMERIC_INT4 || function == F_NUMERIC_INT8;
}

static bool can_raise(Oid function, void *unused) {
    return !get_func_leakproof(function) && function != F_NOW && !is_exact_arithmetic(function);
}

/* Not all of these are marked as leakproof: those of numeric, for one, or of a date with a timestamp. */
static bool is_comparison(Oid operator, const Node * operand) {
    RegProcedure estimator = get_oprrest(operator);

    return operator<FirstGenbkiObjectId && type_is_computed(exprType(operand), true) &&
           !type_is_collatable(exprType(operand)) &&
           (estimator == F_EQSEL || estimator == F_NEQSEL || estimator == F_SCALARLTSEL || estimator == F_SCALARLESEL ||
            estimator == F_SCALARGTSEL || estimator == F_SCALARGESEL);
}

/* LIKE fails for a pattern that ends in its escape, and in some collations. */
static bool is_plain_like(const OpExpr *test) {
    Oid function = get_opcode(test->opno);
    const Const *pattern = llast(test->args);

    return (function == F_TEXTLIKE || function == F_TEXTNLIKE || function == F_BPCHARLIKE ||
            function == F_BPCHARNLIKE) &&
           IsA(pattern, Const) && !pattern->constisnull && !strchr(TextDatumGetCString(pattern->constvalue), '\\') &&
           OidIsValid(test->inputcollid) && get_collation_isdeterministic(test->inputcollid);
}

typedef struct Search {
    bool is_unplanned;
    LeafTest leaf_can_fail;
    void *context;
    List *nonzero; /* what the CASEs around this place have tested */
} Search;

static bool node_can_fail(Node *node, const Search *search) {
    const OpExpr *test = IsA(node, OpExpr) ? (OpExpr *)node : NULL;

    if (test && (is_comparison(test->opno, linitial(test->args)) || is_plain_like(test) ||
                 is_safe_division(test, search->nonzero)))
        return false;
    if (IsA(node, NullIfExpr) && is_comparison(((NullIfExpr *)node)->opno, linitial(((NullIfExpr *)node)->args)))
        return false;
    return !only_passes_values(node) || check_functions_in_node(node, can_raise, NULL);
}

static bool is_kept_for_execution(Oid function, void *unused) {
    return function >= FirstNormalObjectId || func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

/* The planner computes the rest, such as `date '2026-01-01' + interval '1 year'`. */
static bool find_unfolded(Node *node, void *unused) {
    if (!node || IsA(node, Const))
        return false;
    if (IsA(node, ArrayCoerceExpr))
        return !IsA(((ArrayCoerceExpr *)node)->elemexpr, RelabelType) ||
               find_unfolded((Node *)((ArrayCoerceExpr *)node)->arg, NULL);
    return !(IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, RelabelType) || IsA(node, ArrayExpr) ||
             IsA(node, List)) ||
           check_functions_in_node(node, is_kept_for_execution, NULL) ||
           expression_tree_walker(node, find_unfolded, NULL);
}

static void fold(void *constant) {
    eval_const_expressions(NULL, constant);
}

/* PostgreSQL drops a subquery in a dead branch unplanned, but it would fold the constants of a join made from that. */
static bool folds_safely(Node *node) {
    return !find_unfolded(node, NULL) && !IsInParallelMode() && !try_and_roll_back(fold, node);
}

static bool find_failure(Node *node, void *context);

static bool find_failing_branch(const CaseExpr *choice, Search rest) {
    ListCell *cell;

    foreach (cell, choice->args) {
        const CaseWhen *branch = lfirst(cell);
        Search taken = rest;

        taken.nonzero = list_concat_copy(rest.nonzero, nonzero_if(branch->expr));
        if (find_failure((Node *)branch->expr, &rest) || find_failure((Node *)branch->result, &taken))
            return true;
        rest.nonzero = list_concat_copy(rest.nonzero, nonzero_unless(branch->expr));
    }
    return find_failure((Node *)choice->defresult, &rest);
}

static bool find_failure(Node *node, void *context) {
    const Search *search = context;

    if (!node)
        return false;
    if (is_node_value(node) || IsA(node, SubLink))
        return search->leaf_can_fail ? search->leaf_can_fail(node, search->context) : IsA(node, SubLink);
    if (IsA(node, CaseExpr) && !((CaseExpr *)node)->arg)
        return find_failing_branch((CaseExpr *)node, *search);
    if (node_can_fail(node, search))
        return !search->is_unplanned || !folds_safely(node);
    return expression_tree_walker(node, find_failure, context);
}

bool expression_can_fail(Node *expression) {
    return find_failure(expression, &(Search){0});
}

bool unplanned_can_fail(Node *expression, LeafTest leaf_can_fail, void *context) {
    return find_failure(expression, &(Search){true, leaf_can_fail, context});
}

/* Estimating a column's matches has compiled the regular expression, so a faulty one has failed already. */
static bool is_column_match(const Expr *condition) {
    const OpExpr *test = (const OpExpr *)condition;
    RegProcedure estimator = IsA(condition, OpExpr) ? get_oprrest(test->opno) : InvalidOid;

    return (estimator == F_REGEXEQSEL || estimator == F_REGEXNESEL || estimator == F_ICREGEXEQSEL ||
            estimator == F_ICREGEXNESEL) &&
           test->opno < FirstGenbkiObjectId && IsA(strip_implicit_coercions(linitial(test->args)), Var) &&
           IsA(lsecond(test->args), Const);
}

bool condition_can_fail(const RestrictInfo *condition) {
    return expression_can_fail((Node *)condition->clause) && !is_column_match(condition->clause);
}

bool any_condition_can_fail(List *conditions) {
    ListCell *cell;

    foreach (cell, conditions)
        if (condition_can_fail(lfirst(cell)))
            return true;
    return false;
}

static bool find_failing_condition(Node *node, void *unused) {
    if (node && IsA(node, FromExpr))
        return unplanned_can_fail(((FromExpr *)node)->quals, NULL, NULL) ||
               expression_tree_walker((Node *)((FromExpr *)node)->fromlist, find_failing_condition, NULL);
    return node && IsA(node, JoinExpr) &&
           (unplanned_can_fail(((JoinExpr *)node)->quals, NULL, NULL) ||
            find_failing_condition(((JoinExpr *)node)->larg, NULL) ||
            find_failing_condition(((JoinExpr *)node)->rarg, NULL));
}

bool conditions_can_fail(const Query *query) {
    return find_failing_condition((Node *)query->jointree, NULL);
}
