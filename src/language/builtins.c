/* The built-in functions and kinds of expression that run in a fused kernel. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "language/builtins.h"
#include "language/generate.h"

/* A kernel searches a list from end to end, so past this PostgreSQL's hash table is the better way. */
#define MAX_LIST_LENGTH 128

typedef struct Builtin {
    const char *name;
    const char *function;
} Builtin;

/* An operator's function is named for its operands' types, and then its operation. */
static const char *const operand_prefixes[] = {"int2",    "int4",  "int8",  "int24",      "int28",       "int42",
                                               "int48",   "int82", "int84", "float4",     "float8",      "float48",
                                               "float84", "bool",  "date_", "timestamp_", "timestamptz_"};

static const Builtin comparisons[] = {{"eq", "equal"},   {"ne", "unequal"},  {"lt", "less"}, {"le", "at_most"},
                                      {"gt", "greater"}, {"ge", "at_least"}, {NULL, NULL}};

static const Builtin operations[] = {{"pl", "add"},     {"mi", "subtract"}, {"mul", "multiply"}, {"div", "divide"},
                                     {"mod", "modulo"}, {"um", "negate"},   {"abs", "absolute"}, {NULL, NULL}};

static const Builtin functions[] = {{"abs", "absolute"}, {"mod", "modulo"},  {"sqrt", "sqrt"},   {"dsqrt", "sqrt"},
                                    {"exp", "exp"},      {"ln", "ln"},       {"floor", "floor"}, {"ceil", "ceil"},
                                    {"ceiling", "ceil"}, {"round", "round"}, {"trunc", "trunc"}, {"sign", "sign"},
                                    {"int2", "cast"},    {"int4", "cast"},   {"int8", "cast"},   {"float4", "cast"},
                                    {"float8", "cast"},  {"bool", "cast"},   {NULL, NULL}};

static const char *find(const Builtin *builtins, const char *name) {
    while (builtins->name && strcmp(builtins->name, name) != 0)
        builtins++;
    return builtins->function;
}

static const char *find_operator(const Builtin *builtins, const char *name) {
    const char *found = NULL;

    for (size_t i = 0; !found && i < lengthof(operand_prefixes); i++) {
        size_t length = strlen(operand_prefixes[i]);

        if (strncmp(name, operand_prefixes[i], length) == 0)
            found = find(builtins, name + length);
    }
    return found;
}

static bool is_number(Oid type) {
    return type == BOOLOID || type == INT2OID || type == INT4OID || type == INT8OID || type == FLOAT4OID ||
           type == FLOAT8OID;
}

const char *builtin_function(Oid function) {
    const char *name = OidIsValid(function) && function < FirstGenbkiObjectId ? get_func_name(function) : NULL;
    const char *found;
    Oid *arguments;
    Oid result;
    int count;

    if (!name)
        return NULL;
    if ((found = find_operator(comparisons, name)))
        return psprintf("kappa::sql::%s", found);
    if (!(found = find_operator(operations, name)) && !(found = find(functions, name)))
        return NULL;

    /* The same names serve numeric, dates and others. */
    result = get_func_signature(function, &arguments, &count);
    for (int i = 0; i < count; i++)
        if (!is_number(arguments[i]))
            return NULL;
    return is_number(result) ? psprintf("kappa::sql::%s<%s>", found, cpp_type(type_lookup(result, -1))) : NULL;
}

static bool is_scalar(Oid oid) {
    const KappaType *type = type_lookup(oid, -1);

    return type && type->kind == TYPE_SCALAR;
}

/* Planning fills in opfuncid only at its end. */
static bool operator_is_fusable(Oid operator) {
    return builtin_function(get_opcode(operator)) != NULL;
}

static bool list_is_fusable(const ScalarArrayOpExpr *test) {
    const Const *list = lsecond(test->args);
    ArrayType *array;
    int length;

    if (!IsA(list, Const) || list->constisnull || !operator_is_fusable(test->opno) || !type_lookup(list->consttype, -1))
        return false;
    array = DatumGetArrayTypeP(list->constvalue);
    length = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
    return length > 0 && length <= MAX_LIST_LENGTH && !array_contains_nulls(array);
}

static bool relabel_is_fusable(const RelabelType *relabel) {
    const KappaType *from = type_lookup(exprType((const Node *)relabel->arg), -1);
    const KappaType *to = type_lookup(relabel->resulttype, -1);

    return from && to && from->kind == to->kind && strcmp(cpp_type(from), cpp_type(to)) == 0;
}

/* A composite is NULL if all its fields are, and only a function's own composites have a struct. */
static bool null_test_is_fusable(const NullTest *test) {
    const KappaType *type = type_lookup(exprType((const Node *)test->arg), -1);

    return type && (type->kind == TYPE_ARRAY ? type->element : type)->kind != TYPE_COMPOSITE;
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
        return !((const CaseExpr *)node)->arg && is_scalar(exprType(node));
    case T_CoalesceExpr:
    case T_MinMaxExpr:
        return is_scalar(exprType(node));
    case T_NullTest:
        return null_test_is_fusable((const NullTest *)node);
    case T_RelabelType:
        return relabel_is_fusable((const RelabelType *)node);
    default:
        return false;
    }
}
