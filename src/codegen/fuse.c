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

/* A function in the kernel, with a body for each set of constants that it is called with. */
typedef struct Member {
    KappaFunction *function;
    List *constants; /* char *: the declarations of each body's constants */
    List *values;    /* NullableDatum *: the same, as generate_plain_body takes them */
} Member;

void fusion_add(Fusion *fusion, const char *format, ...) {
    int needed;

    fusion->depth -= format[0] == '}';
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

KappaType *type_of(const Expr *expression) {
    return type_require(exprType((const Node *)expression), exprTypmod((const Node *)expression), "an expression");
}

/* A variable that starts as NULL. */
static char *declare(Fusion *fusion, const KappaType *type) {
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
    if (!is_call((Expr *)node) && !expression_tree_walker(node, needs_device, known))
        return false;
    hash_search(known, &node, HASH_ENTER, NULL);
    return true;
}

const char *fusion_load(Fusion *fusion, const char *kind, int index, const char *value, bool is_new) {
    if (index >= MOST_LOADED_ONCE)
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

static const char *fuse_column(Fusion *fusion, Var *column) {
    int index = fusion_column_index(fusion, column);
    const char *name = psprintf("v%d", fusion->variable_count++);
    const char *input =
        psprintf("kappa::detail::input<%s>(frame.inputs[0], %d)", cpp_type(fusion_input(fusion, column)->type), index);

    fusion_add(fusion, "const auto %s = %s.value_or_null(row);", name,
               fusion->declares_columns
                   ? psprintf("column%d", index)
                   : fusion_load(fusion, "column", index, input, !bms_is_member(index, fusion->read_columns)));
    fusion->read_columns = bms_add_member(fusion->read_columns, index);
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

static const char *fuse_uniform(Fusion *fusion, Expr *expression) {
    int index = list_length(fusion->leaves->uniforms);
    const char *value =
        psprintf("kappa::detail::input<%s>(frame.uniforms, %d).value_or_null(0)", cpp_type(type_of(expression)), index);

    fusion->leaves->uniforms = lappend(fusion->leaves->uniforms, expression);
    if (index < MOST_LOADED_ONCE)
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

static Member *member_for(Fusion *fusion, KappaFunction *function, int *index) {
    Member *member;

    for (*index = 0; *index < list_length(fusion->members); ++*index) {
        member = list_nth(fusion->members, *index);
        if (member->function->oid == function->oid)
            return member;
    }
    member = palloc0(sizeof(Member));
    member->function = function;
    fusion->members = lappend(fusion->members, member);
    return member;
}

/* The C++ function for this call's function and constants. */
static char *body_for(Fusion *fusion, KappaFunction *function, List *arguments) {
    NullableDatum *values = palloc0(sizeof(NullableDatum) * (size_t)list_length(arguments));
    StringInfo constants = makeStringInfo();
    int index;
    Member *member = member_for(fusion, function, &index);
    int body = 0;

    for (int i = 0; i < list_length(arguments); i++) {
        const KappaValue *parameter = list_nth(function->arguments, i);

        if (parameter->is_constant) {
            values[i] = fusion->evaluate(list_nth(arguments, i), fusion->context);
            generate_constant(constants, parameter, values[i]);
        }
    }
    while (body < list_length(member->constants) && strcmp(list_nth(member->constants, body), constants->data) != 0)
        body++;
    if (body == list_length(member->constants)) {
        member->constants = lappend(member->constants, constants->data);
        member->values = lappend(member->values, values);
    }
    return psprintf("kappa_function%d::kappa_body%d", index, body);
}

static StringInfo pass_arguments(Fusion *fusion, const KappaFunction *function, List *names) {
    StringInfo arguments = makeStringInfo();

    for (int i = 0; i < list_length(names); i++) {
        const KappaValue *parameter = list_nth(function->arguments, i);
        const char *name = list_nth(names, i);

        if (!function->is_strict && !parameter->is_nullable)
            fusion_add(fusion, "if (!%s.is_present) kappa::detail::fail(\"22004\", %s, \"%s\", 0);", name,
                       cpp_string(psprintf("argument \"%s\" of function %s is null, but is not declared nullable",
                                           parameter->name, function->name)),
                       function->label);
        if (!parameter->is_constant)
            append_item(arguments, parameter->is_nullable ? name : psprintf("%s.stored", name));
    }
    return arguments;
}

void fuse_call(Fusion *fusion, KappaFunction *function, List *operands, List *names, const char *target) {
    const KappaValue *result = linitial(function->results);
    const char *body = body_for(fusion, function, operands);
    StringInfo arguments;

    fusion_add(fusion, "if (%s) {", fusion_all_present(function->is_strict ? names : NIL));
    arguments = pass_arguments(fusion, function, names);
    if (function->has_out_variables) {
        fusion_add(fusion, "%s.is_present = true;", target);
        append_item(arguments, result->is_nullable ? target : psprintf("%s.stored", target));
        fusion_add(fusion, "%s(%s);", body, arguments->data);
    } else {
        fusion_add(fusion, "%s = %s(%s);", target, body, arguments->data);
    }
    fusion_add(fusion, "}%s", keep_infinite(function, result, target, names));
}

const char *fuse(Fusion *fusion, Expr *expression) {
    FusionPart part;
    char *target;

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    if (IsA(expression, Var))
        return fuse_column(fusion, (Var *)expression);
    if (IsA(expression, CaseTestExpr))
        return fusion->case_value;
    if (!needs_device((Node *)expression, fusion->device_nodes) && !uses_case_value((Node *)expression))
        return fuse_uniform(fusion, expression);
    if (IsA(expression, RelabelType))
        return fuse(fusion, ((RelabelType *)expression)->arg);
    target = declare(fusion, type_of(expression));
    part = fusion_start_part(fusion);
    if (is_call(expression))
        fuse_call(fusion, function_lookup(((FuncExpr *)expression)->funcid), ((FuncExpr *)expression)->args,
                  fuse_all(fusion, ((FuncExpr *)expression)->args), target);
    else
        fuse_builtin(fusion, expression, target);
    fusion_end_part_if_long(fusion, &part);
    return target;
}

/* Adds `@function` to the label in each #line. A module's label alone would not tell an error whose copy it is in. */
static void append_with_owner(StringInfo out, const char *text, const KappaFunction *function) {
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        bool has_label = strncmp(line, "#line ", strlen("#line ")) == 0 && end[-1] == '"' && end[-2] != '>';

        appendBinaryStringInfo(out, line, (int)(end - line) - has_label);
        appendStringInfo(out, "%s\n", has_label ? psprintf("@%s\"", function->label) : "");
    }
}

/* Only the bodies of a function that is alone are in a namespace, as its declarations may not work in one. */
static void define_member(StringInfo out, const Member *member, int index, bool is_alone, bool names_owner) {
    const char *opening = psprintf("namespace kappa_function%d {\n", index);
    int start;

    generate_save_macros(out, member->function);
    start = out->len;
    appendStringInfo(out, "%s%s%s", is_alone ? "" : opening, member->function->device_declarations,
                     is_alone ? opening : "");
    for (int i = 0; i < list_length(member->values); i++)
        generate_plain_body(out, member->function, list_nth(member->values, i), psprintf("kappa_body%d", i));
    if (names_owner) {
        const char *text = pstrdup(out->data + start);

        out->len = start;
        append_with_owner(out, text, member->function);
    }
    appendStringInfoString(out, "}\n");
    generate_restore_macros(out, member->function);
}

Fusion *fusion_create(KappaLeaves *leaves, ConstantEvaluator evaluate, void *context) {
    Fusion *fusion = palloc(sizeof(Fusion));
    HASHCTL nodes = {.keysize = sizeof(Node *), .entrysize = sizeof(Node *), .hcxt = CurrentMemoryContext};

    *leaves = (KappaLeaves){NIL, NIL};
    *fusion = (Fusion){leaves,
                       evaluate,
                       context,
                       .definitions = makeStringInfo(),
                       .setup = makeStringInfo(),
                       .step = makeStringInfo(),
                       .device_nodes = hash_create("kappa fusion", 32, &nodes, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
    return fusion;
}

StringInfo fusion_start_source(const Fusion *fusion, KappaProgram *program, const char *header) {
    StringInfo source = makeStringInfo();
    StringInfo name = makeStringInfo();
    List *functions = NIL;
    ListCell *cell;

    program->host_source = program->libraries = program->symbols = "";
    program->options = "--fmad=false\n";
    foreach (cell, fusion->members) {
        KappaFunction *function = ((Member *)lfirst(cell))->function;

        functions = lappend(functions, function);
        append_item(name, function->name);
        program->functions = list_append_unique_oid(program->functions, function->oid);
        program->options = function->options;
        program->shape.has_globals |= function->has_globals;
        program->shape.accumulates |= may_accumulate(function);
        program->shape.prints |= function->prints;
    }
    program->options = compiler_options(program->options);
    if (fusion->uses_scratch)
        appendStringInfoString(source, "#define KAPPA_THREAD_SCRATCH\n");
    if (functions && fusion->notes_rows)
        generate_row_notes(source, linitial(functions));
    if (functions) {
        generate_device_prelude(source, functions);
        program->name = name->data;
    } else {
        appendStringInfoString(source, "#include <kappa/program.cuh>\n");
    }
    appendStringInfo(source, "#include <kappa/%s.cuh>\n", header);
    foreach (cell, fusion->members)
        define_member(source, lfirst(cell), foreach_current_index(cell), list_length(functions) == 1,
                      list_length(functions) > 1 || fusion->definitions->len > 0);
    appendStringInfoString(source, fusion->definitions->data);
    return source;
}

void fuse_filters(Fusion *fusion, List *filters) {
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
    fusion_add(fusion, "if (!passes) return;");
}
