#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"

#include "types/builtins.h"
#include "planner/expressions.h"
#include "plan/nodes.h"
#include "planner/batch/terms.h"

/* A branch's guard repeats the conditions before it, which is cheaper than a term only while they are few. */
#define MOST_PLAIN_BRANCHES 4

static bool find_term(Node *node, void *unused) {
    return is_term(node) || expression_tree_walker(node, find_term, NULL);
}

bool contains_term(const Node *node) {
    return find_term((Node *)node, NULL);
}

Node *term_for(Rewrite *rewrite, Node *expression, Expr *guard) {
    Node *definition = masked(expression, guard);
    int index = list_length(rewrite->terms) - 1;
    Var *term;

    if (!is_repeatable(expression) || uses_case_value(expression))
        return expression;
    while (index >= 0 && !equal(list_nth(rewrite->terms, index), definition))
        index--;
    if (index < 0) {
        index = list_length(rewrite->terms);
        rewrite->terms = lappend(rewrite->terms, definition);
    }
    if (index >= PG_INT16_MAX)
        ereport(ERROR, errcode(ERRCODE_STATEMENT_TOO_COMPLEX),
                errmsg("the statement has more than %d cuda calls that depend on others", PG_INT16_MAX),
                errhint("Put the values that differ in a table, and join to it."));
    term = outer_var(definition, index + 1);
    term->varno = TERM_VAR;
    return (Node *)term;
}

static Node *combine(const Node *like, List *operands) {
    if (list_length(operands) == 1)
        return linitial(operands);
    if (like && IsA(like, BoolExpr))
        return (Node *)makeBoolExpr(((const BoolExpr *)like)->boolop, operands, -1);
    return make_coalesce(operands, exprCollation(like));
}

/* Halving keeps both the definitions and the walks over them short. */
static Node *name_first_operands(Rewrite *rewrite, Node *node, Expr *guard) {
    List *operands = IsA(node, BoolExpr) ? ((BoolExpr *)node)->args : ((CoalesceExpr *)node)->args;
    List *with_calls = NIL;
    Node *first;
    int count;

    for (int i = 0; i < list_length(operands); i++)
        if (contains_call(list_nth(operands, i)))
            with_calls = lappend_int(with_calls, i);
    if (list_length(with_calls) < 2)
        return node;
    count = list_nth_int(with_calls, list_length(with_calls) / 2);
    first = term_for(rewrite, combine(node, list_truncate(list_copy(operands), count)), guard);
    if (!is_term(first))
        return node;
    return name_first_operands(rewrite, combine(node, lcons(first, list_copy_tail(operands, count))), guard);
}

static Node *make_integer(int value) {
    return (Node *)makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(value), false, true);
}

/* Finds the result by halving, so that each has a short guard. */
static Node *choose_result(const CaseExpr *original, Node *branch, int first, int end) {
    int middle = (first + end) / 2;
    CaseExpr *choice;

    if (end - first == 1)
        return (Node *)(first < list_length(original->args) ? list_nth_node(CaseWhen, original->args, first)->result
                                                            : original->defresult);
    choice = (CaseExpr *)masked(choose_result(original, branch, first, middle),
                                (Expr *)makeFuncExpr(F_INT4LT, BOOLOID, list_make2(branch, make_integer(middle)),
                                                     InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
    choice->casetype = original->casetype;
    choice->casecollid = original->casecollid;
    choice->defresult = (Expr *)choose_result(original, branch, middle, end);
    return (Node *)choice;
}

/* The term is the number of the branch that is taken. */
static Node *name_branch(Rewrite *rewrite, CaseExpr *choice, Expr *guard) {
    List *tests = NIL;
    Node *branch;
    ListCell *cell;

    foreach (cell, choice->args)
        tests = lappend(tests, make_case(choice->arg, lfirst_node(CaseWhen, cell)->expr,
                                         make_integer(foreach_current_index(cell))));
    branch = term_for(rewrite, combine(NULL, lappend(tests, make_integer(list_length(choice->args)))), guard);
    return is_term(branch) ? choose_result(choice, branch, 0, list_length(choice->args) + 1) : (Node *)choice;
}

static Node *name_case_tests(Rewrite *rewrite, const CaseExpr *original, Expr *guard) {
    CaseExpr *choice = flat_copy_case(original);
    CaseExpr branches = *original;
    bool has_deciding_call = false;
    bool is_tangled = false;
    int guarded_calls = 0;
    ListCell *cell;

    branches.arg = NULL;
    if (contains_call((Node *)choice->arg) && contains_call((Node *)&branches))
        choice->arg = (Expr *)term_for(rewrite, (Node *)choice->arg, guard);
    foreach (cell, choice->args) {
        const CaseWhen *when = lfirst(cell);
        bool tests_call = contains_call((Node *)when->expr);
        bool gives_call = contains_call((Node *)when->result);

        is_tangled |= has_deciding_call && tests_call;
        has_deciding_call |= tests_call;
        is_tangled |= has_deciding_call && gives_call;
        guarded_calls += gives_call;
    }
    is_tangled |= has_deciding_call && contains_call((Node *)choice->defresult);
    return is_tangled || guarded_calls > MOST_PLAIN_BRANCHES ? name_branch(rewrite, choice, guard) : (Node *)choice;
}

Node *name_deciding_calls(Rewrite *rewrite, Node *conditional, Expr *guard) {
    if (IsA(conditional, CaseExpr))
        return name_case_tests(rewrite, (CaseExpr *)conditional, guard);
    return name_first_operands(rewrite, conditional, guard);
}

typedef struct Needs {
    const Rewrite *rewrite;
    Bitmapset *terms;
} Needs;

static Node *definition_of(const Rewrite *rewrite, const Node *term) {
    return list_nth(rewrite->terms, ((const Var *)term)->varattno - 1);
}

static bool add_needs(Node *node, void *context) {
    Needs *needs = context;

    if (!is_term(node))
        return expression_tree_walker(node, add_needs, context);
    if (bms_is_member(((Var *)node)->varattno, needs->terms))
        return false;
    needs->terms = bms_add_member(needs->terms, ((Var *)node)->varattno);
    return add_needs(definition_of(needs->rewrite, node), context);
}

List *expand_terms(const Rewrite *rewrite, List *columns, List **labels) {
    Needs needs = {rewrite};
    List *expanded = NIL;
    ListCell *cell;

    foreach (cell, columns)
        add_needs(is_term(lfirst(cell)) ? definition_of(rewrite, lfirst(cell)) : lfirst(cell), &needs);
    *labels = NIL;
    foreach (cell, columns) {
        Node *column = lfirst(cell);
        bool is_due = is_term(column) && !bms_is_member(((Var *)column)->varattno, needs.terms);

        expanded = lappend(expanded, is_due ? definition_of(rewrite, column) : column);
        *labels = lappend(*labels, is_due ? column_label(psprintf("term %d", ((Var *)column)->varattno), column)
                                          : (Expr *)outer_var(column, list_length(expanded)));
    }
    return expanded;
}
