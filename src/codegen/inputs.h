/* The values that a fused kernel reads, under the names that errors give them. */
#ifndef KAPPA_INPUTS_H
#define KAPPA_INPUTS_H

#include "nodes/plannodes.h"

#include "functions/function.h"

/* `leaf` is part of `expressions`, or a Var for the same column of `source`. A uniform needs no source. */
KappaValue *fused_input(KappaType *type, Expr *leaf, Node *expressions, const Plan *source, List *range_table);

#endif
