#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parse_coerce.h"
#include "parser/parse_type.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "plan/nodes.h"
#include "planner/cache.h"
#include "planner/chain/join.h"
#include "planner/expressions.h"
#include "planner/paths/costs.h"
#include "planner/paths/device_path.h"
#include "planner/paths/grouping.h"
#include "planner/paths/late_conditions.h"
#include "planner/paths/lookup.h"
#include "planner/paths/offload.h"
#include "planner/paths/partial_calls.h"
#include "planner/paths/source.h"
#include "planner/unnest/failures.h"
#include "settings.h"

typedef struct Lookup {
    const DeviceRelation *scan; /* with all of the table's conditions */
    const DeviceRelation *rows; /* the probe side, whose distinct values are looked up */
    List *conditions;           /* RestrictInfo: PostgreSQL tests these for each value */
    List *trailing;             /* and the device these, for the rows that pass */
    List *expressions;          /* PostgreSQL computes these for each value */
} Lookup;

static List *columns_in(List *expressions) {
    return pull_var_clause((Node *)expressions, PVC_INCLUDE_PLACEHOLDERS);
}

/* NULL if a value of the columns would not decide the results. */
static DeviceRelation *distinct_values(const Lookup *lookup) {
    const DeviceRelation *rows = lookup->rows;
    DeviceRelation *values = relation_create((DeviceRelation){RELATION_AGGREGATE, rows->root, lookup->scan->rel, rows});
    Division division = {values};

    values->conditions = extract_actual_clauses(lookup->conditions, false);
    leave_to_postgres(&division, (Node *)list_concat_copy(values->conditions, lookup->expressions), NULL);
    /* A key can be a test, which the device then evaluates without the conditions that guard it. */
    if (division.is_impossible || !values->keys || expression_can_fail((Node *)values->keys) ||
        uses_cuda((Node *)division.left) || contain_subplans((Node *)division.left))
        return NULL;
    values->flags = key_flags(values->grouping, values->keys);
    values->rows = count_partial_groups(values, rows->deferred ? rows : NULL);
    return values;
}

/* PostgreSQL's own plan for the results. */
static Path *grouped_scan(const Lookup *lookup, const DeviceRelation *values, PathTarget *target) {
    Path *scan = heap_scan_path(lookup->scan, values->keys, lookup->trailing);
    List *grouping = copyObject(values->grouping);

    scan->pathtarget->sortgrouprefs = palloc(list_length(grouping) * sizeof(Index));
    for (int i = 0; i < list_length(grouping); i++)
        scan->pathtarget->sortgrouprefs[i] = list_nth_node(SortGroupClause, grouping, i)->tleSortGroupRef = i + 1;
    return (Path *)create_agg_path(values->root, values->rel, scan, target, AGG_HASHED, AGGSPLIT_SIMPLE, grouping, NIL,
                                   NULL, values->rows);
}

/* The values that pass the conditions, each with the expressions. NULL unless they are few, and come from the cache. */
static Path *results_path(const Lookup *lookup, const DeviceRelation *values) {
    PlannerInfo *root = values->root;
    PathRequest request = {values, values->rel, target_of(root, list_concat_copy(values->keys, lookup->expressions)),
                           .is_plain = true};
    Chain chain = request_chain(&request);
    Path *path;

    if (values->rows > MOST_DOWNLOADED_SHARE * lookup->rows->rows || chain.refusal || conditions_left_in_scan(&chain) ||
        scan_cached_share(root, chain.source->rel, chain.columns.expressions) < 0.5 ||
        plain_refusal(root, values->rel, &chain, false))
        return NULL;
    path = device_path(&request, &chain, grouped_scan(lookup, values, request.target));
    path->total_cost += partial_groups_cost(values, request.target);
    path->rows = clamp_row_est(path->rows * clauselist_selectivity(root, lookup->conditions, 0, JOIN_INNER, NULL));
    return path;
}

/* Any value of the type, to stand for NULL in a key. NULL for an enum, which need not have one. */
static Const *filler_for(Oid type, Oid collation) {
    Type entry = typeidType(type);
    char *text = type == UUIDOID ? "00000000000000000000000000000000" : "0";
    Const *filler = makeConst(type, -1, collation, typeLen(entry),
                              typeByVal(entry) ? 0 : stringTypeDatum(entry, text, -1), false, typeByVal(entry));

    ReleaseSysCache(entry);
    return type_is_enum(type) ? NULL : filler;
}

static Node *or_filler(Node *value, Const *filler) {
    Node *cast = coerce_to_target_type(NULL, value, exprType(value), filler->consttype, -1, COERCION_IMPLICIT,
                                       COERCE_IMPLICIT_CAST, -1);

    return make_coalesce(list_make2(cast, filler), filler->constcollid);
}

static bool add_equality(DeviceRelation *join, void *probed, void *built) {
    RestrictInfo *key = makeNode(RestrictInfo);

    key->clause = builtin_operation("=", probed, built);
    castNode(OpExpr, key->clause)->inputcollid = exprCollation(probed);
    key->can_join = true;
    key->hashjoinoperator = ((OpExpr *)key->clause)->opno;
    key->left_relids = join->input->rel->relids;
    key->right_relids = join->build->rel->relids;
    key->norm_selec = join->restrictions ? 1 : 1 / join->build->rows;
    join->restrictions = lappend(join->restrictions, key);
    return is_device_condition(join->root, key);
}

/* A NULL must find its partner too, unless that would be dropped or give NULL. Returns whether the device can do it. */
static bool add_key(DeviceRelation *join, Node *probed, Node *built, bool is_strict) {
    Const *filler;

    if (is_strict)
        return add_equality(join, probed, built);
    filler = filler_for(getBaseType(exprType(probed)), exprCollation(probed));
    return filler && add_equality(join, or_filler(probed, filler), or_filler(built, filler)) &&
           add_equality(join, test_null((Expr *)probed, IS_NULL), test_null((Expr *)built, IS_NULL));
}

/* Both sides have columns of one table, so this one gives them other names. */
static DeviceRelation *build_side(PlannerInfo *root, Path *results) {
    DeviceRelation *side = alias_of(relation_of_path(root, results, false), NIL, results->pathtarget->exprs);
    ListCell *cell;

    foreach (cell, side->keys)
        side->labels = lappend(side->labels, own_column(lfirst(cell), foreach_current_index(cell), true));
    side->rel = makeNode(RelOptInfo);
    side->rel->relids = bms_make_singleton(0);
    side->rel->reltarget = create_empty_pathtarget();
    side->rel->reltarget->exprs = side->labels;
    return side;
}

static bool is_not_strict(Oid function, void *unused) {
    return !func_strict(function);
}

/* contain_nonstrict_functions would overlook `x <> ALL ('{}')`, which holds for a NULL. */
static bool may_absorb_null(Node *node, void *unused) {
    if (!node || is_uniform(node) || IsA(node, Var))
        return false;
    return !(IsA(node, List) || IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, RelabelType) ||
             IsA(node, CoerceViaIO)) ||
           check_functions_in_node(node, is_not_strict, NULL) || expression_tree_walker(node, may_absorb_null, NULL);
}

/* Whether a NULL in any of the keys makes it NULL. */
static bool is_strict_in(Node *expression, List *keys) {
    return !may_absorb_null(expression, NULL) && !list_difference(keys, columns_in(list_make1(expression)));
}

/* `columns` are the table's that the operators above may ask for. */
static DeviceRelation *join_to_results(const Lookup *lookup, List *columns) {
    const DeviceRelation *scan = lookup->scan;
    const DeviceRelation *values = distinct_values(lookup);
    Path *results = values ? results_path(lookup, values) : NULL;
    DeviceRelation *join;
    bool is_strict = true;
    ListCell *label;
    ListCell *cell;

    if (!results)
        return NULL;
    join = relation_create((DeviceRelation){RELATION_JOIN, scan->root, scan->rel,
                                            with_columns(lookup->rows, list_concat(columns_in(values->keys), columns)),
                                            scan->rows, .build = build_side(scan->root, results),
                                            .join_type = lookup->expressions ? JOIN_LEFT : JOIN_SEMI});
    foreach (cell, lookup->expressions ? lookup->expressions : list_make1(values->conditions))
        is_strict = is_strict && is_strict_in(lfirst(cell), values->keys);
    forboth (cell, values->keys, label, join->build->labels)
        if (!add_key(join, lfirst(cell), lfirst(label), is_strict))
            return NULL;
    join->restrictions = list_concat(join->restrictions, lookup->trailing);
    /* Finding the values takes about as long as reading the probe side. */
    join->cost = 2 * results->total_cost - START_COST + JOIN_START_COST + join_operations(join) * operation_cost(true);
    return join;
}

static Cost cheapest_cost(const RelOptInfo *rel) {
    Cost alone = ((const Path *)linitial(rel->pathlist))->total_cost;

    return rel->partial_pathlist ? Min(alone, ((const Path *)linitial(rel->partial_pathlist))->total_cost) : alone;
}

bool keep_lookup_of_conditions(const DeviceRelation *scan, bool has_rival) {
    Lookup lookup = {scan, filtered_early(scan, scan->rel->reltarget->exprs, false)};
    DeviceRelation *join;

    if (!lookup.rows)
        return false;
    lookup.conditions = list_copy(lookup.rows->deferred);
    while (lookup.conditions && is_device_condition(scan->root, llast(lookup.conditions))) {
        lookup.trailing = lcons(llast(lookup.conditions), lookup.trailing);
        lookup.conditions = list_delete_last(lookup.conditions);
    }
    if (may_fail_needlessly(scan, lookup.conditions) ||
        !(join = join_to_results(&lookup, columns_in(extract_actual_clauses(lookup.trailing, false)))) ||
        ((kappa_offload != OFFLOAD_ALWAYS || has_rival) && join->cost >= cheapest_cost(scan->rel)))
        return false;
    join->alternative = scan;
    relation_keep(join);
    note_not_offloaded(scan->root, LEAVES_CONDITION);
    return true;
}

/* What the aggregation evaluates for every row. */
static List *unguarded_operands(const DeviceRelation *aggregation) {
    List *operands = list_copy(aggregation->keys);
    ListCell *cell;

    foreach (cell, aggregation->calls) {
        const Aggref *call = lfirst(cell);

        operands =
            list_concat(operands, call->aggfilter ? list_make1(call->aggfilter) : get_tlist_exprs(call->args, true));
    }
    return operands;
}

const DeviceRelation *lookup_of_operands(const DeviceRelation *aggregation, const DeviceRelation *rows) {
    PlannerInfo *root = aggregation->root;
    Lookup lookup = {is_lookup(rows) ? rows->alternative : rows, rows};
    const DeviceRelation *join;
    List *columns;

    if (lookup.scan->kind != RELATION_SCAN || !reads_cached_table(root) || root->parse->groupingSets ||
        !(lookup.expressions = parts_for_postgres(root, unguarded_operands(aggregation))))
        return NULL;
    if (root->qual_security_level > 0 || !may_offload(root, aggregation->rel) ||
        (may_stop_early_in(root) && expression_can_fail((Node *)lookup.expressions)) ||
        uses_cuda((Node *)extract_actual_clauses(rows->rel->baserestrictinfo, false)))
        return NULL;
    columns = pull_var_clause((Node *)list_concat_copy(aggregation->keys, aggregation->calls),
                              PVC_RECURSE_AGGREGATES | PVC_INCLUDE_PLACEHOLDERS);
    if (!(join = join_to_results(&lookup, columns)))
        return NULL;
    return alias_of(join, list_concat_copy(lookup.expressions, columns),
                    list_concat(list_copy_tail(join->build->labels,
                                               list_length(join->build->labels) - list_length(lookup.expressions)),
                                columns));
}
