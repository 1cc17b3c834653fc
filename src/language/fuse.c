/*
 * One kernel for several expressions. Each node becomes statements that leave its value in a kappa::optional, and what
 * PostgreSQL would not evaluate stands under an `if`.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "language/builtins.h"
#include "language/generate.h"

/* A function in the kernel, with a body for each set of constants that it is called with. */
typedef struct Member {
    KappaFunction *function;
    List *constants; /* char *: the declarations of each body's constants */
    List *values;    /* NullableDatum *: the same, as generate_plain_body takes them */
} Member;

typedef struct Fusion {
    KappaLeaves *leaves;
    ConstantEvaluator evaluate;
    void *context;
    List *members;
    StringInfo setup;
    StringInfo step;
    int depth;
    int variable_count;
} Fusion;

static const char *fuse(Fusion *fusion, Expr *expression);

/* Adds a line to the kernel's step, indented by its braces. */
static void pg_attribute_printf(2, 3) add(Fusion *fusion, const char *format, ...) {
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

    add(fusion, "kappa::optional<%s> %s;", cpp_type(type), name);
    return name;
}

static bool is_call(const Expr *expression) {
    return IsA(expression, FuncExpr) && function_is_cuda(((const FuncExpr *)expression)->funcid);
}

static bool is_null_constant(const Expr *expression) {
    return !expression || (IsA(expression, Const) && ((const Const *)expression)->constisnull);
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
    add(fusion, "const auto %s = column%d.value_or_null(row);", name, index);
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

static List *fuse_all(Fusion *fusion, List *expressions) {
    List *names = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        names = lappend(names, unconstify(char *, fuse(fusion, lfirst(cell))));
    return names;
}

static char *all_present(List *names) {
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
            add(fusion, "if (!%s.is_present) kappa::detail::fail(\"22004\", %s, \"\", 0);", name,
                cpp_string(psprintf("argument \"%s\" of function %s is null, but is not declared nullable",
                                    parameter->name, function->name)));
        if (!parameter->is_constant)
            append_item(arguments, parameter->is_nullable ? name : psprintf("%s.stored", name));
    }
    return arguments;
}

/* Sets a variable for each of the function's results, and `called` if there is one, unless STRICT skips the call. */
static void fuse_call(Fusion *fusion, FuncExpr *call, List *targets, const char *called) {
    KappaFunction *function = function_lookup(call->funcid);
    List *names = fuse_all(fusion, call->args);
    const char *body = body_for(fusion, function, call->args);
    StringInfo arguments;

    add(fusion, "if (%s) {", all_present(function->is_strict ? names : NIL));
    arguments = pass_arguments(fusion, function, names);
    if (called)
        add(fusion, "%s = true;", called);
    if (function->has_out_variables) {
        for (int i = 0; i < list_length(targets); i++) {
            const KappaValue *result = list_nth(function->results, i);
            const char *target = list_nth(targets, i);

            add(fusion, "%s.is_present = true;", target);
            append_item(arguments, result->is_nullable ? target : psprintf("%s.stored", target));
        }
        add(fusion, "%s(%s);", body, arguments->data);
    } else {
        add(fusion, "%s = %s(%s);", (char *)linitial(targets), body, arguments->data);
    }
    add(fusion, "}");
}

static const char *require_builtin(Oid function) {
    const char *name = builtin_function(function);

    if (!name)
        elog(ERROR, "function %u cannot run in a fused kernel", function);
    return name;
}

static void fuse_builtin(Fusion *fusion, Oid function, List *operands, const char *target) {
    List *names = fuse_all(fusion, operands);
    StringInfo arguments = makeStringInfo();
    ListCell *cell;

    foreach (cell, names)
        append_item(arguments, psprintf("%s.stored", (char *)lfirst(cell)));
    add(fusion, "if (%s) %s = %s(%s);", all_present(names), target, require_builtin(function), arguments->data);
}

/* IS DISTINCT FROM and NULLIF. */
static void fuse_equality(Fusion *fusion, OpExpr *test, const char *target) {
    List *names = fuse_all(fusion, test->args);
    const char *left = linitial(names);
    const char *right = lsecond(names);
    const char *equal = psprintf("(%s && %s(%s.stored, %s.stored))", all_present(names),
                                 require_builtin(get_opcode(test->opno)), left, right);

    if (IsA(test, NullIfExpr))
        add(fusion, "if (!%s) %s = %s;", equal, target, left);
    else
        add(fusion, "%s = (%s.is_present || %s.is_present) && !%s;", target, left, right, equal);
}

/* The list is never empty, and holds no NULL. */
static void fuse_list_test(Fusion *fusion, ScalarArrayOpExpr *test, const char *target) {
    const char *value = fuse(fusion, linitial(test->args));
    const char *list = fuse(fusion, lsecond(test->args));

    add(fusion, "if (%s.is_present) {", value);
    add(fusion, "%s = %s;", target, test->useOr ? "false" : "true");
    add(fusion, "for (auto item : %s.stored) %s.stored %s= %s(%s.stored, item);", list, target, test->useOr ? "|" : "&",
        require_builtin(get_opcode(test->opno)), value);
    add(fusion, "}");
}

static void fuse_logic(Fusion *fusion, BoolExpr *logic, const char *target) {
    const char *decisive = logic->boolop == OR_EXPR ? "true" : "false";
    ListCell *cell;

    if (logic->boolop == NOT_EXPR) {
        const char *operand = fuse(fusion, linitial(logic->args));

        add(fusion, "if (%s.is_present) %s = !%s.stored;", operand, target, operand);
        return;
    }
    add(fusion, "%s = !%s;", target, decisive);
    foreach (cell, logic->args) {
        const char *operand;

        add(fusion, "if (%s.value_or(!%s) != %s) {", target, decisive, decisive);
        operand = fuse(fusion, lfirst(cell));
        add(fusion, "if (%s.value_or(%s) == %s) %s = %s;", operand, decisive, decisive, target, operand);
        add(fusion, "}");
    }
}

static void fuse_boolean_test(Fusion *fusion, BooleanTest *test, const char *target) {
    const char *operand = fuse(fusion, test->arg);
    BoolTestType kind = test->booltesttype;
    const char *negation = kind == IS_TRUE || kind == IS_NOT_FALSE || kind == IS_NOT_UNKNOWN ? "" : "!";

    if (kind == IS_UNKNOWN || kind == IS_NOT_UNKNOWN)
        add(fusion, "%s = %s%s.is_present;", target, negation, operand);
    else
        add(fusion, "%s = %s%s.value_or(%s);", target, negation, operand,
            kind == IS_TRUE || kind == IS_NOT_TRUE ? "false" : "true");
}

static void fuse_case(Fusion *fusion, CaseExpr *choice, const char *target) {
    ListCell *cell;

    /* Leaving a block, rather than nesting in `else`, keeps a long CASE within the compilers' limits. */
    add(fusion, "do {");
    foreach (cell, choice->args) {
        CaseWhen *when = lfirst(cell);

        add(fusion, "if (%s.value_or(false)) {", fuse(fusion, when->expr));
        add(fusion, "%s = %s;", target, fuse(fusion, when->result));
        add(fusion, "break;");
        add(fusion, "}");
    }
    if (!is_null_constant(choice->defresult))
        add(fusion, "%s = %s;", target, fuse(fusion, choice->defresult));
    add(fusion, "} while (false);");
}

static void fuse_coalesce(Fusion *fusion, CoalesceExpr *choice, const char *target) {
    ListCell *cell;

    foreach (cell, choice->args) {
        add(fusion, "if (!%s.is_present) {", target);
        add(fusion, "%s = %s;", target, fuse(fusion, lfirst(cell)));
        add(fusion, "}");
    }
}

static void fuse_extreme(Fusion *fusion, MinMaxExpr *choice, const char *target) {
    ListCell *cell;

    foreach (cell, choice->args) {
        const char *operand = fuse(fusion, lfirst(cell));

        add(fusion, "if (%s.is_present && (!%s.is_present || kappa::sql::%s(%s.stored, %s.stored))) %s = %s;", operand,
            target, choice->op == IS_GREATEST ? "greater" : "less", operand, target, target, operand);
    }
}

static void fuse_into(Fusion *fusion, Expr *expression, char *target) {
    switch (nodeTag(expression)) {
    case T_FuncExpr:
        if (is_call(expression))
            fuse_call(fusion, (FuncExpr *)expression, list_make1(target), NULL);
        else
            fuse_builtin(fusion, ((FuncExpr *)expression)->funcid, ((FuncExpr *)expression)->args, target);
        break;
    case T_OpExpr:
        fuse_builtin(fusion, get_opcode(((OpExpr *)expression)->opno), ((OpExpr *)expression)->args, target);
        break;
    case T_DistinctExpr:
    case T_NullIfExpr:
        fuse_equality(fusion, (OpExpr *)expression, target);
        break;
    case T_ScalarArrayOpExpr:
        fuse_list_test(fusion, (ScalarArrayOpExpr *)expression, target);
        break;
    case T_BoolExpr:
        fuse_logic(fusion, (BoolExpr *)expression, target);
        break;
    case T_BooleanTest:
        fuse_boolean_test(fusion, (BooleanTest *)expression, target);
        break;
    case T_NullTest:
        add(fusion, "%s = %s%s.is_present;", target, ((NullTest *)expression)->nulltesttype == IS_NULL ? "!" : "",
            fuse(fusion, ((NullTest *)expression)->arg));
        break;
    case T_CaseExpr:
        fuse_case(fusion, (CaseExpr *)expression, target);
        break;
    case T_CoalesceExpr:
        fuse_coalesce(fusion, (CoalesceExpr *)expression, target);
        break;
    case T_MinMaxExpr:
        fuse_extreme(fusion, (MinMaxExpr *)expression, target);
        break;
    default:
        elog(ERROR, "node type %d cannot run in a fused kernel", (int)nodeTag(expression));
    }
}

/* Returns the name of the variable that holds the value. */
static const char *fuse(Fusion *fusion, Expr *expression) {
    char *target;

    check_stack_depth();
    if (IsA(expression, Var))
        return fuse_column(fusion, (Var *)expression);
    if (!needs_device((Node *)expression, NULL))
        return fuse_uniform(fusion, expression);
    if (IsA(expression, RelabelType))
        return fuse(fusion, ((RelabelType *)expression)->arg);
    target = declare(fusion, type_of(expression));
    fuse_into(fusion, expression, target);
    return target;
}

static KappaValue *output_of(KappaType *type) {
    KappaValue *output = palloc(sizeof(KappaValue));

    *output = (KappaValue){.name = "result", .identifier = "result", .type = type, .is_nullable = true};
    return output;
}

/* Adds a root's columns and their variables. A call, alone or under one guard, has those of its function. */
static void fuse_root(Fusion *fusion, Expr *root, List **outputs, List **names) {
    CaseExpr *choice = IsA(root, CaseExpr) ? (CaseExpr *)root : NULL;
    CaseWhen *guard =
        choice && list_length(choice->args) == 1 && is_null_constant(choice->defresult) ? linitial(choice->args) : NULL;
    Expr *call = guard ? guard->result : root;
    const KappaFunction *function;
    char *called = NULL;
    List *targets = NIL;
    ListCell *cell;

    if (!is_call(call)) {
        *outputs = lappend(*outputs, output_of(type_of(root)));
        *names = lappend(*names, unconstify(char *, fuse(fusion, root)));
        return;
    }
    function = function_lookup(((FuncExpr *)call)->funcid);
    if (function->returns_record) {
        KappaType *flag = type_lookup(BOOLOID, -1);

        called = declare(fusion, flag);
        add(fusion, "%s = false;", called);
        *outputs = lappend(*outputs, output_of(flag));
        *names = lappend(*names, called);
    }
    foreach (cell, function->results)
        targets = lappend(targets, declare(fusion, ((KappaValue *)lfirst(cell))->type));
    *outputs = list_concat(*outputs, function->results);
    *names = list_concat(*names, targets);
    if (guard)
        add(fusion, "if (%s.value_or(false)) {", fuse(fusion, guard->expr));
    fuse_call(fusion, (FuncExpr *)call, targets, called);
    if (guard)
        add(fusion, "}");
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
        add(fusion, "output%d.store(place, %s);", i, (char *)list_nth(names, i));
    }
    if (program->shape.is_sparse)
        add(fusion, "%s{frame.output, row}(%s);", emitter_type(program->outputs), values->data);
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

static void assemble(const Fusion *fusion, KappaProgram *program) {
    StringInfo source = makeStringInfo();
    StringInfo name = makeStringInfo();
    List *functions = NIL;
    ListCell *cell;

    if (fusion->members == NIL)
        elog(ERROR, "a fused kernel needs a call");
    foreach (cell, fusion->members) {
        KappaFunction *function = ((Member *)lfirst(cell))->function;

        functions = lappend(functions, function);
        append_item(name, function->name);
        program->options = function->options;
        program->shape.has_globals |= function->has_globals;
        program->shape.prints |= function->prints;
    }
    generate_device_prelude(source, functions);
    appendStringInfoString(source, "#include <kappa/builtins.cuh>\n");
    foreach (cell, fusion->members)
        define_member(source, lfirst(cell), foreach_current_index(cell), list_length(functions) == 1);
    generate_kernel(source, linitial(functions), fusion->setup->data, fusion->step->data);
    program->name = name->data;
    program->device_source = source->data;
}

KappaProgram *program_for_expressions(List *filters, List *outputs, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                      void *context) {
    Fusion fusion = {leaves, evaluate, context, .setup = makeStringInfo(), .step = makeStringInfo()};
    KappaProgram *program = palloc(sizeof(KappaProgram));
    List *columns = NIL;
    List *names = NIL;
    ListCell *cell;

    *leaves = (KappaLeaves){NIL, NIL};
    *program = (KappaProgram){
        .shape = {.body = KAPPA_ROW, .is_sparse = filters != NIL}, .host_source = "", .libraries = "", .symbols = ""};
    foreach (cell, filters)
        add(&fusion, "if (!%s.value_or(false)) return;", fuse(&fusion, lfirst(cell)));
    foreach (cell, outputs)
        fuse_root(&fusion, lfirst(cell), &columns, &names);
    program_set_outputs(program, columns);
    store_outputs(&fusion, program, names);
    assemble(&fusion, program);
    return program;
}
