/*
 * In `f(x) OR g(x)`, g runs under a guard that holds f(x). If each guard repeated the calls before it, k terms would
 * make 2^k copies. So the terms that decide become a step: a Var that stands for them, until a KappaStep further down
 * the plan has them computed, once. No guard then holds a call.
 */
#ifndef KAPPA_STEPS_H
#define KAPPA_STEPS_H

#include "planner/rewrite.h"

bool is_step(const Node *node);
bool contains_step(const Node *node);

/*
 * A step for the expression, which is evaluated only under the guard. Returns the expression if it cannot move.
 */
Node *step_for(Rewrite *rewrite, Node *expression, Expr *guard);

/* The same conditional, with steps for the calls that decide whether its other calls run. */
Node *name_deciding_calls(Rewrite *rewrite, Node *conditional, Expr *guard);

/*
 * Returns the columns with definitions in place of the steps that no other of them needs. `labels` gets the scan
 * columns of the KappaStep above them.
 */
List *expand_steps(const Rewrite *rewrite, List *columns, List **labels);

#endif
