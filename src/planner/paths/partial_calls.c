#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "parser/parse_coerce.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "plan/nodes.h"
#include "planner/chain/join.h"
#include "planner/chain/split.h"
#include "planner/expressions.h"
#include "planner/paths/grouping.h"
#include "planner/paths/offload.h"
#include "planner/paths/partial_calls.h"
#include "settings.h"
#include "types/builtins.h"

/* Overflows for a float that is large enough to make PostgreSQL's avg overflow, which also adds up squares. */
#define OVERFLOW_FACTOR 1e170

/* Making a group on the device and unpacking it, in rows that PostgreSQL could have scanned. */
#define GROUP_COST_IN_ROWS 8

#define LEFT_ARGUMENT "PostgreSQL computes an aggregate's argument or FILTER"

static bool is_computed(const Division *division, Node *expression) {
    return !expression || is_computed_above_join(division->partial->root, expression, true);
}

void group_by(Division *division, Node *key, SortGroupClause *clause) {
    DeviceRelation *partial = division->partial;

    partial->keys = lappend(partial->keys, key);
    partial->grouping = lappend(partial->grouping, clause);
}

/* An expression could tell apart values that are equal, such as 1.0 and 1.00, or 0 and -0. */
static void group_by_exact_value(Division *division, Node *key) {
    Oid type = getBaseType(exprType(key));
    int position = position_of(division->partial->keys, key);
    SortGroupClause *clause =
        position < 0 ? makeNode(SortGroupClause) : list_nth(division->partial->grouping, position);

    if (position < 0) {
        const TypeCacheEntry *operators = lookup_type_cache(type, TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);

        clause->eqop = operators->eq_opr;
        clause->sortop = operators->lt_opr;
        group_by(division, key, clause);
    }
    division->is_impossible |= !OidIsValid(clause->sortop) || type == FLOAT4OID || type == FLOAT8OID ||
                               (key_flags(list_make1(clause), list_make1(key)) & AGGREGATE_HAS_LOOSE_KEYS);
}

static bool is_inexact(Oid function, void *unused) {
    return !builtin_is_exact(function);
}

/* A test that the device has, as in `v > 90 OR label ~ '9$'`, makes fewer groups than its columns would. */
static bool group_by_operands(Node *node, void *context) {
    Division *division = context;

    if (!node || is_uniform(node))
        return false;
    if (IsA(node, Var) || (!IsA(node, List) && !IsA(node, CaseWhen) && exprType(node) == BOOLOID &&
                           !uses_case_value(node) && is_computed(division, node)))
        group_by_exact_value(division, node);
    else if (is_node_value(node))
        division->is_impossible = true;
    else
        expression_tree_walker(node, group_by_operands, context);
    if (!kappa_device_math && check_functions_in_node(node, is_inexact, NULL))
        division->reasons = lappend(division->reasons, KEEPS_MATH);
    return false;
}

void leave_to_postgres(Division *division, Node *expression, const char *reason) {
    if (!expression)
        return;
    division->left = lappend(division->left, expression);
    if (reason)
        division->reasons = lappend(division->reasons, unconstify(char *, reason));
    if (is_repeatable(expression))
        group_by_operands(expression, division);
    else
        division->is_impossible = true;
}

/* PostgreSQL's estimate would go by the table's rows after all of its conditions. */
double count_partial_groups(const DeviceRelation *partial, const DeviceRelation *scan) {
    PlannerInfo *root = partial->root;
    RelOptInfo **place = &root->simple_rel_array[scan ? scan->rel->relid : 0];
    RelOptInfo *table = *place;
    double groups;

    *place = scan ? scan->rel : table;
    groups = estimate_num_groups(root, list_truncate(list_copy(partial->keys), list_length(partial->grouping)),
                                 partial->input->rows, NULL, NULL);
    *place = table;
    return groups;
}

Cost partial_groups_cost(const DeviceRelation *partial, const PathTarget *target) {
    QualCost tests;

    cost_qual_eval(&tests, partial->conditions, partial->root);
    return partial->rows * (GROUP_COST_IN_ROWS * cpu_tuple_cost + tests.per_tuple + target->cost.per_tuple);
}

static Node *cast_to(Oid type, void *value) {
    return coerce_to_target_type(NULL, value, exprType(value), type, -1, COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);
}

static Node *zero(Oid type) {
    return cast_to(type, makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(0), false, true));
}

static Node *or_zero(Node *value) {
    return make_coalesce(list_make2(value, zero(exprType(value))), InvalidOid);
}

/* A call of the same aggregate, with no FILTER. The argument is NULL for count(*). */
static Aggref *with_argument(const Aggref *original, Node *argument) {
    Aggref *call = copyObject(unconstify(Aggref *, original));

    call->args = argument ? list_make1(makeTargetEntry((Expr *)argument, 1, NULL, false)) : NIL;
    call->aggargtypes = argument ? list_make1_oid(exprType(argument)) : NIL;
    call->aggfilter = NULL;
    call->aggno = call->aggtransno = call->location = -1;
    return call;
}

static Aggref *call_of(Oid aggregate, Node *argument) {
    HeapTuple tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(aggregate));
    Aggref *call = makeNode(Aggref);

    call->aggfnoid = aggregate;
    call->aggtype = get_func_rettype(aggregate);
    call->aggtranstype = ((Form_pg_aggregate)GETSTRUCT(tuple))->aggtranstype;
    call->aggkind = AGGKIND_NORMAL;
    call->aggstar = !argument;
    return with_argument(call, argument);
}

/* Reals are added as float8, so that their sum is rounded once. */
static Aggref *sum_of(Node *argument) {
    Oid type = exprType(argument) == FLOAT4OID ? FLOAT8OID : getBaseType(exprType(argument));

    return call_of(LookupFuncName(list_make2(makeString("pg_catalog"), makeString("sum")), 1, &type, false), argument);
}

/* The cast comes last, as it would hide a CASE. */
static Aggref *widened(const Aggref *call, Node *argument) {
    return with_argument(call, call->aggfnoid == F_SUM_FLOAT8 ? cast_to(FLOAT8OID, argument) : argument);
}

static bool is_named(const Aggref *call, const char *name) {
    return strcmp(get_func_name(call->aggfnoid), name) == 0;
}

static bool ignores_repeats(const Aggref *call) {
    static const char *const names[] = {"min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or"};

    for (size_t i = 0; i < lengthof(names); i++)
        if (is_named(call, names[i]))
            return true;
    return false;
}

static Node *argument_of(const Aggref *call) {
    return call->args ? (Node *)linitial_node(TargetEntry, call->args)->expr : NULL;
}

/* NULL if the device can run all of the call. */
static const char *why_left(const Division *division, Aggref *call) {
    List *functions = NIL;
    const char *refusal = calls_refusal(list_make1(call), &functions);

    if (!refusal && !(is_computed(division, argument_of(call)) && is_computed(division, (Node *)call->aggfilter)))
        return LEFT_ARGUMENT;
    return refusal;
}

static Node *on_device(Division *division, Aggref *call) {
    division->partial->calls = list_append_unique(division->partial->calls, call);
    return (Node *)call;
}

/* For an argument that has one value in all the rows of a partial group. */
static Node *partial_of_value(Division *division, const Aggref *call, Node *value) {
    Node *rows;

    if (ignores_repeats(call))
        return value;
    rows = on_device(division, call_of(F_COUNT_, NULL));
    if (call->aggfnoid == F_COUNT_ANY)
        return masked(rows, test_null((Expr *)value, IS_NOT_NULL));
    division->is_impossible |= call->aggtype == INTERVALOID;
    return (Node *)builtin_operation("*", cast_to(call->aggtype, value), rows);
}

/* What the aggregate gives for a partial group. sum(CASE WHEN c THEN v END) becomes CASE WHEN c THEN sum(v) END. */
static Node *partial_result(Division *division, const Aggref *aggregate, Node *argument) {
    Aggref *call = widened(aggregate, argument);
    const char *reason = why_left(division, call);
    CaseExpr *choice;
    ListCell *cell;

    if (argument && IsA(argument, Const) && ((Const *)argument)->constisnull)
        return (Node *)makeNullConst(call->aggtype, -1, call->aggcollid);
    if (!reason)
        return on_device(division, call);
    if (!IsA(argument, CaseExpr)) {
        leave_to_postgres(division, argument, reason);
        return partial_of_value(division, call, argument);
    }
    choice = flat_copy_case((CaseExpr *)argument);
    choice->casetype = call->aggtype;
    choice->casecollid = call->aggcollid;
    leave_to_postgres(division, (Node *)choice->arg, reason);
    foreach (cell, choice->args) {
        CaseWhen *when = lfirst(cell);

        leave_to_postgres(division, (Node *)when->expr, reason);
        when->result = (Expr *)partial_result(division, aggregate, (Node *)when->result);
    }
    choice->defresult = (Expr *)partial_result(division, aggregate, (Node *)choice->defresult);
    return (Node *)choice;
}

/* PostgreSQL must not compute an argument for rows that the FILTER drops, so then it has the FILTER too. */
static Node *filtered_partial(Division *division, Aggref *call, Expr *filter) {
    Node *argument = argument_of(call);
    const char *reason;

    call->aggfilter = filter;
    if (!(reason = why_left(division, call))) {
        call = widened(call, argument);
        call->aggfilter = filter;
        return on_device(division, call);
    }
    leave_to_postgres(division, (Node *)filter, reason);
    return masked(partial_result(division, call, argument), filter);
}

static Node *total(Division *division, Aggref *call, Expr *filter) {
    return append_numbered(&division->combining, sum_of(filtered_partial(division, call, filter)));
}

/* Has the device fail, and PostgreSQL's own plan run, where that might overflow. */
static void watch_for_overflow(Division *division, Aggref *mean) {
    Const *factor = makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8), Float8GetDatum(OVERFLOW_FACTOR), false, true);
    Node *argument = argument_of(mean);

    division->is_impossible |= !is_computed(division, argument);
    on_device(division, call_of(F_MAX_FLOAT8, (Node *)builtin_operation("*", argument, factor)));
}

static Node *combined_mean(Division *division, Aggref *call) {
    Node *sum = total(division, sum_of(argument_of(call)), call->aggfilter);
    Node *rows = total(division, call_of(F_COUNT_ANY, argument_of(call)), call->aggfilter);
    ArrayExpr *state = makeNode(ArrayExpr);

    if (call->aggtype != FLOAT8OID)
        return (Node *)builtin_operation("/", sum, call->aggtype == INTERVALOID ? cast_to(FLOAT8OID, rows) : rows);
    if (call->aggfnoid == F_AVG_FLOAT8)
        watch_for_overflow(division, call);
    /* The final function, unlike a division, lets the mean underflow. A mean's sum starts from 0, and so is never -0.
     */
    state->array_typeid = FLOAT8ARRAYOID;
    state->element_typeid = FLOAT8OID;
    state->elements = list_make3(or_zero(cast_to(FLOAT8OID, rows)),
                                 builtin_operation("+", or_zero(sum), zero(FLOAT8OID)), zero(FLOAT8OID));
    return (Node *)makeFuncExpr(F_FLOAT8_AVG, FLOAT8OID, list_make1(state), InvalidOid, InvalidOid,
                                COERCE_EXPLICIT_CALL);
}

/* It sees each of its values in at least one partial group. */
static Node *combined_distinct(Division *division, Aggref *original) {
    const char *reason = why_left(division, original);
    Aggref *call = copyObject(original);

    leave_to_postgres(division, (Node *)list_make2(get_tlist_exprs(call->args, true), call->aggfilter), reason);
    forget_presorting(call);
    return append_numbered(&division->combining, call);
}

Node *combined_result(Division *division, Aggref *call) {
    bool is_builtin = call->aggfnoid < FirstNormalObjectId && call->aggkind == AGGKIND_NORMAL;
    Node *argument = argument_of(call);

    if (is_builtin && call->aggdistinct)
        return combined_distinct(division, call);
    if (is_builtin && !call->aggorder) {
        if (ignores_repeats(call))
            return append_numbered(
                &division->combining,
                with_argument(call, filtered_partial(division, with_argument(call, argument), call->aggfilter)));
        if (is_named(call, "count"))
            return or_zero(cast_to(INT8OID, total(division, with_argument(call, argument), call->aggfilter)));
        if (is_named(call, "sum") && call->aggtype != MONEYOID)
            return cast_to(call->aggtype, total(division, sum_of(argument), call->aggfilter));
        if (is_named(call, "avg"))
            return combined_mean(division, call);
    }
    division->is_impossible = true;
    return (Node *)call;
}
