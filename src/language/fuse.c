/*
 * One kernel for several expressions. Each node becomes statements that leave its value in a kappa::optional, and what
 * PostgreSQL would not evaluate stands under an `if`.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "language/builtins.h"
#include "language/fusion.h"
#include "language/generate.h"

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

static KappaType *type_of(const Expr *expression) {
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

static bool needs_device(Node *node, void *context) {
    return node && (IsA(node, Var) || is_call((Expr *)node) || expression_tree_walker(node, needs_device, context));
}

static const char *fuse_column(Fusion *fusion, Var *column) {
    int index = list_length(fusion->leaves->columns);
    const char *name;
    ListCell *cell;

    foreach (cell, fusion->leaves->columns)
        if (((Var *)lfirst(cell))->varattno == column->varattno)
            index = foreach_current_index(cell);
    if (index == list_length(fusion->leaves->columns)) {
        fusion->leaves->columns = lappend(fusion->leaves->columns, column);
        appendStringInfo(fusion->setup, "    const auto column%d = kappa::detail::input<%s>(frame.inputs[0], %d);\n",
                         index, cpp_type(type_of((Expr *)column)), index);
    }
    name = psprintf("v%d", fusion->variable_count++);
    fusion_add(fusion, "const auto %s = column%d.value_or_null(row);", name, index);
    return name;
}

static const char *fuse_uniform(Fusion *fusion, Expr *expression) {
    int index = list_length(fusion->leaves->uniforms);

    fusion->leaves->uniforms = lappend(fusion->leaves->uniforms, expression);
    appendStringInfo(fusion->setup,
                     "    const auto uniform%d = kappa::detail::input<%s>(frame.uniforms, %d).value_or_null(0);\n",
                     index, cpp_type(type_of(expression)), index);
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
            fusion_add(fusion, "if (!%s.is_present) kappa::detail::fail(\"22004\", %s, \"\", 0);", name,
                       cpp_string(psprintf("argument \"%s\" of function %s is null, but is not declared nullable",
                                           parameter->name, function->name)));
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
    char *target;

    check_stack_depth();
    if (IsA(expression, Var))
        return fuse_column(fusion, (Var *)expression);
    if (IsA(expression, CaseTestExpr))
        return fusion->case_value;
    if (!needs_device((Node *)expression, NULL) && !uses_case_value((Node *)expression))
        return fuse_uniform(fusion, expression);
    if (IsA(expression, RelabelType))
        return fuse(fusion, ((RelabelType *)expression)->arg);
    target = declare(fusion, type_of(expression));
    if (is_call(expression))
        fuse_call(fusion, function_lookup(((FuncExpr *)expression)->funcid), ((FuncExpr *)expression)->args,
                  fuse_all(fusion, ((FuncExpr *)expression)->args), target);
    else
        fuse_builtin(fusion, expression, target);
    return target;
}

static void store_outputs(Fusion *fusion, const KappaProgram *program, List *names) {
    StringInfo values = makeStringInfo();

    for (int i = 0; i < list_length(names); i++) {
        if (program->shape.is_sparse) {
            append_item(values, list_nth(names, i));
            continue;
        }
        appendStringInfo(fusion->setup, "    const kappa::detail::output<%s> output%d(frame.output, %d);\n",
                         cpp_type(((KappaValue *)list_nth(program->outputs, i))->type), i, i);
        fusion_add(fusion, "output%d.store(place, %s);", i, (char *)list_nth(names, i));
    }
    if (program->shape.is_sparse)
        fusion_add(fusion, "%s{frame.output, row}(%s);", emitter_type(program->outputs), values->data);
}

/* Only the bodies of a function that is alone are in a namespace, as its declarations may not work in one. */
static void define_member(StringInfo out, const Member *member, int index, bool is_alone) {
    const char *opening = psprintf("namespace kappa_function%d {\n", index);

    generate_save_macros(out, member->function);
    appendStringInfo(out, "%s%s%s", is_alone ? "" : opening, member->function->device_declarations,
                     is_alone ? opening : "");
    for (int i = 0; i < list_length(member->values); i++)
        generate_plain_body(out, member->function, list_nth(member->values, i), psprintf("kappa_body%d", i));
    appendStringInfoString(out, "}\n");
    generate_restore_macros(out, member->function);
}

Fusion *fusion_create(KappaLeaves *leaves, ConstantEvaluator evaluate, void *context) {
    Fusion *fusion = palloc(sizeof(Fusion));

    *leaves = (KappaLeaves){NIL, NIL};
    *fusion = (Fusion){leaves,
                       evaluate,
                       context,
                       .definitions = makeStringInfo(),
                       .setup = makeStringInfo(),
                       .step = makeStringInfo()};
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
        program->shape.prints |= function->prints;
    }
    program->options = compiler_options(program->options);
    if (fusion->uses_scratch)
        appendStringInfoString(source, "#define KAPPA_THREAD_SCRATCH\n");
    if (functions) {
        generate_device_prelude(source, functions);
        program->name = name->data;
    }
    appendStringInfo(source, "#include <kappa/%s.cuh>\n", header);
    foreach (cell, fusion->members)
        define_member(source, lfirst(cell), foreach_current_index(cell), list_length(functions) == 1);
    appendStringInfoString(source, fusion->definitions->data);
    return source;
}

void fuse_filters(Fusion *fusion, List *filters) {
    ListCell *cell;

    foreach (cell, filters)
        fusion_add(fusion, "if (!%s.value_or(false)) return;", fuse(fusion, lfirst(cell)));
}

KappaProgram *program_for_expressions(List *filters, List *outputs, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                      void *context) {
    Fusion *fusion = fusion_create(leaves, evaluate, context);
    KappaProgram *program = palloc(sizeof(KappaProgram));
    List *columns = NIL;
    StringInfo source;
    List *names;
    ListCell *cell;

    *program = (KappaProgram){.shape = {.body = KAPPA_ROW, .is_sparse = filters != NIL}};
    fuse_filters(fusion, filters);
    foreach (cell, outputs)
        columns = lappend(columns, nullable_value("result", type_of(lfirst(cell))));
    names = fuse_all(fusion, outputs);
    program_set_outputs(program, columns);
    store_outputs(fusion, program, names);
    if (fusion->members == NIL)
        elog(ERROR, "a fused kernel needs a call");
    source = fusion_start_source(fusion, program, "builtins");
    generate_kernel(source, ((Member *)linitial(fusion->members))->function, fusion->setup->data, fusion->step->data);
    program->device_source = source->data;
    return program;
}
