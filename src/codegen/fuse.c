/*
 * One kernel for several expressions. Each node becomes statements that leave its value in a kappa::optional, and what
 * PostgreSQL would not evaluate stands under an `if`.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/hsearch.h"

#include "types/builtins.h"
#include "codegen/fusion.h"
#include "codegen/generate.h"

/* What is loaded once for all rows takes registers throughout, so only so many columns, uniforms and outputs are. */
#define MOST_LOADED_ONCE 24

/* Any role's SQL reaches the compilers, so these bound their time, their recursion and a thread's stack. */
#define MOST_TERMS 8192
#define MOST_DEPTH 256

void fusion_limit(int count, int most, const char *what) {
    if (count > most)
        ereport(ERROR, errcode(ERRCODE_STATEMENT_TOO_COMPLEX),
                errmsg("a kernel cannot have more than %d %s", most, what),
                errhint("Divide the statement, or compute a part of it in a MATERIALIZED common table expression."));
}

void fusion_count_term(Fusion *fusion) {
    fusion_limit(++fusion->term_count, MOST_TERMS, "operands and operations");
}

void fusion_include(Fusion *fusion, const char *header) {
    fusion->headers = list_append_unique(fusion->headers, makeString(pstrdup(header)));
}

void fusion_add(Fusion *fusion, const char *format, ...) {
    int needed;

    fusion->depth -= format[0] == '}';
    fusion_limit(fusion->depth, MOST_DEPTH, "levels of nested conditions");
    appendStringInfoSpaces(fusion->step, 4 * (2 + fusion->depth));
    do {
        va_list arguments;

        va_start(arguments, format);
        needed = appendStringInfoVA(fusion->step, format, arguments);
        va_end(arguments);
        enlargeStringInfo(fusion->step, needed);
    } while (needed > 0);
    fusion->depth += format[strlen(format) - 1] == '{';
    appendStringInfoChar(fusion->step, '\n');
}

KappaType *kernel_type(Oid oid, int32 typmod, const char *what) {
    KappaType *type = type_lookup(oid, typmod);

    if (!type)
        type = type_for_computing(oid);
    return type ? type : type_require(oid, typmod, what);
}

KappaType *type_of(const Expr *expression) {
    return kernel_type(exprType((const Node *)expression), exprTypmod((const Node *)expression), "an expression");
}

char *fusion_declare(Fusion *fusion, const KappaType *type) {
    char *name = psprintf("v%d", fusion->variable_count++);

    fusion_add(fusion, "kappa::optional<%s> %s;", cpp_type(type), name);
    return name;
}

static bool is_call(const Expr *expression) {
    return IsA(expression, FuncExpr) && function_is_cuda(((const FuncExpr *)expression)->funcid);
}

/* Remembers the way down to what it finds, or each operator of `f(x) + 1 + 2 + ...` would walk all of that again. */
static bool needs_device(Node *node, void *known) {
    if (!node || IsA(node, Var) || hash_search(known, &node, HASH_FIND, NULL))
        return node != NULL;
    if (!is_call((Expr *)node) && !is_translated_call(node) && !expression_tree_walker(node, needs_device, known))
        return false;
    hash_search(known, &node, HASH_ENTER, NULL);
    return true;
}

const char *fusion_load(Fusion *fusion, const char *kind, int index, const char *value, bool is_new) {
    if (index >= fusion->most_loaded)
        return value;
    if (is_new)
        appendStringInfo(fusion->setup, "    const auto %s%d = %s;\n", kind, index, value);
    return psprintf("%s%d", kind, index);
}

int fusion_column_index(const Fusion *fusion, const Var *column) {
    int index = 0;

    while (index < list_length(fusion->leaves->columns) &&
           ((Var *)list_nth(fusion->leaves->columns, index))->varattno != column->varattno)
        index++;
    if (index == list_length(fusion->inputs))
        elog(ERROR, "column %d is not in the kernel's input", column->varattno);
    return index;
}

KappaValue *fusion_input(const Fusion *fusion, const Var *column) {
    return list_nth(fusion->inputs, fusion_column_index(fusion, column));
}

KappaValue *fusion_output(const Fusion *fusion, const Expr *output) {
    KappaValue *value =
        IsA(output, Var) ? fusion_input(fusion, (const Var *)output) : nullable_value("result", type_of(output));

    return value->type->oid == value->type->base
               ? value
               : nullable_value(value->name, kernel_type(value->type->base, value->type->typmod, value->name));
}

/* An optional, which the compiler knows to be present unless the value is nullable. */
static char *read_value(const KappaValue *value, const char *column, const char *row) {
    return value->is_nullable ? psprintf("%s.value_or_null(%s)", column, row)
                              : psprintf("kappa::optional<%s>(%s[%s])", cpp_type(value->type), column, row);
}

static const char *read_source(Fusion *fusion, int index, bool is_new) {
    const KappaValue *value = list_nth(fusion->inputs, index);
    const char *column =
        psprintf("kappa::detail::source_column<%s>(frame.inputs[0], %d)", cpp_type(value->type), index);

    return read_value(value, fusion_load(fusion, "column", index, column, is_new), "row");
}

const char *fuse_column(Fusion *fusion, int index) {
    bool is_new = !bms_is_member(index, fusion->read_columns);
    const char *name;

    fusion->read_columns = bms_add_member(fusion->read_columns, index);
    if (fusion->declares_columns)
        return psprintf("column%d", index);
    name = psprintf("v%d", fusion->variable_count++);
    fusion_add(fusion, "const auto %s = %s;", name,
               fusion->read_column ? fusion->read_column(fusion, index) : read_source(fusion, index, is_new));
    return name;
}

void fusion_set_inputs(Fusion *fusion, List *inputs) {
    fusion->inputs = inputs;
    for (int i = 0; i < list_length(inputs); i++) {
        const KappaType *type = ((KappaValue *)list_nth(inputs, i))->type;

        fusion->leaves->columns =
            lappend(fusion->leaves->columns, makeVar(OUTER_VAR, (AttrNumber)(i + 1), type->oid, -1, InvalidOid, 0));
    }
}

const char *fuse_uniform(Fusion *fusion, const KappaValue *uniform) {
    int index = fusion->uniform_count++;
    const char *chunk = fusion->routine ? "kappa::routine::uniforms" : "frame.uniforms";
    const char *value =
        read_value(uniform, psprintf("kappa::detail::input<%s>(%s, %d)", cpp_type(uniform->type), chunk, index), "0");

    if (index < fusion->most_loaded)
        return fusion_load(fusion, "uniform", index, value, true);
    fusion_add(fusion, "const auto uniform%d = %s;", index, value);
    return psprintf("uniform%d", index);
}

List *fuse_all(Fusion *fusion, List *expressions) {
    List *names = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        names = lappend(names, unconstify(char *, fuse(fusion, lfirst(cell))));
    return names;
}

char *fusion_all_present(List *names) {
    StringInfo condition = makeStringInfo();
    ListCell *cell;

    foreach (cell, names)
        appendStringInfo(condition, "%s%s.is_present", condition->len > 0 ? " && " : "", (char *)lfirst(cell));
    return names ? condition->data : "true";
}

static void fuse_call_expression(Fusion *fusion, FuncExpr *call, const char *target) {
    const KappaFunction *function = function_lookup(call->funcid);
    NullableDatum *constants = palloc0(sizeof(NullableDatum) * (size_t)list_length(call->args));
    List *names = fuse_all(fusion, call->args);

    for (int i = 0; i < list_length(call->args); i++) {
        const KappaValue *parameter = list_nth(function->arguments, i);

        if (parameter->is_constant)
            constants[i] = fusion->evaluate(list_nth(call->args, i), fusion->context);
        else if (fusion->routine && parameter->type->kind == TYPE_ARRAY)
            lfirst(list_nth_cell(names, i)) = psprintf("kappa::routine::as_array(%s)", (char *)list_nth(names, i));
    }
    fuse_call(fusion, function, constants, names, list_make1(unconstify(char *, target)));
}

const char *fuse(Fusion *fusion, Expr *expression) {
    FusionPart part;
    bool is_uniform;
    const char *target;

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    fusion_count_term(fusion);
    if (IsA(expression, CaseTestExpr))
        return fusion->case_value;
    is_uniform = !needs_device((Node *)expression, fusion->device_nodes) && !uses_case_value((Node *)expression);
    if (fusion->routine && (target = fuse_in_routine(fusion, expression, is_uniform)))
        return target;
    if (IsA(expression, Var))
        return fuse_column(fusion, fusion_column_index(fusion, (Var *)expression));
    if (is_translated_call(IsA(expression, FieldSelect) ? (Node *)((FieldSelect *)expression)->arg
                                                        : (Node *)expression))
        return fuse_translated_call(fusion, expression);
    if (is_uniform) {
        fusion->leaves->uniforms = lappend(fusion->leaves->uniforms, expression);
        return fuse_uniform(fusion, nullable_value("uniform", type_of(expression)));
    }
    if (IsA(expression, RelabelType))
        return fuse(fusion, ((RelabelType *)expression)->arg);
    target = fusion_declare(fusion, type_of(expression));
    part = fusion_start_part(fusion);
    if (is_call(expression))
        fuse_call_expression(fusion, (FuncExpr *)expression, target);
    else
        fuse_builtin(fusion, expression, target);
    fusion_end_part_if_long(fusion, &part);
    return target;
}

Fusion *fusion_create(KappaLeaves *leaves, ConstantEvaluator evaluate, void *context) {
    Fusion *fusion = palloc(sizeof(Fusion));
    HASHCTL nodes = {.keysize = sizeof(Node *), .entrysize = sizeof(Node *), .hcxt = CurrentMemoryContext};

    *leaves = (KappaLeaves){NIL, NIL};
    *fusion = (Fusion){leaves,
                       evaluate,
                       context,
                       .most_loaded = MOST_LOADED_ONCE,
                       .routines = makeStringInfo(),
                       .definitions = makeStringInfo(),
                       .setup = makeStringInfo(),
                       .step = makeStringInfo(),
                       .device_nodes = hash_create("kappa fusion", 32, &nodes, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
    return fusion;
}

void fuse_conjunction(Fusion *fusion, List *filters) {
    FusionPart part;
    ListCell *cell;

    fusion_add(fusion, "bool passes = true;");
    part = fusion_start_part(fusion);
    foreach (cell, filters) {
        fusion_add(fusion, "if (passes) {");
        fusion_add(fusion, "passes = %s.value_or(false);", fuse(fusion, lfirst(cell)));
        fusion_add(fusion, "}");
        fusion_end_part_if_long(fusion, &part);
    }
}

void fuse_filters(Fusion *fusion, List *filters) {
    fuse_conjunction(fusion, filters);
    fusion_add(fusion, "if (!passes) return;");
}

const char *fusion_end_step(Fusion *fusion) {
    StringInfo ended = fusion->step;

    fusion_declare_room(fusion, 0, 0);
    fusion->text_makers = 0;
    fusion->step = makeStringInfo();
    return ended->data;
}
