#include "postgres.h"

#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "functions/aggregate.h"
#include "planner/paths/citus.h"

bool is_citus_wrapper(const Aggref *call) {
    const char *name;
    Oid citus;

    if (call->aggfnoid < FirstNormalObjectId || list_length(call->args) != 2)
        return false;
    name = get_func_name(call->aggfnoid);
    if (strcmp(name, "worker_partial_agg") != 0 && strcmp(name, "worker_binary_partial_agg") != 0)
        return false;
    citus = get_extension_oid("citus", true);
    return OidIsValid(citus) && citus == getExtensionOfObject(ProcedureRelationId, call->aggfnoid);
}

/* A quick look at a query level, which may also find a namesake. */
pg_attribute_hot static bool has_citus_wrapper(const PlannerInfo *root) {
    ListCell *cell;

    foreach (cell, root->aggtransinfos) {
        const AggTransInfo *state = lfirst(cell);

        if (state->transfn_oid >= FirstNormalObjectId &&
            strcmp(get_func_name(state->transfn_oid), "worker_partial_agg_sfunc") == 0)
            return true;
    }
    return false;
}

/* Any role can call the wrapper, so whatever it would refuse is left to it. */
static bool may_run_directly(Oid function) {
    const KappaAggregate *aggregate;
    const char *refusal;

    if (function < FirstNormalObjectId || !get_func_name(function) || get_func_prokind(function) != PROKIND_AGGREGATE)
        return false;
    aggregate = aggregate_lookup(function, &refusal);
    return aggregate && aggregate->kind == STATE_USER && OidIsValid(aggregate->combine) && may_execute(function);
}

/* Any call but a wrapper is returned as it is. */
static Aggref *without_citus_wrapper(Aggref *call) {
    const Const *function;
    Expr *argument;
    List *arguments;
    Aggref *inner;
    Oid *types;
    int count;

    if (!is_citus_wrapper(call) || call->aggorder || call->aggdistinct)
        return call;
    function = (const Const *)linitial_node(TargetEntry, call->args)->expr;
    if (!IsA(function, Const) || function->constisnull || !may_run_directly(DatumGetObjectId(function->constvalue)))
        return call;

    inner = copyObject(call);
    inner->aggfnoid = DatumGetObjectId(function->constvalue);
    inner->aggtype = get_func_signature(inner->aggfnoid, &types, &count);
    inner->args = inner->aggargtypes = NIL;
    /* Several arguments come as a row. */
    argument = lsecond_node(TargetEntry, call->args)->expr;
    arguments = count > 1 && IsA(argument, RowExpr) ? ((RowExpr *)argument)->args : list_make1(argument);
    if (list_length(arguments) != count)
        return call;
    for (int i = 0; i < count; i++) {
        if (exprType(list_nth(arguments, i)) != types[i])
            return call;
        inner->args = lappend(inner->args, makeTargetEntry(list_nth(arguments, i), (AttrNumber)(i + 1), NULL, false));
        inner->aggargtypes = lappend_oid(inner->aggargtypes, types[i]);
    }
    return inner;
}

static bool find_wrapped_cuda(Node *node, void *unused) {
    if (node && IsA(node, Aggref))
        return aggregate_is_cuda(without_citus_wrapper((Aggref *)node)->aggfnoid);
    return expression_tree_walker(node, find_wrapped_cuda, NULL);
}

pg_attribute_hot bool citus_wraps_cuda(const PlannerInfo *root) {
    return has_citus_wrapper(root) && find_wrapped_cuda((Node *)root->processed_tlist, NULL);
}

List *unwrap_citus_calls(DeviceRelation *aggregation) {
    List *wrapped = aggregation->calls;
    ListCell *cell;

    if (aggregation->root->parse->groupingSets || !has_citus_wrapper(aggregation->root))
        return NIL;
    aggregation->calls = NIL;
    foreach (cell, wrapped)
        aggregation->calls = lappend(aggregation->calls, without_citus_wrapper(lfirst(cell)));
    return equal(aggregation->calls, wrapped) ? NIL : wrapped;
}

Expr *citus_result(const Aggref *wrapper, Expr *state) {
    bool is_varlena;
    Oid writer;

    (wrapper->aggtype == BYTEAOID ? getTypeBinaryOutputInfo : getTypeOutputInfo)(exprType((Node *)state), &writer,
                                                                                 &is_varlena);
    return (Expr *)makeFuncExpr(writer, wrapper->aggtype, list_make1(state), InvalidOid, InvalidOid,
                                COERCE_EXPLICIT_CALL);
}
