/*
 * In `f(x) OR g(x)`, g runs under a guard that holds f(x). If each guard repeated the calls before it, k operands would
 * make 2^k copies. So the operands that decide become a term: a Var that stands for them, until a KappaTerm further
 * down the plan has them computed, once. No guard then holds a call.
 */
#ifndef KAPPA_TERMS_H
#define KAPPA_TERMS_H

#include "planner/batch/batcher.h"

bool contains_term(const Node *node);

/*
 * A term for the expression, which is evaluated only under the guard. Returns the expression if it cannot move.
 */
Node *term_for(Rewrite *rewrite, Node *expression, Expr *guard);

/* The same conditional, with terms for the calls that decide whether its other calls run. */
Node *name_deciding_calls(Rewrite *rewrite, Node *conditional, Expr *guard);

/*
 * Returns the columns with definitions in place of the terms that no other of them needs. `labels` gets the scan
 * columns of the KappaTerm above them.
 */
List *expand_terms(const Rewrite *rewrite, List *columns, List **labels);

#endif
