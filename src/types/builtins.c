/* The built-in functions and kinds of expression that run in a fused kernel. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "types/builtins.h"
#include "stored/device.h"
#include "codegen/generate.h"

/* A kernel searches a list from end to end, so past this PostgreSQL's hash table is the better way. */
#define MAX_LIST_LENGTH 128

typedef struct Builtin {
    const char *name;
    const char *function;
} Builtin;

/* An operator's function is named for its operands' types, and then its operation. */
static const char *const operand_prefixes[] = {"int2",    "int4",  "int8",  "int24",  "int28",      "int42",
                                               "int48",   "int82", "int84", "float4", "float8",     "float48",
                                               "float84", "bool",  "date_", "time_",  "timestamp_", "timestamptz_"};

static const Builtin comparisons[] = {{"eq", "equal"},   {"ne", "unequal"},  {"lt", "less"}, {"le", "at_most"},
                                      {"gt", "greater"}, {"ge", "at_least"}, {NULL, NULL}};

/* Comparisons of values that are not ordered by their bits. */
static const char *const position_comparisons[][2] = {
    {"date_", "_timestamp"}, {"timestamp_", "_date"}, {"interval_", ""}};

static const Builtin operations[] = {{"pl", "add"},      {"mi", "subtract"}, {"mul", "multiply"}, {"div", "divide"},
                                     {"mod", "modulo"},  {"um", "negate"},   {"up", "cast"},      {"abs", "absolute"},
                                     {"and", "bit_and"}, {"or", "bit_or"},   {"xor", "bit_xor"},  {"not", "bit_not"},
                                     {NULL, NULL}};

/* These and the operations are templates of their result's type. */
static const Builtin generic_functions[] = {{"abs", "absolute"}, {"mod", "modulo"}, {"int2", "cast"},
                                            {"int4", "cast"},    {"int8", "cast"},  {"float4", "cast"},
                                            {"float8", "cast"},  {"bool", "cast"},  {NULL, NULL}};

static const char *const exact_functions[] = {"ceil", "degrees", "floor", "radians", "round", "sign", "sqrt", "trunc"};

/* Their last bits are the device's. */
static const char *const inexact_functions[] = {"acos", "acosh", "asin",  "asinh", "atan", "atan2", "atanh",
                                                "cbrt", "cos",   "cosh",  "cot",   "erf",  "erfc",  "exp",
                                                "ln",   "log10", "power", "sin",   "sinh", "tan",   "tanh"};

static const Builtin math_synonyms[] = {{"ceiling", "ceil"}, {"dcbrt", "cbrt"}, {"dpow", "power"}, {"dsqrt", "sqrt"},
                                        {"log", "log10"},    {"pow", "power"},  {NULL, NULL}};

static const struct {
    Oid oid;
    const char *function;
} calendar_functions[] = {
    {F_DATE_PLI, "date_plus_days"},
    {F_DATE_MII, "date_minus_days"},
    {F_DATE_MI, "days_between"},
    {F_DATETIME_PL, "date_plus_time"},
    {F_TIMESTAMP_DATE, "date_to_timestamp"},
    {F_DATE_TIMESTAMP, "timestamp_to_date"},
    {F_TIME_TIMESTAMP, "timestamp_to_time"},
    {F_ISFINITE_DATE, "is_finite"},
    {F_ISFINITE_TIMESTAMP, "is_finite"},
    {F_ISFINITE_TIMESTAMPTZ, "is_finite"},
    {F_DATE_PL_INTERVAL, "shift_date<" HAS_INFINITE_INTERVALS ", 1>"},
    {F_DATE_MI_INTERVAL, "shift_date<" HAS_INFINITE_INTERVALS ", -1>"},
    {F_TIME_PL_INTERVAL, "shift_time<" HAS_INFINITE_INTERVALS ", 1>"},
    {F_TIME_MI_INTERVAL, "shift_time<" HAS_INFINITE_INTERVALS ", -1>"},
    {F_TIMESTAMP_PL_INTERVAL, "shift_timestamp<" HAS_INFINITE_INTERVALS ", 1>"},
    {F_TIMESTAMP_MI_INTERVAL, "shift_timestamp<" HAS_INFINITE_INTERVALS ", -1>"},
    {F_TIMESTAMP_MI, "timestamps_apart<" HAS_INFINITE_INTERVALS ">"},
    {F_TIMESTAMPTZ_MI, "timestamps_apart<" HAS_INFINITE_INTERVALS ">"},
    {F_TIME_MI_TIME, "times_apart"},
};

/* The entry whose name stands between this prefix and suffix. */
static const char *find(const Builtin *builtins, const char *name, const char *prefix, const char *suffix) {
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return NULL;
    name += strlen(prefix);
    while (builtins->name && (strncmp(name, builtins->name, strlen(builtins->name)) != 0 ||
                              strcmp(name + strlen(builtins->name), suffix) != 0))
        builtins++;
    return builtins->function;
}

static const char *find_operator(const Builtin *builtins, const char *name) {
    const char *found = NULL;

    for (size_t i = 0; !found && i < lengthof(operand_prefixes); i++)
        found = find(builtins, name, operand_prefixes[i], "");
    return found;
}

static const char *find_comparison(const char *name) {
    for (size_t i = 0; i < lengthof(position_comparisons); i++) {
        const char *found = find(comparisons, name, position_comparisons[i][0], position_comparisons[i][1]);

        if (found)
            return psprintf("by_position<kappa::sql::%s>", found);
    }
    return find_operator(comparisons, name);
}

static bool is_number(Oid type) {
    return type == BOOLOID || type == INT2OID || type == INT4OID || type == INT8OID || type == FLOAT4OID ||
           type == FLOAT8OID;
}

/* The same names serve numeric and other types, so the signature decides too. */
static const char *find_numerical(Oid function, const char *name) {
    const char *found;
    Oid *arguments;
    int count;
    Oid result = get_func_signature(function, &arguments, &count);

    for (int i = 0; i < count; i++)
        if (!is_number(arguments[i]))
            return NULL;
    if (!is_number(result))
        return NULL;
    if ((found = find_operator(operations, name)) || (found = find(generic_functions, name, "", "")))
        return psprintf("%s<%s>", found, cpp_type(type_lookup(result, -1)));
    if ((found = find(math_synonyms, name, "", "")))
        name = found;
    for (size_t i = 0; i < lengthof(exact_functions); i++)
        if (strcmp(name, exact_functions[i]) == 0)
            return name;
    for (size_t i = 0; i < lengthof(inexact_functions) && !plan_must_be_exact; i++)
        if (strcmp(name, inexact_functions[i]) == 0)
            return name;
    return NULL;
}

const char *builtin_function(Oid function) {
    const char *name = OidIsValid(function) && function < FirstGenbkiObjectId ? get_func_name(function) : NULL;
    const char *found = name ? find_comparison(name) : NULL;

    for (size_t i = 0; i < lengthof(calendar_functions); i++)
        if (calendar_functions[i].oid == function)
            found = calendar_functions[i].function;
    if (name && !found)
        found = find_numerical(function, name);
    return found ? psprintf("kappa::sql::%s", found) : NULL;
}

/* Planning fills in opfuncid only at its end. */
static bool operator_is_fusable(Oid operator) {
    return builtin_function(get_opcode(operator)) != NULL;
}

bool is_given_value(const Node *node) {
    if (IsA(node, ArrayExpr) && !((const ArrayExpr *)node)->multidims) {
        List *elements = ((const ArrayExpr *)node)->elements;

        for (int i = 0; i < list_length(elements); i++)
            if (!is_given_value(list_nth(elements, i)))
                return false;
        return true;
    }
    return IsA(node, Const) || (IsA(node, Param) && ((const Param *)node)->paramkind == PARAM_EXTERN);
}

bool is_current_time(const Node *node) {
    const OpExpr *operation = (const OpExpr *)node;
    Oid type = IsA(node, OpExpr) || IsA(node, SQLValueFunction) ? exprType(node) : InvalidOid;

    if (type != DATEOID && type != TIMESTAMPOID && type != TIMESTAMPTZOID)
        return IsA(node, FuncExpr) && ((const FuncExpr *)node)->funcid == F_NOW;
    return IsA(node, SQLValueFunction) ||
           (operation->opno < FirstGenbkiObjectId && is_current_time(linitial(operation->args)) &&
            IsA(llast(operation->args), Const));
}

static bool is_short_list(const Node *list) {
    ArrayType *array;

    if (!IsA(list, Const) || ((const Const *)list)->constisnull)
        return is_given_value(list);
    array = DatumGetArrayTypeP(((const Const *)list)->constvalue);
    return ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) <= MAX_LIST_LENGTH;
}

static bool list_is_fusable(const ScalarArrayOpExpr *test) {
    return is_short_list(lsecond(test->args)) && operator_is_fusable(test->opno) &&
           type_lookup(exprType(lsecond(test->args)), -1);
}

const char *text_comparison(Oid function) {
    return function == F_TEXTEQ ? "kappa::sql::equal" : function == F_TEXTNE ? "kappa::sql::unequal" : NULL;
}

bool text_test_is_fusable(const Node *node) {
    Oid collation = exprInputCollation(node);
    Oid opno = InvalidOid;

    if (IsA(node, OpExpr)) {
        opno = ((const OpExpr *)node)->opno;
    } else if (IsA(node, ScalarArrayOpExpr)) {
        const Node *list = lsecond(((const ScalarArrayOpExpr *)node)->args);

        if (exprType(list) == TEXTARRAYOID && is_short_list(list))
            opno = ((const ScalarArrayOpExpr *)node)->opno;
    }
    return text_comparison(get_opcode(opno)) && OidIsValid(collation) && get_collation_isdeterministic(collation);
}

/* A nested `CASE x WHEN`, a cast of an array and SQL/JSON have placeholders of their own. */
static bool find_case_value(Node *node, void *unused) {
    const CaseExpr *choice = node && IsA(node, CaseExpr) ? (CaseExpr *)node : NULL;

    if (node && is_sql_json(node))
        return false;
    if (choice && choice->arg)
        return find_case_value((Node *)choice->arg, NULL);
    if (node && IsA(node, ArrayCoerceExpr))
        return find_case_value((Node *)((ArrayCoerceExpr *)node)->arg, NULL);
    return node && (IsA(node, CaseTestExpr) || expression_tree_walker(node, find_case_value, NULL));
}

bool uses_case_value(const Node *node) {
    return find_case_value((Node *)node, NULL);
}

bool is_plain_operation(const Node *node) {
    return IsA(node, List) || IsA(node, OpExpr) || IsA(node, FuncExpr) || IsA(node, RelabelType) || is_notclause(node);
}

/* The value of `CASE x` exists only on the device, so all that leads to it must be there too. */
static bool find_unfusable_test(Node *node, void *unused) {
    return uses_case_value(node) && !IsA(node, CaseTestExpr) &&
           (!is_plain_operation(node) || !(IsA(node, List) || builtin_is_fusable(node)) ||
            expression_tree_walker(node, find_unfusable_test, NULL));
}

static bool case_is_fusable(const CaseExpr *choice) {
    if (choice->arg && !type_is_scalar(exprType((const Node *)choice->arg)))
        return false;
    for (int i = 0; i < list_length(choice->args); i++)
        if (choice->arg && find_unfusable_test((Node *)list_nth_node(CaseWhen, choice->args, i)->expr, NULL))
            return false;
    return type_is_scalar(choice->casetype);
}

static bool relabel_is_fusable(const RelabelType *relabel) {
    const KappaType *from = type_lookup(exprType((const Node *)relabel->arg), -1);
    const KappaType *to = type_lookup(relabel->resulttype, -1);

    return from && to && from->kind == to->kind && strcmp(cpp_type(from), cpp_type(to)) == 0;
}

/* Other values are costly to send, and packing fails for those that hold a NULL. */
static bool null_test_is_fusable(const NullTest *test) {
    const KappaType *type = type_lookup(exprType((const Node *)test->arg), -1);

    return type && (type->kind == TYPE_SCALAR || type->kind == TYPE_STRUCT);
}

bool builtin_is_fusable(const Node *node) {
    switch (nodeTag(node)) {
    case T_FuncExpr:
        return builtin_function(((const FuncExpr *)node)->funcid) != NULL;
    case T_OpExpr:
    case T_DistinctExpr:
    case T_NullIfExpr:
        return operator_is_fusable(((const OpExpr *)node)->opno);
    case T_ScalarArrayOpExpr:
        return list_is_fusable((const ScalarArrayOpExpr *)node);
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CaseWhen:
        return true;
    case T_CaseExpr:
        return case_is_fusable((const CaseExpr *)node);
    case T_CoalesceExpr:
    case T_MinMaxExpr:
        return type_is_scalar(exprType(node));
    case T_NullTest:
        return null_test_is_fusable((const NullTest *)node);
    case T_RelabelType:
        return relabel_is_fusable((const RelabelType *)node);
    default:
        return false;
    }
}
