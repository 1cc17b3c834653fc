#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "executor/batch/kernel.h"
#include "executor/uniforms.h"
#include "codegen/inputs.h"

/* For an expression without Vars. The value is copied to the current context. */
static List *append_column(List *sources, const Var *column) {
    return lappend_int(sources, column->varattno - 1);
}

/* A fused program takes NULLs anywhere, and complains itself where one reaches an argument. */
static List *values_for(List *leaves, const CustomScan *plan, const Plan *source, List *range_table) {
    Node *expressions = (Node *)list_make2(plan->custom_exprs, plan->custom_scan_tlist);
    List *values = NIL;

    for (int i = 0; i < list_length(leaves); i++) {
        KappaType *type = type_require(exprType(list_nth(leaves, i)), -1, "an argument");

        values = lappend(values, fused_input(type, list_nth(leaves, i), expressions, source, range_table));
    }
    return values;
}

static void prepare_fused(Kernel *kernel, CustomScanState *node, List *expressions) {
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    List *filters = list_nth(plan->custom_exprs, SCAN_FILTERS);
    KappaLeaves leaves = {0};
    List *sources = NIL;

    kernel->program = program_for_expressions(filters, expressions, &leaves, evaluate_once, node);
    for (int i = 0; i < list_length(leaves.columns); i++)
        sources = append_column(sources, list_nth(leaves.columns, i));
    kernel->uniforms = fused_uniforms(kernel->program, &leaves, (Node *)list_make2(filters, expressions), &node->ss.ps);
    kernel->program->inputs = values_for(leaves.columns, plan, outerPlan(plan), node->ss.ps.state->es_range_table);
    kernel->builder = builder_create(kernel->program->name, kernel->program->inputs, sources);
    kernel->builder->full_bytes = Min(kernel->builder->full_bytes, CHUNK_CACHE_BYTES);
}

/* The expression is a call whose arguments are columns or uniform, perhaps as CASE WHEN column THEN call END. */
static void prepare_lone_call(Kernel *kernel, CustomScanState *node, Expr *expression) {
    NullableDatum arguments[FUNC_MAX_ARGS] = {0};
    const KappaFunction *function;
    List *sources = NIL;
    List *positions;
    FuncExpr *call;

    if (IsA(expression, CaseExpr)) {
        CaseWhen *when = linitial(((CaseExpr *)expression)->args);

        kernel->guard_column = castNode(Var, when->expr)->varattno - 1;
        expression = when->result;
    }
    call = castNode(FuncExpr, expression);
    function = function_lookup(call->funcid);
    for (int i = 0; i < list_length(call->args); i++) {
        if (((KappaValue *)list_nth(function->arguments, i))->is_uniform) {
            arguments[i] = evaluate_once(list_nth(call->args, i), node);
            kernel->skips_all |= function->is_strict && arguments[i].isnull;
        } else {
            sources = append_column(sources, list_nth_node(Var, call->args, i));
        }
    }
    kernel->selects_rows = true;
    kernel->strict_columns = function->is_strict ? sources : NIL;
    kernel->builder = builder_create(function->name, varying_arguments(function, &positions), sources);
    if (!kernel->skips_all) {
        kernel->uniforms = pack_uniforms(function, arguments);
        kernel->program = program_for_function(function, arguments, function->results);
    }
}

/* Without a program, every row is skipped. */
Kernel *kernel_create(CustomScanState *node, List *expressions) {
    Kernel *kernel = palloc0(sizeof(Kernel));

    kernel->guard_column = -1;
    if (list_nth_int(((CustomScan *)node->ss.ps.plan)->custom_private, SCAN_IS_FUSED))
        prepare_fused(kernel, node, expressions);
    else
        prepare_lone_call(kernel, node, linitial(expressions));
    if (!kernel->program)
        return kernel;
    kernel->unpacker = unpacker_create(kernel->program->name, kernel->program->outputs);
    kernel->returns_plain_numbers = list_length(kernel->program->outputs) == list_length(expressions);
    for (int i = 0; i < list_length(kernel->program->outputs); i++)
        kernel->returns_plain_numbers &=
            type_takes_any_bits(((KappaValue *)list_nth(kernel->program->outputs, i))->type);
    return kernel;
}

/* A lone call gets cached rows only where it is to run for all of them. */
static void allow_for_lone_call(Reader *reader, Expr *expression) {
    const KappaFunction *function =
        IsA(expression, FuncExpr) ? function_lookup(((FuncExpr *)expression)->funcid) : NULL;
    List *sources = NIL;
    List *values = NIL;

    if (!function) {
        reader->cache->refusal = "PostgreSQL evaluates a condition";
        return;
    }
    for (int i = 0; i < list_length(function->arguments); i++) {
        KappaValue *value = memcpy(palloc(sizeof(KappaValue)), list_nth(function->arguments, i), sizeof(KappaValue));

        if (!value->is_uniform) {
            value->is_nullable &= !function->is_strict;
            values = lappend(values, value);
            sources = append_column(sources, list_nth_node(Var, ((FuncExpr *)expression)->args, i));
        }
    }
    reader_allow_cache(reader, values, sources);
}

void kernel_allow_cache(const CustomScan *plan, List *expressions, Reader *reader) {
    List *columns;
    List *sources = NIL;

    reader->cache->returns_rows = true;
    if (!list_nth_int(plan->custom_private, SCAN_IS_FUSED)) {
        allow_for_lone_call(reader, linitial(expressions));
        return;
    }
    columns = pull_var_clause((Node *)list_make2(expressions, list_nth(plan->custom_exprs, SCAN_FILTERS)), 0);
    for (int i = 0; i < list_length(columns); i++)
        sources = append_column(sources, list_nth(columns, i));
    reader_allow_cache(reader, values_for(columns, plan, NULL, NIL), sources);
}

bool kernel_wants_row(const Kernel *kernel, const Batch *batch, int row) {
    const BatchColumn *guard = kernel->guard_column >= 0 ? &batch->columns[kernel->guard_column] : NULL;

    if (kernel->skips_all || (guard && (guard->nulls[row] || !DatumGetBool(guard->values[row]))))
        return false;
    for (int i = 0; i < list_length(kernel->strict_columns); i++)
        if (batch->columns[list_nth_int(kernel->strict_columns, i)].nulls[row])
            return false;
    return true;
}
