#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "planner/expressions.h"
#include "planner/unnest/divisions.h"

static const Node *before_cast(const Node *node) {
    Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *)node)->funcid : InvalidOid;

    return function == F_NUMERIC_INT2 || function == F_NUMERIC_INT4 || function == F_NUMERIC_INT8
               ? linitial(((const FuncExpr *)node)->args)
               : node;
}

/* NULL unless it is a constant integer or numeric. */
static Numeric constant_number(const Node *node) {
    const Const *constant = (const Const *)before_cast(node);

    switch (IsA(constant, Const) && !constant->constisnull ? constant->consttype : InvalidOid) {
    case INT2OID:
        return int64_to_numeric(DatumGetInt16(constant->constvalue));
    case INT4OID:
        return int64_to_numeric(DatumGetInt32(constant->constvalue));
    case INT8OID:
        return int64_to_numeric(DatumGetInt64(constant->constvalue));
    case NUMERICOID:
        return DatumGetNumeric(constant->constvalue);
    default:
        return NULL;
    }
}

static int sign_of(Numeric number) {
    return DatumGetInt32(
        DirectFunctionCall2(numeric_cmp, NumericGetDatum(number), NumericGetDatum(int64_to_numeric(0))));
}

static bool is_zero(const Node *node) {
    Numeric number = constant_number(node);

    return number && sign_of(number) == 0;
}

/* The x of `x op 0`, if op is built in and has this estimator. */
static List *compared_with_zero(const Expr *condition, RegProcedure estimator) {
    const OpExpr *test = (const OpExpr *)condition;

    return IsA(test, OpExpr) && test->opno < FirstGenbkiObjectId && get_oprrest(test->opno) == estimator &&
                   is_zero(llast(test->args)) && is_node_value(linitial(test->args))
               ? list_make1(linitial(test->args))
               : NIL;
}

List *nonzero_if(const Expr *condition) {
    return list_concat(compared_with_zero(condition, F_SCALARGTSEL), compared_with_zero(condition, F_NEQSEL));
}

List *nonzero_unless(const Expr *condition) {
    return compared_with_zero(condition, F_EQSEL);
}

/* Floats can overflow, and so can an integer that is divided by -1. */
bool is_safe_division(const OpExpr *operation, const List *nonzero) {
    const Node *divisor = before_cast(llast(operation->args));
    Numeric constant = constant_number(divisor);

    switch (get_opcode(operation->opno)) {
    case F_NUMERIC_DIV:
        return (constant && sign_of(constant) != 0) || list_member(nonzero, divisor) ||
               (IsA(divisor, NullIfExpr) && ((const NullIfExpr *)divisor)->opno < FirstGenbkiObjectId &&
                is_zero(lsecond(((const NullIfExpr *)divisor)->args)));
    case F_INT24DIV:
    case F_INT4DIV:
    case F_INT4MOD:
    case F_INT84DIV:
    case F_INT8DIV:
    case F_INT8MOD:
        return constant && sign_of(constant) > 0;
    default:
        return false;
    }
}
