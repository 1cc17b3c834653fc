#include "postgres.h"

#include <float.h>

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "utils/fmgroids.h"

#include "planner/expressions.h"
#include "planner/routines.h"
#include "planner/chain/as_of.h"
#include "planner/chain/calls.h"
#include "planner/chain/join.h"
#include "planner/chain/made_keys.h"
#include "planner/chain/sets.h"
#include "planner/chain/sides.h"
#include "planner/chain/split.h"
#include "planner/chain/operators.h"
#include "planner/chain/window.h"
#include "planner/tables.h"

/* Packing so many bytes of a row takes about as long as PostgreSQL needs to test it. */
#define BYTES_WORTH_A_TEST 32

static Operator *aggregate_operator(Chain *chain, const DeviceRelation *relation, bool is_top);
static Operator *join_operator(Chain *chain, const DeviceRelation *relation, List *wanted);

static Node *without_relabeling(Node *node) {
    return IsA(node, RelabelType) ? without_relabeling((Node *)((RelabelType *)node)->arg) : node;
}

/* Makes the operator for a base on the device, and returns its output in the terms of translated expressions. */
static List *build_input(Split *split, Operator *op) {
    const DeviceRelation *base = split->base;
    List *passing = NIL;
    List *values = NIL;
    ListCell *cell;

    if (base->kind == RELATION_JOIN) {
        foreach (cell, split->stage.below)
            if (IsA(without_relabeling(lfirst(cell)), Var))
                passing = list_append_unique(
                    passing, column_for(split, foreach_current_index(cell), without_relabeling(lfirst(cell))));
        op->input = (base->as_of_tests ? as_of_operator : join_operator)(split->chain, base, passing);
        return passing;
    }
    if (base->kind == RELATION_UNION) {
        op->input = union_operator(split->chain, base, split->stage.below);
        return split->stage.below;
    }
    if (base->kind == RELATION_EXPAND || base->kind == RELATION_MARK) {
        op->input = adding_operator(split->chain, base);
        return base->labels;
    }
    foreach (cell, call_columns(base))
        values = lappend(values, device_value(lfirst(cell), split->chain->has_fallback));
    if (list_member_ptr(values, NULL)) {
        split->chain->refusal = "an aggregate's result is not a plain number on the device";
        return NIL;
    }
    if (base->kind == RELATION_AGGREGATE) {
        op->input = aggregate_operator(split->chain, base, false);
        if (base->flags & HAS_EMPTY_SET)
            require_rows(split->chain, op->input);
        return list_concat_copy(base->keys, values);
    }
    passing = window_passing(base, split->stage.below, values);
    op->input = window_operator(split->chain, base, passing);
    return list_concat(passing, values);
}

static double operations_for_row(PlannerInfo *root, const Operator *op) {
    List *expressions = list_copy(op->filters);
    QualCost cost;
    ListCell *cell;

    foreach (cell, op->columns)
        expressions = lappend(expressions, IsA(lfirst(cell), Aggref) ? lfirst_node(Aggref, cell)->args : lfirst(cell));
    cost_qual_eval(&cost, expressions, root);
    return 1 + (cost.per_tuple - routine_discount((Node *)expressions)) / Max(cpu_operator_cost, DBL_MIN);
}

/* A scan's estimate is of the rows that pass its conditions. A chain with cuda calls is meant to win regardless. */
static double rows_read(const Split *split) {
    const DeviceRelation *base = split->base;

    return split->chain->is_plain && base->kind == RELATION_SCAN && split->chain->taken
               ? Max(base->rel->tuples, base->rows)
               : base->rows;
}

/* Gives the operator its filters and its input. */
static Operator *connect(Split *split, Operator *op) {
    Chain *chain = split->chain;
    List *positions = NIL;
    List *given;
    ListCell *cell;

    op->filters = split->stage.filters;
    chain->operations += rows_read(split) * operations_for_row(split->base->root, op);
    chain->keeps_math |= split->stage.keeps_math;
    chain->uses_device_math |= split->stage.uses_device_math;
    chain->has_unsafe_uniform |= split->stage.has_unsafe_uniform;
    if (is_source(split->base)) {
        chain->source = split->base;
        chain->columns = (Columns){split->stage.below, split->passing};
        op->inputs = vars_for(split->stage.below);
        return op;
    }
    given = chain->refusal ? NIL : build_input(split, op);
    foreach (cell, split->stage.below) {
        int index = foreach_current_index(cell);
        bool is_joined_array = split->base->kind == RELATION_JOIN && split_takes_array(split, index);
        Node *column = is_joined_array ? column_for(split, index, without_relabeling(lfirst(cell))) : lfirst(cell);

        while (position_of(given, column) < 0 && IsA(column, RelabelType))
            column = (Node *)((RelabelType *)column)->arg;
        positions = lappend_int(positions, position_of(given, column));
        if (!chain->refusal && (llast_int(positions) < 0 || !(bms_is_member(index, split->passing) || is_joined_array ||
                                                              travels_as_argument(column) ||
                                                              type_is_computed(exprType(column), chain->has_fallback))))
            chain->refusal = "PostgreSQL must compute an expression between two of its operators";
    }
    if (chain->refusal)
        return op;
    op->inputs = vars_for(given);
    op->filters = renumbered(op->filters, positions);
    op->columns = renumbered(op->columns, positions);
    return op;
}

static bool type_is_number(Oid type, bool has_fallback) {
    return type_is_computed(type, has_fallback) && !type_is_variable(type_for_computing(type));
}

/* Whether the rows that a scan's conditions remove would be costly to pack. */
static bool has_long_columns(const Split *split, bool counts_passing) {
    const RelOptInfo *rel = split->base->rel;
    PathTarget *columns;

    if (split->base->kind != RELATION_SCAN || !rel->baserestrictinfo)
        return false;
    columns = create_empty_pathtarget();
    for (int i = 0; i < list_length(split->stage.below); i++)
        if ((counts_passing || !bms_is_member(i, split->passing)) &&
            !type_is_number(exprType(list_nth(split->stage.below, i)), split->chain->has_fallback))
            add_column_to_pathtarget(columns, list_nth(split->stage.below, i), 0);
    return columns->exprs && (!keeps_values_inline(split->base->root, rel) ||
                              set_pathtarget_cost_width(split->base->root, columns)->width *
                                      (1 - rel->rows / Max(rel->tuples, rel->rows)) >
                                  BYTES_WORTH_A_TEST);
}

static Operator *project_operator(Chain *chain, const DeviceRelation *input, List *expressions, bool is_top) {
    Operator *op = operator_create(OPERATOR_PROJECT);
    Split split = split_start(chain, input, false);
    ListCell *cell;

    foreach (cell, expressions)
        op->columns = lappend(op->columns, split_value(&split, split_translate(&split, lfirst(cell))));
    split_conditions(&split, !is_top && has_long_columns(&split, true));
    return connect(&split, op);
}

static Operator *project_input(Chain *chain, const DeviceRelation *input, List *expressions) {
    return project_operator(chain, input, expressions, false);
}

static Operator *join_operator(Chain *chain, const DeviceRelation *relation, List *wanted) {
    JoinSplit split = join_split(chain, relation, wanted);
    Chain *side = side_start(chain);
    Operator *probe;

    check_stack_depth();
    if (chain->refusal)
        return NULL;
    probe = project_input(chain, relation->input, split.probe_columns);
    side->top = project_input(side, relation->build, split.build_columns);
    side_add(chain, side);
    if (chain->refusal)
        return NULL;
    chain->operations += join_operations(relation);
    return join_connect(&split, relation, probe, side->top);
}

/* count takes any type, and needs to know only whether there is a value. */
Node *argument_for_device(const Aggref *call, Node *argument) {
    if (call->aggfnoid != F_COUNT_ANY || type_is_scalar(exprType(argument)))
        return argument;
    return masked(makeBoolConst(true, false), test_null((Expr *)argument, IS_NOT_NULL));
}

static Aggref *split_call(Split *split, const Aggref *original, bool is_top) {
    Aggref *call =
        is_top ? before_final(original) : (Aggref *)device_value((Expr *)original, split->chain->has_fallback);
    Expr *filter = (Expr *)split_translate(split, (Node *)original->aggfilter);
    bool is_cuda = aggregate_is_cuda(call->aggfnoid);
    int columns = list_length(split->stage.below);
    ListCell *cell;

    foreach (cell, call->args) {
        TargetEntry *argument = lfirst(cell);
        Node *value = split_translate(split, (Node *)argument->expr);

        argument->expr = (Expr *)split_compute(split, argument_for_device(call, value), filter, is_cuda);
    }
    for (; !is_repeatable((Node *)filter) && columns < list_length(split->stage.below); columns++)
        if (!is_node_value(list_nth(split->stage.below, columns)))
            split->chain->refusal = "a FILTER that cannot be repeated guards work for PostgreSQL";
    call->aggfilter = (Expr *)split_compute(split, (Node *)filter, NULL, false);
    return call;
}

static List *numbered_from(List *clauses, int first) {
    ListCell *cell;

    clauses = copyObject(clauses);
    foreach (cell, clauses)
        lfirst_node(SortGroupClause, cell)->tleSortGroupRef = first + foreach_current_index(cell);
    return clauses;
}

static Operator *aggregate_operator(Chain *chain, const DeviceRelation *relation, bool is_top) {
    Operator *op = operator_create(OPERATOR_AGGREGATE);
    Split split = split_start(chain, relation->input, true);
    const char *refusal;
    ListCell *cell;

    op->flags = relation->flags;
    op->expected_groups = (int)Min(relation->rows, PG_INT32_MAX);
    op->grouping = numbered_from(relation->grouping, 0);
    if ((op->flags & AGGREGATE_HAS_NUMERIC_KEYS) && !chain->has_fallback)
        op->flags |= AGGREGATE_HAS_LOOSE_KEYS;
    if ((op->flags & AGGREGATE_HAS_LOOSE_KEYS) && !is_top)
        chain->refusal = "PostgreSQL must compare the keys of an aggregation";
    if ((refusal = aggregates_refusal(relation->calls, &split.stage.functions, chain->has_fallback))) {
        chain->refusal = refusal;
        return op;
    }
    foreach (cell, relation->keys)
        op->columns = lappend(op->columns, split_value(&split, split_translate(&split, lfirst(cell))));
    foreach (cell, relation->calls)
        op->columns = lappend(op->columns, split_call(&split, lfirst(cell), is_top));
    split_conditions(&split, has_long_columns(&split, false));
    return with_made_keys_below(connect(&split, op));
}

static void rank_by_last_column(Operator *project, const DeviceRelation *relation) {
    project->flags = relation->flags;
    project->first_rows = relation->first_rows;
    project->order = relation->order;
    project->rank_key = llast(project->columns);
    project->columns = list_delete_last(project->columns);
}

Chain chain_build(const DeviceRelation *relation, List *wanted, ChainKind kind) {
    Chain chain = {kind != CHAIN_FINAL, project_input, kind == CHAIN_PLAIN, has_several_sources(relation)};

    if (relation->kind == RELATION_ALIAS) {
        chain.labels = relation->labels;
        chain.top = aggregate_operator(&chain, relation->input, true);
    } else if (relation->kind == RELATION_AGGREGATE) {
        chain.labels = list_concat_copy(relation->keys, relation->calls);
        chain.top = aggregate_operator(&chain, relation, true);
    } else if (relation->kind == RELATION_WINDOW) {
        chain.top = top_window_operator(&chain, relation, wanted);
    } else if (relation->kind == RELATION_JOIN) {
        chain.labels = wanted;
        chain.top = join_operator(&chain, relation, wanted);
    } else {
        chain.labels = wanted;
        chain.top = project_operator(&chain, relation->input, list_concat_copy(wanted, relation->keys), true);
        if (relation->first_rows > 0)
            rank_by_last_column(chain.top, relation);
    }
    if (chain.refusal)
        chain.top = NULL;
    else
        order_sides(&chain);
    return chain;
}

bool stays_on_device(const DeviceRelation *relation) {
    return !chain_build(projection_of(relation, relation->rel), relation->rel->reltarget->exprs, CHAIN_PLAIN).refusal;
}

/* A lone aggregation spills, and rows that are in order run in batches. */
bool chain_may_give_up(const Chain *chain) {
    return chain->top->input || chain->top->build ||
           (chain->top->kind == OPERATOR_WINDOW && !(chain->top->flags & WINDOW_IS_PRESORTED));
}
