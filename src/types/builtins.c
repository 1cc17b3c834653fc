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
#include "types/types.h"

/* A kernel searches a list from end to end, so past this PostgreSQL's hash table is the better way. */
#define MAX_LIST_LENGTH 128

bool plan_must_be_exact;

typedef struct Builtin { /* NOLINT(clang-analyzer-optin.performance.Padding): most entries leave out the last field */
    Oid oid;
    const char *function; /* in kappa::sql */
    bool is_inexact;      /* its last bits are the device's */
} Builtin;

/* clang-format off */
#define COMPARISONS_AS(prefix, suffix, before, after) \
    {F_##prefix##EQ##suffix, before "equal" after}, {F_##prefix##NE##suffix, before "unequal" after}, \
    {F_##prefix##LT##suffix, before "less" after}, {F_##prefix##LE##suffix, before "at_most" after}, \
    {F_##prefix##GT##suffix, before "greater" after}, {F_##prefix##GE##suffix, before "at_least" after}
#define COMPARISONS(prefix) COMPARISONS_AS(prefix, , "", "")
/* For values that are not ordered by their bits. */
#define POSITIONS(prefix, suffix) COMPARISONS_AS(prefix, suffix, "by_position<kappa::sql::", ">")
#define BINARY(operands, result) COMPARISONS(operands), \
    {F_##operands##PL, "add<" #result ">"}, {F_##operands##MI, "subtract<" #result ">"}, \
    {F_##operands##MUL, "multiply<" #result ">"}, {F_##operands##DIV, "divide<" #result ">"}
#define NUMBER(type, result) BINARY(type, result), \
    {F_##type##UM, "negate<" #result ">"}, {F_##type##UP, "cast<" #result ">"}, \
    {F_##type##ABS, "absolute<" #result ">"}, {F_ABS_##type, "absolute<" #result ">"}
#define INTEGER(type, result) NUMBER(type, result), \
    {F_##type##MOD, "modulo<" #result ">"}, {F_MOD_##type##_##type, "modulo<" #result ">"}, \
    {F_##type##AND, "bit_and<" #result ">"}, {F_##type##OR, "bit_or<" #result ">"}, \
    {F_##type##XOR, "bit_xor<" #result ">"}, {F_##type##NOT, "bit_not<" #result ">"}
#define CASTS(type, result, a, b, c, d) \
    {F_##type##_##a, "cast<" #result ">"}, {F_##type##_##b, "cast<" #result ">"}, \
    {F_##type##_##c, "cast<" #result ">"}, {F_##type##_##d, "cast<" #result ">"}
#define INEXACT(name, function) {F_##name, function, true}

static const Builtin builtins[] = {
    INTEGER(INT2, int16_t), INTEGER(INT4, int32_t), INTEGER(INT8, int64_t),
    NUMBER(FLOAT4, float), NUMBER(FLOAT8, double),
    BINARY(INT24, int32_t), BINARY(INT42, int32_t), BINARY(INT28, int64_t), BINARY(INT82, int64_t),
    BINARY(INT48, int64_t), BINARY(INT84, int64_t), BINARY(FLOAT48, double), BINARY(FLOAT84, double),
    COMPARISONS(BOOL),

    CASTS(INT2, int16_t, INT4, INT8, FLOAT4, FLOAT8),
    CASTS(INT4, int32_t, INT2, INT8, FLOAT4, FLOAT8),
    CASTS(INT8, int64_t, INT2, INT4, FLOAT4, FLOAT8),
    CASTS(FLOAT4, float, INT2, INT4, INT8, FLOAT8),
    CASTS(FLOAT8, double, INT2, INT4, INT8, FLOAT4),
    {F_INT4_BOOL, "cast<int32_t>"}, {F_BOOL_INT4, "cast<bool>"},

    {F_CEIL_FLOAT8, "ceil"}, {F_CEILING_FLOAT8, "ceil"}, {F_FLOOR_FLOAT8, "floor"}, {F_ROUND_FLOAT8, "round"},
    {F_TRUNC_FLOAT8, "trunc"}, {F_SIGN_FLOAT8, "sign"}, {F_SQRT_FLOAT8, "sqrt"}, {F_DSQRT, "sqrt"},
    {F_DEGREES, "degrees"}, {F_RADIANS, "radians"},

    INEXACT(EXP_FLOAT8, "exp"), INEXACT(LN_FLOAT8, "ln"), INEXACT(LOG_FLOAT8, "log10"), INEXACT(LOG10_FLOAT8, "log10"),
    INEXACT(POWER_FLOAT8_FLOAT8, "power"), INEXACT(POW_FLOAT8_FLOAT8, "power"), INEXACT(DPOW, "power"),
    INEXACT(CBRT, "cbrt"), INEXACT(DCBRT, "cbrt"),
    INEXACT(SIN, "sin"), INEXACT(COS, "cos"), INEXACT(TAN, "tan"), INEXACT(COT, "cot"),
    INEXACT(ASIN, "asin"), INEXACT(ACOS, "acos"), INEXACT(ATAN, "atan"), INEXACT(ATAN2, "atan2"),
    INEXACT(SINH, "sinh"), INEXACT(COSH, "cosh"), INEXACT(TANH, "tanh"),
    INEXACT(ASINH, "asinh"), INEXACT(ACOSH, "acosh"), INEXACT(ATANH, "atanh"),
#ifdef F_ERF
    INEXACT(ERF, "erf"), INEXACT(ERFC, "erfc"),
#endif

    COMPARISONS(DATE_), COMPARISONS(TIME_), COMPARISONS(TIMESTAMP_), COMPARISONS(TIMESTAMPTZ_),
    POSITIONS(DATE_, _TIMESTAMP), POSITIONS(TIMESTAMP_, _DATE), POSITIONS(INTERVAL_, ),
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
/* clang-format on */

static const Builtin *find_builtin(Oid function) {
    for (size_t i = 0; i < lengthof(builtins); i++)
        if (builtins[i].oid == function)
            return &builtins[i];
    return NULL;
}

bool builtin_is_exact(Oid function) {
    const Builtin *builtin = find_builtin(function);

    return !builtin || !builtin->is_inexact;
}

const char *builtin_function(Oid function) {
    const Builtin *builtin = find_builtin(function);

    return builtin && !(builtin->is_inexact && plan_must_be_exact) ? psprintf("kappa::sql::%s", builtin->function)
                                                                   : NULL;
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

    return from && to && from->kind == to->kind && strcmp(from->name, to->name) == 0;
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
