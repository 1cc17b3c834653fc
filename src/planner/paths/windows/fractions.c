/*
 * A percentile of a constant array of fractions, as an array of one percentile for each. PostgreSQL lets such calls
 * share their sort, so its own plan is no slower for that.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "planner/expressions.h"
#include "planner/paths/hooks.h"
#include "planner/paths/windows/windows.h"

#define MOST_FRACTIONS 32

static Oid for_one_fraction(Oid aggregate) {
    switch (aggregate) {
    case F_PERCENTILE_CONT__FLOAT8_FLOAT8:
        return F_PERCENTILE_CONT_FLOAT8_FLOAT8;
    case F_PERCENTILE_CONT__FLOAT8_INTERVAL:
        return F_PERCENTILE_CONT_FLOAT8_INTERVAL;
    case F_PERCENTILE_DISC__FLOAT8_ANYELEMENT:
        return F_PERCENTILE_DISC_FLOAT8_ANYELEMENT;
    default:
        return InvalidOid;
    }
}

static bool is_not_literal(Node *node, void *unused) {
    return node && (IsA(node, Param) || IsA(node, Var) || IsA(node, SubLink) || IsA(node, Aggref) ||
                    expression_tree_walker(node, is_not_literal, NULL));
}

/* NULL unless it is a plain list of valid fractions. */
static ArrayType *constant_fractions(Node *argument) {
    const Const *constant = is_not_literal(argument, NULL) ? NULL : (Const *)eval_const_expressions(NULL, argument);
    ArrayType *array =
        constant && IsA(constant, Const) && !constant->constisnull ? DatumGetArrayTypeP(constant->constvalue) : NULL;

    if (!array || ARR_NDIM(array) != 1 || ARR_HASNULL(array) || *ARR_LBOUND(array) != 1 ||
        *ARR_DIMS(array) > MOST_FRACTIONS)
        return NULL;
    for (int i = 0; i < *ARR_DIMS(array); i++)
        if (!(((double *)ARR_DATA_PTR(array))[i] >= 0 && ((double *)ARR_DATA_PTR(array))[i] <= 1))
            return NULL;
    return array;
}

/* Without values the result is NULL, and not an array of NULLs. */
static Node *array_of_calls(const Aggref *original, ArrayType *fractions) {
    ArrayExpr *array = makeNode(ArrayExpr);

    array->array_typeid = original->aggtype;
    array->array_collid = original->aggcollid;
    array->element_typeid = get_element_type(original->aggtype);
    array->location = -1;
    for (int i = 0; i < *ARR_DIMS(fractions); i++) {
        Aggref *call = copyObject(unconstify(Aggref *, original));

        call->aggfnoid = for_one_fraction(original->aggfnoid);
        call->aggtype = array->element_typeid;
        linitial_oid(call->aggargtypes) = FLOAT8OID;
        call->aggdirectargs =
            list_make1(makeConst(FLOAT8OID, -1, InvalidOid, sizeof(double),
                                 Float8GetDatum(((double *)ARR_DATA_PTR(fractions))[i]), false, FLOAT8PASSBYVAL));
        array->elements = lappend(array->elements, call);
    }
    return masked((Node *)array, test_null(copyObject((Expr *)linitial(array->elements)), IS_NOT_NULL));
}

static Node *separate(Node *node, void *unused) {
    Aggref *call = node && IsA(node, Aggref) ? (Aggref *)node : NULL;
    ArrayType *fractions;

    if (!call || !OidIsValid(for_one_fraction(call->aggfnoid)))
        return node && IsA(node, Query) ? node : expression_tree_mutator(node, separate, NULL);
    if (checkExprHasSubLink(node) || contain_volatile_functions(node) ||
        !(fractions = constant_fractions(linitial(call->aggdirectargs))))
        return node;
    return array_of_calls(call, fractions);
}

pg_attribute_hot static bool has_array_call(Node *node, void *unused) {
    return node && (IsA(node, Aggref) ? OidIsValid(for_one_fraction(((Aggref *)node)->aggfnoid))
                                      : expression_tree_walker(node, has_array_call, NULL));
}

pg_attribute_hot void separate_fractions(Query *query) {
    ListCell *cell;

    check_stack_depth();
    if (query->hasAggs && has_array_call((Node *)query->targetList, NULL))
        query->targetList = (List *)separate((Node *)query->targetList, NULL);
    foreach (cell, query->rtable)
        if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_SUBQUERY)
            separate_fractions(lfirst_node(RangeTblEntry, cell)->subquery);
    foreach (cell, query->cteList)
        separate_fractions((Query *)lfirst_node(CommonTableExpr, cell)->ctequery);
}
