#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "codegen/inputs.h"
#include "columns/builder.h"
#include "executor/uniforms.h"

NullableDatum evaluate_once(Expr *expression, void *node) {
    PlanState *state = node;
    Oid type = exprType((Node *)expression);
    NullableDatum result;

    result.value = ExecEvalExpr(ExecInitExpr(expression, state), state->ps_ExprContext, &result.isnull);
    if (!result.isnull)
        result.value = datumCopy(result.value, get_typbyval(type), get_typlen(type));
    return result;
}

KappaChunk *fused_uniforms(const KappaProgram *program, const KappaLeaves *leaves, Node *expressions, PlanState *node) {
    NullableDatum *uniforms = palloc0((list_length(leaves->uniforms) + 1) * sizeof(NullableDatum));
    List *values = NIL;
    ListCell *cell;

    foreach (cell, leaves->uniforms) {
        KappaType *type = kernel_type(exprType(lfirst(cell)), -1, "an argument");

        uniforms[foreach_current_index(cell)] = evaluate_once(lfirst(cell), node);
        values = lappend(values, fused_input(type, lfirst(cell), expressions, NULL, NIL));
    }
    return chunk_of_row(program->name, values, uniforms);
}
