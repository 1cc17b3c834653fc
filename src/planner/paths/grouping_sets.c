#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "rewrite/rewriteManip.h"
#include "utils/typcache.h"

#include "compat.h"
#include "plan/nodes.h"
#include "plan/operator.h"
#include "planner/expressions.h"
#include "planner/paths/grouping.h"
#include "planner/paths/grouping_sets.h"
#include "protocol/steps.h"

const char *grouping_sets_refusal(const DeviceRelation *aggregation) {
    int key_count = list_length(aggregation->grouping);
    ListCell *cell;

    if (list_length(aggregation->root->parse->groupingSets) > KAPPA_MAX_SETS)
        return "the query has more than " CppAsString2(KAPPA_MAX_SETS) " grouping sets";
    /* The nodes above find a key by its expression, and would not look for a constant. */
    foreach (cell, aggregation->keys)
        if (foreach_current_index(cell) < key_count ? is_uniform(lfirst(cell)) || !is_repeatable(lfirst(cell))
                                                    : !IsA(lfirst(cell), GroupingFunc))
            return "with grouping sets, each selected column must be a key that depends only on the row";
    if (list_length(list_concat_unique(NIL, aggregation->keys)) < list_length(aggregation->keys))
        return "its grouping sets have one expression as two keys";
    return NULL;
}

/* The bits of the sets that have this key. By now a set is a list of the keys' references. */
static uint64 sets_with(const Query *query, Index key) {
    uint64 bits = 0;
    ListCell *cell;

    foreach (cell, query->groupingSets)
        bits |= (uint64)list_member_int(lfirst(cell), (int)key) << foreach_current_index(cell);
    return bits;
}

static uint64 all_sets(const Query *query) {
    int count = list_length(query->groupingSets);

    return count < KAPPA_MAX_SETS ? ((uint64)1 << count) - 1 : PG_UINT64_MAX;
}

static Expr *int4_constant(int32 value) {
    return (Expr *)makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(value), false, true);
}

static Expr *is_among(Var *set, uint64 bits) {
    return builtin_operation("<>", builtin_operation("&", set, int8_constant(bits)), int8_constant(0));
}

/* Its last argument has the lowest bit, which is set where that is not a key. */
static Expr *grouping_value(const Query *query, const GroupingFunc *call, Var *set) {
    Expr *value = NULL;
    ListCell *cell;

    foreach (cell, call->refs) {
        Expr *bit = int4_constant(1 << (list_length(call->refs) - 1 - foreach_current_index(cell)));
        CaseExpr *term = (CaseExpr *)make_case(
            NULL, is_among(set, all_sets(query) & ~sets_with(query, lfirst_int(cell))), (Node *)bit);

        term->defresult = int4_constant(0);
        value = value ? builtin_operation("|", value, term) : (Expr *)term;
    }
    return value;
}

static Node *key_in_set(DeviceRelation *expansion, Node *key, uint64 sets, Var *set) {
    Node *column = computed_below(expansion, before_grouping(expansion->root, key));

    return sets == all_sets(expansion->root->parse) ? column : masked(column, is_among(set, sets));
}

static SortGroupClause *clause_for_set(void) {
    const TypeCacheEntry *type = lookup_type_cache(INT8OID, TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);
    SortGroupClause *clause = makeNode(SortGroupClause);

    clause->eqop = type->eq_opr;
    clause->sortop = type->lt_opr;
    return clause;
}

void expand_sets(DeviceRelation *aggregation, List **labels) {
    const Query *query = aggregation->root->parse;
    const DeviceRelation *input = aggregation->input;
    int set_count = list_length(query->groupingSets);
    int key_count = list_length(aggregation->grouping);
    DeviceRelation *expansion = relation_create((DeviceRelation){RELATION_EXPAND, aggregation->root, input->rel, input,
                                                                 input->rows * set_count, .set_count = set_count});
    Var *set = own_column((Node *)int8_constant(0), 0, true);
    List *keys = NIL;
    List *calls = NIL;
    ListCell *cell;

    foreach (cell, aggregation->keys) {
        int index = foreach_current_index(cell);
        Index reference =
            index < key_count ? list_nth_node(SortGroupClause, aggregation->grouping, index)->tleSortGroupRef : 0;

        keys = lappend(keys, index < key_count ? key_in_set(expansion, lfirst(cell), sets_with(query, reference), set)
                                               : (Node *)grouping_value(query, lfirst(cell), set));
    }
    foreach (cell, aggregation->calls)
        calls = lappend(calls, call_over(expansion, lfirst(cell)));
    expansion->labels = lappend(expansion->labels, set);
    aggregation->input = expansion;
    aggregation->flags |= count_empty_sets(query) > 0 ? HAS_EMPTY_SET : 0;
    aggregation->grouping = lappend(list_copy(aggregation->grouping), clause_for_set());
    aggregation->keys = list_insert_nth(keys, key_count, set);
    aggregation->calls = calls;
    *labels = list_insert_nth(*labels, key_count, makeNullConst(INT8OID, -1, InvalidOid));
}

List *keys_of_empty_set(const DeviceRelation *original) {
    List *values = NIL;
    ListCell *cell;

    foreach (cell, original->keys) {
        const GroupingFunc *call = lfirst(cell);

        values =
            lappend(values, IsA(call, GroupingFunc) ? int4_constant((int32)((1U << list_length(call->refs)) - 1))
                                                    : (Expr *)makeNullConst(exprType(lfirst(cell)), -1, InvalidOid));
    }
    return list_insert_nth(values, list_length(original->grouping), int8_constant(0));
}

int count_empty_sets(const Query *query) {
    int count = 0;
    ListCell *cell;

    foreach (cell, query->groupingSets)
        count += lfirst(cell) == NIL;
    return count;
}
