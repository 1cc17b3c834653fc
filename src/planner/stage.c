#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "types/builtins.h"
#include "codegen/program.h"
#include "executor/hazards.h"
#include "functions/cuda/fusable.h"
#include "functions/sql/compounds.h"
#include "functions/sql/translation.h"
#include "planner/expressions.h"
#include "planner/predictions.h"
#include "planner/routines.h"
#include "plan/nodes.h"
#include "planner/stage.h"

/* A varchar(n) or char(n) up to this length costs little more to send than a test of it. */
#define SHORT_TEXT_LENGTH 256

int add_once(List **list, Node *expression) {
    ListCell *cell;

    foreach (cell, *list)
        if (equal(lfirst(cell), expression) && (is_node_value(expression) || is_repeatable(expression)))
            return foreach_current_index(cell) + 1;
    *list = lappend(*list, expression);
    return list_length(*list);
}

static bool is_at_hand(const Stage *stage, const Node *node) {
    return is_node_value(node) || list_member(stage->computed, node);
}

Stage stage_copy(const Stage *stage) {
    Stage copy = *stage;

    copy.functions = list_copy(stage->functions);
    copy.below = list_copy(stage->below);
    copy.scan_columns = list_copy(stage->scan_columns);
    copy.filters = list_copy(stage->filters);
    return copy;
}

Node *stage_from_below(Stage *stage, Node *expression) {
    stage->needs_filtered_rows |= !is_at_hand(stage, expression) || is_term(expression);
    return (Node *)outer_var(expression, add_once(&stage->below, expression));
}

bool add_to_kernel(List **functions, List *added) {
    ListCell *cell;

    foreach (cell, added) {
        KappaFunction *function = lfirst(cell);

        for (int i = 0; i < list_length(*functions); i++)
            if (!can_share_kernel(list_nth(*functions, i), function))
                return false;
        *functions = list_append_unique_ptr(*functions, function);
    }
    return true;
}

bool add_routine_to_kernel(List **functions, const Routine *routine) {
    List *all = list_copy(*functions);
    ListCell *cell;

    foreach (cell, routine->cuda_functions)
        if (!add_to_kernel(&all, list_make1(function_lookup(lfirst_oid(cell)))))
            return false;
    *functions = all;
    return true;
}

static bool admit_function(List **functions, KappaFunction *function) {
    return has_fusable_body(function) && add_to_kernel(functions, list_make1(function));
}

/* A conditional's operands may be needed again as guards. */
static bool can_fuse_builtin(const Node *node, bool has_fallback) {
    return IsA(node, List) || IsA(node, CaseWhen) ||
           (builtin_is_fusable(node, has_fallback) && (!is_conditional(node) || is_repeatable(node)));
}

/* Whether some outermost call here cannot join the functions, or lies behind something that cannot be fused. */
static bool find_obstacle(Node *node, void *functions) {
    KappaFunction *function = called_function(node);

    if (function)
        return !admit_function(functions, function);
    return contains_call(node) &&
           (!can_fuse_builtin(node, false) || expression_tree_walker(node, find_obstacle, functions));
}

static Node *for_device(Node *node, Expr *guard, void *stage);

/* As in `f(x) AND name LIKE 'a%'`. The kernel would need the LIKE as a column, which in turn needs f(x). */
static bool call_guards_postgresql(const Stage *stage, Node *node) {
    Stage trial = stage_copy(stage);

    trial.is_trial = true;
    trial.masks_with_call = false;
    for_device(node, NULL, &trial);
    return trial.masks_with_call;
}

bool stage_admit(Stage *stage, Node *node) {
    List *functions = list_copy(stage->functions);

    if (stage->lone_call || has_side_effects(node, stage->statement) || find_obstacle(node, &functions) ||
        call_guards_postgresql(stage, node))
        return false;
    stage->functions = functions;
    return true;
}

static FuncExpr *call_with(const Node *node, const KappaFunction *function, List *arguments) {
    return makeFuncExpr(function->oid, exprType(node), arguments, exprCollation(node), exprInputCollation(node),
                        COERCE_EXPLICIT_CALL);
}

static Node *operand_for_device(Node *node, void *visit) {
    return for_device(node, ((Visit *)visit)->guard, ((Visit *)visit)->stage);
}

/* For a cuda function, packing fails for an array or a row with a NULL inside. So those are masked too. */
static Node *column_for_device(Stage *stage, Node *node, Expr *guard) {
    KappaType *type = type_for_computing(exprType(node));
    bool is_plain = stage->has_fallback && !stage->functions;
    bool can_fail =
        !type || (type->kind == TYPE_ARRAY && !is_plain) || type->kind == TYPE_COMPOSITE || !is_at_hand(stage, node);

    stage->needs_filtered_rows |= can_fail;
    stage->masks_with_call |= can_fail && contains_call((Node *)guard);
    return stage->is_trial ? node : stage_from_below(stage, can_fail ? masked(node, guard) : node);
}

Node *stage_call(Stage *stage, Node *node, Expr *guard, bool is_fused) {
    const KappaFunction *function = called_function(node);
    List *arguments = NIL;

    for (int i = 0; i < list_length(call_arguments(node)); i++) {
        Node *argument = list_nth(call_arguments(node), i);

        if (!((KappaValue *)list_nth(function->arguments, i))->is_uniform)
            argument = is_fused ? for_device(argument, guard, stage) : column_for_device(stage, argument, guard);
        else
            stage->has_unsafe_uniform |= !stage->has_fallback && expression_hazard(argument) == HAZARD_UNSAFE;
        arguments = lappend(arguments, argument);
    }
    return (Node *)call_with(node, function, arguments);
}

/* Whether the node is a uniform that cannot fail, and so needs no guard. */
static bool is_safe_uniform(const Node *node) {
    if (IsA(node, OpExpr) && get_func_leakproof(get_opcode(((const OpExpr *)node)->opno)) &&
        builtin_is_fusable(node, false))
        return is_safe_uniform(linitial(call_arguments(node))) && is_safe_uniform(llast(call_arguments(node)));
    return is_given_value(node) || is_current_time(node);
}

/* Uniforms are evaluated before the first row. If one fails, the fallback finds out whether any row needs it. */
static bool needs_no_guard(const Stage *stage, Node *node) {
    return is_safe_uniform(node) || (stage->has_fallback && !IsA(node, List) && is_tame_uniform(node) &&
                                     expression_hazard(node) != HAZARD_UNSAFE);
}

static bool is_text(const Node *node) {
    Oid type = type_base(exprType(node));

    return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

static bool is_declared_short(const Node *node) {
    int32 typmod = type_base_typmod(exprType(node), exprTypmod(node));

    return typmod >= 0 && typmod <= SHORT_TEXT_LENGTH + VARHDRSZ;
}

/* Whether an operand is text that would come from below, or a part of such text, and may be long. */
static bool find_long_text(Node *node, void *stage) {
    if (!node || IsA(node, List) || IsA(node, CaseWhen))
        return expression_tree_walker(node, find_long_text, stage);
    if (IsA(node, CaseTestExpr) || !is_text(node) || is_uniform(node))
        return false;
    if (is_at_hand(stage, node) || !can_fuse_builtin(node, true))
        return !is_declared_short(node);
    return expression_tree_walker(node, find_long_text, stage);
}

/* A function of text stays below if that may save sending long values. */
static bool is_worth_fusing(Stage *stage, Node *node) {
    if (!stage->has_fallback)
        return can_fuse_builtin(node, false) || (stage->compares_text && text_test_is_fusable(node));
    return can_fuse_builtin(node, true) && (stage->compares_text || IsA(node, List) || IsA(node, RelabelType) ||
                                            !expression_tree_walker(node, find_long_text, stage));
}

/* Only an aggregate's functions bring such options into a fused kernel. */
static bool is_relaxed(const Stage *stage) {
    return stage->functions && relaxes_arithmetic(linitial(stage->functions));
}

static bool is_inexact(Oid function, void *unused) {
    return !builtin_is_exact(function);
}

/* A row travels as its fields, and then whether it is there at all. */
static Node *row_for_device(Stage *stage, Expr *row, Expr *guard) {
    RowExpr *fields = makeNode(RowExpr);

    fields->row_typeid = RECORDOID;
    fields->location = -1;
    for (int i = 0; i < list_length(field_types(exprType((Node *)row), -1)); i++) {
        Expr *field = IsA(row, RowExpr) ? list_nth(((RowExpr *)row)->args, i) : select_field(row, -1, i);

        fields->args = lappend(fields->args, field ? field : (Expr *)makeNullConst(INT4OID, -1, InvalidOid));
    }
    fields->args =
        lappend(fields->args, IsA(row, RowExpr) ? (Expr *)makeBoolConst(true, false) : test_null(row, IS_NOT_NULL));
    fields->args = (List *)for_device((Node *)fields->args, guard, stage);
    return (Node *)fields;
}

static bool can_pass_to_routine(Node *argument) {
    Oid type = exprType(argument);

    if (type_is_rowtype(type))
        return is_repeatable(argument) && (!IsA(argument, RowExpr) || list_length(((RowExpr *)argument)->args) ==
                                                                          list_length(field_types(type, -1)));
    return !item_type(type) || type_lookup(type, -1);
}

/* For a call with a simple result, or a field of a call; otherwise NULL. The fallback raises a routine's errors. */
static Node *routine_for_device(Stage *stage, Node *node, Expr *guard) {
    const FieldSelect *field = IsA(node, FieldSelect) ? (FieldSelect *)node : NULL;
    Node *call = field ? (Node *)field->arg : node;
    const Routine *routine = stage->has_fallback && !is_relaxed(stage) ? called_routine(call) : NULL;
    List *arguments = NIL;
    FieldSelect *selected;
    ListCell *cell;
    Oid function;

    if (!routine || routine->refusal || !simple_type(exprType(node)))
        return NULL;
    function = routine->oid;
    foreach (cell, call_arguments(call))
        if (!can_pass_to_routine(lfirst(cell)))
            return NULL;
    if (!add_routine_to_kernel(&stage->functions, called_routine(call)))
        return NULL;
    foreach (cell, call_arguments(call))
        arguments =
            lappend(arguments, type_is_rowtype(exprType(lfirst(cell))) ? row_for_device(stage, lfirst(cell), guard)
                                                                       : for_device(lfirst(cell), guard, stage));
    call = (Node *)makeFuncExpr(function, exprType(call), arguments, exprCollation(call), exprInputCollation(call),
                                TRANSLATED_CALL);
    if (!field)
        return call;
    selected = memcpy(palloc(sizeof(FieldSelect)), field, sizeof(FieldSelect));
    selected->arg = (Expr *)call;
    return (Node *)selected;
}

/* NULL for any other node. The fallback raises a model's errors. */
static Node *prediction_for_device(Stage *stage, Node *node, Expr *guard) {
    FuncExpr *call = stage->has_fallback && !is_relaxed(stage) ? device_prediction(node) : NULL;
    Node *features = call ? lsecond(call->args) : NULL;

    if (features && IsA(features, ArrayExpr))
        ((ArrayExpr *)features)->elements = (List *)for_device((Node *)((ArrayExpr *)features)->elements, guard, stage);
    else if (features)
        lsecond(call->args) = for_device(features, guard, stage);
    return (Node *)call;
}

/* With a fallback, uniforms come before any row. So a function whose error cannot be set aside is called for each row.
 */
static bool is_for_backend(const Stage *stage, Node *node) {
    return !IsA(node, List) && !contains_call(node) && is_uniform(node) &&
           !(stage->has_fallback && (contains_routine(node) || expression_hazard(node) == HAZARD_UNSAFE));
}

/* Rewrites an expression for a fused program, with columns of the child for what the device cannot do. */
static Node *for_device(Node *node, Expr *guard, void *context) {
    Stage *stage = context;
    KappaFunction *function = called_function(node);
    Visit visit = {stage, guard};
    Node *call;

    CHECK_FOR_INTERRUPTS();
    if (!node || needs_no_guard(stage, node) || (stage->is_trial && stage->masks_with_call))
        return node;
    if (!IsA(node, List) && is_at_hand(stage, node))
        return column_for_device(stage, node, guard);
    if (function && !(stage->is_reduction && function->allocates) && admit_function(&stage->functions, function))
        return stage_call(stage, node, guard, true);
    if ((call = routine_for_device(stage, node, guard)) || (call = prediction_for_device(stage, node, guard)))
        return call;
    if (!guard && is_for_backend(stage, node)) {
        stage->needs_filtered_rows = true;
        stage->has_unsafe_uniform |= expression_hazard(node) == HAZARD_UNSAFE;
        return node;
    }
    if (function || !is_worth_fusing(stage, node) || (!IsA(node, List) && is_relaxed(stage)) ||
        is_for_backend(stage, node))
        return column_for_device(stage, node, guard);
    if (check_functions_in_node(node, is_inexact, NULL)) {
        *(stage->is_exact ? &stage->keeps_math : &stage->uses_device_math) = true;
        if (stage->is_exact)
            return column_for_device(stage, node, guard);
    }
    return is_conditional(node) ? mutate_conditional(node, guard, for_device, stage)
                                : expression_tree_mutator(node, operand_for_device, &visit);
}

Node *stage_fuse_admitted(Stage *stage, Node *expression, Expr *guard) {
    return for_device(expression, guard, stage);
}

Node *stage_fuse(Stage *stage, Node *expression, Expr *guard) {
    if (call_guards_postgresql(stage, expression))
        return column_for_device(stage, expression, guard);
    return for_device(expression, guard, stage);
}

bool is_wide_type(Oid type) {
    return type_base(type) == INTERVALOID || OidIsValid(get_base_element_type(type));
}

static bool is_cheap_column(const Stage *stage, const Node *column) {
    const KappaType *type = IsA(column, Var) ? type_for_computing(exprType(column)) : NULL;

    if (type && type->kind == TYPE_TEXT)
        return stage->compares_text || (stage->has_fallback && is_declared_short(column));
    if (type && is_wide_type(type->base))
        return stage->reads_cache && stage->has_fallback;
    return type && (type_is_computed(type->oid, stage->has_fallback) ||
                    (stage->has_fallback && (type->base == UUIDOID || type_is_enum(type->base))));
}

/* Whether the condition needs nothing from below but columns that are cheap to send. */
static bool is_all_builtin(Stage *stage, Node *condition) {
    Stage trial = stage_copy(stage);
    ListCell *cell;

    trial.below = NIL;
    for_device(condition, NULL, &trial);
    stage->keeps_math |= trial.keeps_math;
    foreach (cell, trial.below)
        if (!is_cheap_column(stage, lfirst(cell)))
            return false;
    return true;
}

bool stage_add_filter(Stage *stage, Node *condition) {
    bool is_worthwhile = contains_call(condition) ||
                         (stage->takes_routines && stage->has_fallback && contains_routine(condition)) ||
                         (stage->takes_built_ins && is_all_builtin(stage, condition));

    if (stage->needs_filtered_rows || !is_worthwhile || !stage_admit(stage, condition))
        return false;
    stage->filters = lcons(for_device(condition, NULL, stage), stage->filters);
    return true;
}
