/* Which of PostgreSQL's functions a kernel can compute exactly as it does. */
#ifndef KAPPA_BUILTINS_H
#define KAPPA_BUILTINS_H

#include "catalog/pg_type.h"

#include "types/builtins/table.h"

/* Set while a statement whose values are stored is being planned. Inexact built-ins then stay in PostgreSQL. */
extern bool plan_must_be_exact;

/* False for the built-ins whose last bits differ between a device and PostgreSQL: exp, ln, power, sin and their kin. */
bool builtin_is_exact(Oid function);

/* NULL if there is none. */
const Builtin *builtin_lookup(Oid function, const BuiltinTable **table);

/* Whether the device has it, for all values. */
bool builtin_needs_no_fallback(Oid function);
/*
 * Whether this node alone, with its argument and result types, can run in a fused program if its operands can.
 * False for Var, Const, Param and cuda calls, which the planner handles itself. `has_fallback`: if the kernel fails,
 * PostgreSQL's own plan gives the answer.
 */
bool builtin_is_fusable(const Node *node, bool has_fallback);

/* = and <> of text and their IN lists, in a collation where bytes decide. These need no fallback. */
bool text_test_is_fusable(const Node *node);
/* The function that says whether an operand of GREATEST or LEAST beats the best so far. */
Oid extreme_comparison(const MinMaxExpr *choice);

/* A constant, a parameter of the statement, or an array of them: evaluating it cannot fail. */
bool is_given_value(const Node *node);
/* Arithmetic on constants and any parameters. It can fail, but only with an error that starts a fallback. */
bool is_tame_uniform(const Node *node);
/* now() or its kin, perhaps moved by a constant, which can only fail some millennia away. */
bool is_current_time(const Node *node);
/* Whether it refers to the x of a `CASE x WHEN` around it. */
bool uses_case_value(const Node *node);
/* An operator, a function, a cast or NOT: what PostgreSQL makes the tests of such a CASE from. */
bool is_plain_operation(const Node *node);

/* Whether it is an `extract` whose equal results are identical. */
bool extracts_with_one_scale(const Node *node);

/* Whether its value may be text in the `room` of a thread, which lasts only for one row. */
bool may_be_made_text(const Node *node);

static inline bool is_text_type(Oid type) {
    return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

static inline bool is_exact_number(Oid type) {
    return type == INT2OID || type == INT4OID || type == INT8OID || type == NUMERICOID;
}

static inline bool is_text_list(Oid type) {
    return type == TEXTARRAYOID || type == BPCHARARRAYOID;
}

static inline bool is_null_constant(const Expr *expression) {
    return !expression || (IsA(expression, Const) && ((const Const *)expression)->constisnull);
}

#endif
