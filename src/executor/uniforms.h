/* Expressions that have one value for a whole run. The backend evaluates them. */
#ifndef KAPPA_UNIFORMS_H
#define KAPPA_UNIFORMS_H

#include "nodes/execnodes.h"

#include "codegen/program.h"

/* A ConstantEvaluator, whose context is the PlanState. */
NullableDatum evaluate_once(Expr *expression, void *node);

/* `expressions` are those that the program was made from. */
KappaChunk *fused_uniforms(const KappaProgram *program, const KappaLeaves *leaves, Node *expressions, PlanState *node);

#endif
