#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "planner/chain/calls.h"
#include "planner/chain/join.h"
#include "planner/chain/operators.h"
#include "planner/expressions.h"
#include "planner/paths/grouping.h"
#include "planner/paths/windows/ordered_sets.h"
#include "types/builtins.h"

/* The device compares bytes, and knows about floats. Groups with other keys are merged again afterwards. */
static bool device_has_equality(const Node *key, Oid equality) {
    const KappaType *passed = type_for_passing(exprType(key));
    Oid collation = exprCollation(key);

    if (equality != lookup_type_cache(passed->base == VARCHAROID ? TEXTOID : passed->base, TYPECACHE_EQ_OPR)->eq_opr)
        return false;
    /* A declared length or scale leaves one way to write each value. */
    if ((passed->base == BPCHAROID || passed->base == NUMERICOID) && exprTypmod(key) < 0 &&
        !extracts_with_one_scale(key))
        return false;
    if (passed->base == NUMERICOID)
        return true;
    if (passed->is_opaque)
        return passed->base == OIDOID || passed->base == CHAROID || type_is_enum(passed->base);
    if (passed->kind == TYPE_TEXT)
        return OidIsValid(collation) && get_collation_isdeterministic(collation);
    return passed->kind != TYPE_STRUCT || passed->base == UUIDOID;
}

bool can_mark(const Node *key, Oid equality) {
    return getBaseType(exprType(key)) == NUMERICOID
               ? equality == lookup_type_cache(NUMERICOID, TYPECACHE_EQ_OPR)->eq_opr
               : device_has_equality(key, equality);
}

/* A column that is selected but not grouped by depends on the keys, so any of its group's values will do. */
static bool collect_values(Node *node, void *context) {
    DeviceRelation *relation = context;

    if (!node || list_member(relation->keys, node))
        return false;
    /* It is never evaluated, but PostgreSQL looks for its operands. A subquery there does not equal the key's. */
    if (IsA(node, GroupingFunc) && !relation->root->parse->groupingSets)
        return expression_tree_walker(node, collect_values, context);
    if (IsA(node, Aggref))
        relation->calls = list_append_unique(relation->calls, node);
    else if (is_node_value(node))
        relation->keys = lappend(relation->keys, node);
    else
        expression_tree_walker(node, collect_values, context);
    return false;
}

int key_flags(List *grouping, List *keys) {
    int flags = 0;
    ListCell *cell;

    foreach (cell, grouping) {
        const Node *key = list_nth(keys, foreach_current_index(cell));

        if (!device_has_equality(key, lfirst_node(SortGroupClause, cell)->eqop))
            flags |= AGGREGATE_HAS_LOOSE_KEYS;
        if (getBaseType(exprType(key)) == NUMERICOID)
            flags |= AGGREGATE_HAS_NUMERIC_KEYS;
    }
    return flags;
}

DeviceRelation describe_aggregation(PlannerInfo *root, RelOptInfo *grouped, List *grouping, List *columns,
                                    List *having) {
    DeviceRelation relation = {RELATION_AGGREGATE,
                               root,
                               grouped,
                               .rows = ((Path *)linitial(grouped->pathlist))->rows,
                               .grouping = grouping,
                               .keys = get_sortgrouplist_exprs(grouping, root->processed_tlist),
                               .conditions = having};

    relation.flags = key_flags(relation.grouping, relation.keys);
    collect_values((Node *)list_make2(columns, having), &relation);
    return relation;
}

const char *calls_refusal(List *calls, List **functions) {
    ListCell *cell;

    calls = copyObject(calls);
    foreach (cell, calls) {
        lfirst_node(Aggref, cell)->aggdistinct = NIL;
        if (is_sorted_below(lfirst(cell)))
            calls = foreach_delete_current(calls, cell);
    }
    return aggregates_refusal(calls, functions, true);
}

const char *unordered_calls_refusal(List *calls) {
    List *functions = NIL;
    ListCell *cell;

    calls = copyObject(calls);
    foreach (cell, calls)
        if (aggregate_is_cuda(lfirst_node(Aggref, cell)->aggfnoid))
            lfirst_node(Aggref, cell)->aggorder = NIL;
    return calls_refusal(calls, &functions);
}

bool is_aggregated_on_device(PlannerInfo *root) {
    const Query *query = root->parse;
    List *expressions = get_sortgrouplist_exprs(query->groupClause, root->processed_tlist);
    List *functions = NIL;
    List *calls = NIL;
    ListCell *cell;

    if (!query->hasAggs && !query->groupClause)
        return false;
    foreach (cell, pull_var_clause((Node *)list_make2(root->processed_tlist, query->havingQual),
                                   PVC_INCLUDE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS | PVC_INCLUDE_PLACEHOLDERS)) {
        const Aggref *call = lfirst(cell);

        if (!IsA(call, Aggref))
            continue;
        calls = lappend(calls, lfirst(cell));
        expressions = list_concat(expressions, get_tlist_exprs(call->args, true));
        expressions = call->aggfilter ? lappend(expressions, call->aggfilter) : expressions;
    }
    foreach (cell, expressions)
        if (!is_computed_above_join(root, lfirst(cell), true))
            return false;
    return !calls_refusal(calls, &functions);
}

bool may_stop_early_in(const PlannerInfo *root) {
    return root->tuple_fraction > 0 && root->parse->groupClause &&
           pathkeys_contained_in(root->sort_pathkeys, root->group_pathkeys);
}

static bool find_grouping_function(Node *node, void *unused) {
    return node && (IsA(node, GroupingFunc) || expression_tree_walker(node, find_grouping_function, NULL));
}

bool has_idle_grouping(const DeviceRelation *aggregation) {
    return !aggregation->root->parse->groupingSets &&
           find_grouping_function((Node *)list_make2(aggregation->rel->reltarget->exprs, aggregation->conditions),
                                  NULL);
}

const GroupingSetsPath *grouping_sets_path(const RelOptInfo *grouped) {
    ListCell *cell;

    foreach (cell, grouped->pathlist)
        if (IsA(lfirst(cell), GroupingSetsPath))
            return lfirst(cell);
    return NULL;
}

PathTarget *target_with_keys(const DeviceRelation *aggregation, List *others) {
    PathTarget *target = create_empty_pathtarget();
    ListCell *clause;
    ListCell *cell;

    forboth (cell, aggregation->keys, clause, aggregation->grouping)
        add_column_to_pathtarget(target, lfirst(cell), lfirst_node(SortGroupClause, clause)->tleSortGroupRef);
    foreach (cell, others)
        add_column_to_pathtarget(target, lfirst(cell), 0);
    return set_pathtarget_cost_width(aggregation->root, target);
}

Node *append_numbered(List **calls, Aggref *call) {
    call->aggno = call->aggtransno = list_length(*calls);
    *calls = lappend(*calls, call);
    return (Node *)call;
}

Node *computed_below(DeviceRelation *below, Node *expression) {
    int index;

    if (!expression || IsA(expression, Const))
        return expression;
    index = relation_add_key(below, expression);
    return list_nth(below->labels, index);
}

Aggref *call_over(DeviceRelation *below, const Aggref *original) {
    Aggref *call = copyObject((Aggref *)original);
    ListCell *cell;

    foreach (cell, call->args) {
        TargetEntry *argument = lfirst(cell);
        Node *value = (Node *)argument->expr;

        if (!call->aggdistinct)
            value = argument_for_device(call, value);
        if (!IsA(value, Var) && !IsA(value, Const))
            value = masked(value, call->aggfilter);
        argument->expr = (Expr *)computed_below(below, value);
    }
    call->aggfilter = (Expr *)computed_below(below, (Node *)call->aggfilter);
    return call;
}
