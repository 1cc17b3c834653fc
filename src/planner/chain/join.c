#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "codegen/join.h"
#include "plan/nodes.h"
#include "planner/chain/join.h"
#include "planner/chain/split.h"
#include "planner/statement.h"
#include "planner/unnest/failures.h"
#include "types/types.h"

/* For each row. A build row is copied twice, and entered with atomic instructions. */
#define PROBE_OPERATIONS 2
#define BUILD_OPERATIONS 8
#define OUTPUT_OPERATIONS 4

/* Estimates for joins are often too low, and a launch that lacks room is repeated. */
#define ESTIMATE_MARGIN 4

/* If a smaller share of the probe side has a partner, finding that out is cheaper than a slow condition. */
#define FEW_PARTNERS 0.1

/* An outer join's condition from WHERE sees the rows with their NULLs. */
static bool comes_after_join(const DeviceRelation *join, const RestrictInfo *condition) {
    return (IS_OUTER_JOIN(join->join_type) || join->join_type == JOIN_RIGHT_ANTI) &&
           RINFO_IS_PUSHED_DOWN(condition, join->rel->relids);
}

static bool starts_with_probe(const DeviceRelation *join, const RestrictInfo *condition) {
    return bms_is_subset(condition->left_relids, join->input->rel->relids) &&
           bms_is_subset(condition->right_relids, join->build->rel->relids);
}

static bool starts_with_build(const DeviceRelation *join, const RestrictInfo *condition) {
    return bms_is_subset(condition->left_relids, join->build->rel->relids) &&
           bms_is_subset(condition->right_relids, join->input->rel->relids);
}

/* Equal intervals can differ in their bytes, which the device would hash. */
bool is_join_key(const DeviceRelation *join, const RestrictInfo *condition) {
    return condition->can_join && OidIsValid(condition->hashjoinoperator) && !comes_after_join(join, condition) &&
           (starts_with_probe(join, condition) || starts_with_build(join, condition)) &&
           type_base(exprType(get_leftop(condition->clause))) != INTERVALOID;
}

static double key_selectivity(const RestrictInfo *key) {
    return key->norm_selec >= 0 ? Min(key->norm_selec, 1) : 1;
}

static double growth_of(const DeviceRelation *side) {
    return side->kind == RELATION_JOIN ? side->rows / Max(side->rel->rows, 1) : 1;
}

/*
 * PostgreSQL takes a join's keys for independent, which the columns of a compound key are not. Its estimate is then
 * thousands of times too low, and those rows would become the build side of each later join.
 */
double join_rows(const DeviceRelation *join) {
    double rows = join->rel->rows * growth_of(join->input) * growth_of(join->build);
    double least = 1;
    double all = 1;
    ListCell *cell;

    foreach (cell, join->restrictions) {
        if (is_join_key(join, lfirst(cell))) {
            least = Min(least, key_selectivity(lfirst(cell)));
            all *= key_selectivity(lfirst(cell));
        }
    }
    if (join->join_type == JOIN_INNER && all > 0)
        rows *= least / all;
    return Max(join->rel->rows, Min(rows, Max(join->input->rows, join->build->rows)));
}

/* The pairs with equal keys, or fewer where the search for a row ends at its first partner. */
static double pairs_tested(const DeviceRelation *join) {
    double pairs = join->input->rows * join->build->rows;
    int key_count = 0;
    ListCell *cell;

    foreach (cell, join->restrictions) {
        const RestrictInfo *condition = lfirst(cell);

        if (!is_join_key(join, condition))
            continue;
        key_count++;
        pairs *= key_selectivity(condition);
    }
    if (key_count == 0)
        return pairs;
    return join_only_marks(join->join_type) && key_count < list_length(join->restrictions) ? pairs : join->rows;
}

double join_operations(const DeviceRelation *join) {
    return PROBE_OPERATIONS * join->input->rows + BUILD_OPERATIONS * join->build->rows + pairs_tested(join) +
           OUTPUT_OPERATIONS * join->rows;
}

/* Between operators an array or a composite has another form than a function takes. */
static bool needs_only_columns(const Split *split) {
    ListCell *cell;

    foreach (cell, split->stage.below) {
        int index = foreach_current_index(cell);

        if (!IsA(lfirst(cell), Var) || !(bms_is_member(index, split->passing) || split_takes_array(split, index) ||
                                         travels_as_argument(lfirst(cell)) ||
                                         type_is_computed(exprType(lfirst(cell)), split->chain->has_fallback)))
            return false;
    }
    return true;
}

bool is_computed_above_join(PlannerInfo *root, Node *expression, bool has_fallback) {
    Chain chain = {.has_fallback = has_fallback};
    Split split = split_start(&chain, &(DeviceRelation){RELATION_JOIN, root}, false);

    split_value(&split, expression);
    return needs_only_columns(&split);
}

bool is_device_condition(PlannerInfo *root, RestrictInfo *condition) {
    Statement *statement = planned_statement();

    if (list_member_ptr(statement->device_conditions, condition))
        return true;
    if (!is_computed_above_join(root, (Node *)condition->clause, true))
        return false;
    statement->device_conditions = lappend(statement->device_conditions, condition);
    return true;
}

List *parts_for_postgres(PlannerInfo *root, List *expressions) {
    Chain chain = {.has_fallback = true};
    Split split = split_start(&chain, &(DeviceRelation){RELATION_JOIN, root}, false);
    List *parts = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        split_value(&split, lfirst(cell));
    foreach (cell, split.stage.below)
        if (!IsA(lfirst(cell), Var))
            parts = list_append_unique(parts, lfirst(cell));
    return parts;
}

/* From PostgreSQL 16 on, a Var also says which outer joins below it can make it NULL. */
Var *side_column(const DeviceRelation *side, const Var *column) {
    ListCell *cell;

    foreach (cell, side->rel->reltarget->exprs) {
        Var *own = lfirst(cell);

        if (IsA(own, Var) && own->varno == column->varno && own->varattno == column->varattno)
            return own;
    }
    return NULL;
}

static void add_condition(Split *split, Operator *op, const RestrictInfo *condition) {
    const DeviceRelation *join = split->base;
    Node *fused = split_compute(split, (Node *)condition->clause, NULL, false);

    if (comes_after_join(join, condition)) {
        op->joined_filters = lappend(op->joined_filters, fused);
    } else if (is_join_key(join, condition) && IsA(fused, OpExpr)) {
        bool is_in_order = starts_with_probe(join, condition);

        op->conditions = list_insert_nth(op->conditions, list_length(op->probe_keys), fused);
        op->probe_keys = lappend(op->probe_keys, is_in_order ? get_leftop(fused) : get_rightop(fused));
        op->build_keys = lappend(op->build_keys, is_in_order ? get_rightop(fused) : get_leftop(fused));
    } else {
        op->conditions = lappend(op->conditions, fused);
    }
}

JoinSplit join_split(Chain *chain, const DeviceRelation *relation, List *wanted) {
    Split split = split_start(chain, relation, false);
    JoinSplit join = {operator_create(OPERATOR_JOIN)};
    ListCell *cell;

    join.op->join_type = relation->join_type;
    foreach (cell, wanted)
        join.op->columns = lappend(join.op->columns, split_value(&split, lfirst(cell)));
    foreach (cell, relation->restrictions)
        add_condition(&split, join.op, lfirst(cell));
    chain->keeps_math |= split.stage.keeps_math;
    chain->uses_device_math |= split.stage.uses_device_math;
    if (!needs_only_columns(&split)) {
        chain->refusal = "PostgreSQL must compute an expression in a join";
        return join;
    }
    foreach (cell, split.stage.below) {
        Var *probed = side_column(relation->input, lfirst(cell));
        Var *own = probed ? probed : side_column(relation->build, lfirst(cell));
        List **side = probed ? &join.probe_columns : &join.build_columns;

        if (!own) {
            chain->refusal = "only PostgreSQL can compute one of its values";
            break;
        }
        join.columns = lappend(join.columns, column_for(&split, foreach_current_index(cell), (Node *)own));
        *side = list_append_unique(*side, llast(join.columns));
    }
    return join;
}

static bool only_picks_columns(const Operator *project) {
    ListCell *cell;

    foreach (cell, project->columns)
        if (!IsA(lfirst(cell), Var))
            return false;
    return true;
}

/* Where the column that a side was asked for is among the inputs of that side's projection, or among its outputs. */
static int place_of(const Node *column, List *asked, const Operator *project, bool is_merged) {
    int index = position_of(asked, column);

    return is_merged ? list_nth_node(Var, project->columns, index)->varattno - 1 : index;
}

static double expected_share(const DeviceRelation *relation, bool has_filters) {
    const DeviceRelation *probe = relation->input;
    double rows = has_filters && probe->kind == RELATION_SCAN ? Max(probe->rel->tuples, probe->rows) : probe->rows;
    double share = relation->rows / Max(rows, 1);

    return join_only_marks(relation->join_type) ? 0 : Max(share, Min(ESTIMATE_MARGIN * share, 1));
}

static bool is_slow_to_test(Node *node, void *unused) {
    if (node && IsA(node, Var))
        return type_is_collatable(exprType(node));
    return is_orclause(node) || expression_tree_walker(node, is_slow_to_test, NULL);
}

/* The conditions keep their order, and none may guard a key. One that can fail must see rows without a partner too. */
static void test_slow_conditions_last(Operator *op) {
    int key_count = list_length(op->probe_keys);
    int kept = 0;

    for (int i = 0; i < key_count; i++)
        if (!IsA(list_nth(op->probe_keys, i), Var))
            return;
    for (int i = 0; i < list_length(op->filters); i++)
        if (expression_can_fail(list_nth(op->filters, i)))
            kept = i + 1;
    while (kept < list_length(op->filters) && !is_slow_to_test(list_nth(op->filters, kept), NULL))
        kept++;
    for (int i = kept; i < list_length(op->filters); i++)
        op->conditions = list_insert_nth(op->conditions, key_count + i - kept, list_nth(op->filters, i));
    op->filters = list_truncate(list_copy(op->filters), kept);
}

Operator *join_connect(const JoinSplit *split, const DeviceRelation *relation, Operator *probe, Operator *build) {
    Operator *op = split->op;
    bool merges_probe = only_picks_columns(probe);
    bool skips_build =
        only_picks_columns(build) && !build->filters && build->input && build->input->kind == OPERATOR_JOIN;
    List **expressions[] = {&op->columns, &op->probe_keys, &op->build_keys, &op->conditions, &op->joined_filters};
    List *places = NIL;
    ListCell *cell;

    op->input = merges_probe ? probe->input : probe;
    op->inputs = merges_probe ? probe->inputs : vars_for(probe->columns);
    op->filters = merges_probe ? probe->filters : NIL;
    op->build = skips_build ? build->input : build;
    op->expected_share =
        makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
                  Float8GetDatum(expected_share(relation, op->filters != NIL)), false, FLOAT8PASSBYVAL);
    foreach (cell, split->columns)
        places = lappend_int(places, list_member(split->probe_columns, lfirst(cell))
                                         ? place_of(lfirst(cell), split->probe_columns, probe, merges_probe)
                                         : list_length(op->inputs) +
                                               place_of(lfirst(cell), split->build_columns, build, skips_build));
    for (size_t i = 0; i < lengthof(expressions); i++)
        *expressions[i] = renumbered(*expressions[i], places);
    if (op->join_type == JOIN_INNER && op->probe_keys && relation->rows < FEW_PARTNERS * relation->input->rows)
        test_slow_conditions_last(op);
    return op;
}
