#include "postgres.h"

#include <float.h>

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"

#include "client/run.h"
#include "codegen/window_scan.h"
#include "executor/device/calls.h"
#include "executor/hazards.h"
#include "plan/nodes.h"
#include "planner/expressions.h"
#include "planner/chain/calls.h"
#include "planner/chain/join.h"
#include "planner/chain/split.h"
#include "planner/chain/operators.h"
#include "rows/cached.h"

/* A sort reads and writes its rows about this many times. */
#define SORT_PASSES 4

static Operator *aggregate_operator(Chain *chain, const DeviceRelation *relation, bool is_top);
static Operator *window_operator(Chain *chain, const DeviceRelation *relation, List *passing);
static Operator *join_operator(Chain *chain, const DeviceRelation *relation, List *wanted);

static int position_of(List *expressions, const Node *expression) {
    ListCell *cell;

    foreach (cell, expressions)
        if (equal(lfirst(cell), expression))
            return foreach_current_index(cell);
    return -1;
}

static List *call_columns(const DeviceRelation *relation) {
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, relation->calls)
        columns =
            lappend(columns, relation->kind == RELATION_WINDOW ? ((WindowCall *)lfirst(cell))->column : lfirst(cell));
    return columns;
}

/* Between operators a value has one form, which for an array or a composite is not the one that a function takes. */
static bool travels_as_argument(const Node *expression) {
    return !type_for_passing(exprType(expression))->is_opaque;
}

/* What passes through a window is computed before it, and so for rows that a later condition may remove. */
static bool may_pass_window(Node *expression, List *values) {
    if (IsA(expression, WindowFunc))
        return position_of(values, expression) < 0;
    return is_node_value(expression) ||
           (!contain_window_function(expression) && expression_hazard(expression) == HAZARD_NONE);
}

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
                passing = list_append_unique(passing, without_relabeling(lfirst(cell)));
        op->input = join_operator(split->chain, base, passing);
        return passing;
    }
    foreach (cell, call_columns(base))
        values = lappend(values, device_value(lfirst(cell), split->chain->has_fallback));
    if (list_member_ptr(values, NULL)) {
        split->chain->refusal = "an aggregate's result is not a plain number on the device";
        return NIL;
    }
    if (base->kind == RELATION_AGGREGATE) {
        op->input = aggregate_operator(split->chain, base, false);
        return list_concat_copy(base->keys, values);
    }
    foreach (cell, split->stage.below)
        if (may_pass_window(lfirst(cell), values) || list_member(base->computed, lfirst(cell)))
            passing = list_append_unique(passing, lfirst(cell));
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
    return 1 + cost.per_tuple / Max(cpu_operator_cost, DBL_MIN);
}

/* A scan's estimate is of the rows that pass its conditions. A chain with cuda calls is meant to win regardless. */
static double rows_read(const Split *split) {
    const DeviceRelation *base = split->base;

    return split->chain->has_fallback && base->kind == RELATION_SCAN && split->chain->taken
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
    if (is_source(split->base)) {
        chain->source = split->base;
        chain->columns = (Columns){split->stage.below, split->passing};
        op->inputs = vars_for(split->stage.below);
        return op;
    }
    given = chain->refusal ? NIL : build_input(split, op);
    foreach (cell, split->stage.below) {
        Node *column = lfirst(cell);

        while (position_of(given, column) < 0 && IsA(column, RelabelType))
            column = (Node *)((RelabelType *)column)->arg;
        positions = lappend_int(positions, position_of(given, column));
        if (!chain->refusal &&
            (llast_int(positions) < 0 ||
             !(bms_is_member(foreach_current_index(cell), split->passing) || travels_as_argument(column) ||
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

static bool has_long_columns(const Split *split, bool counts_passing) {
    for (int i = 0; i < list_length(split->stage.below); i++)
        if ((counts_passing || !bms_is_member(i, split->passing)) &&
            !type_is_number(exprType(list_nth(split->stage.below, i)), split->chain->has_fallback))
            return true;
    return false;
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

static Operator *join_operator(Chain *chain, const DeviceRelation *relation, List *wanted) {
    JoinSplit split = join_split(chain, relation, wanted);
    Chain *side = palloc(sizeof(Chain));
    Operator *probe;

    check_stack_depth();
    *side = (Chain){.has_fallback = chain->has_fallback, .subqueries = list_copy(chain->subqueries)};
    if (chain->refusal)
        return NULL;
    probe = project_operator(chain, relation->input, split.probe_columns, false);
    side->top = project_operator(side, relation->build, split.build_columns, false);
    if (chain->refusal || (chain->refusal = side->refusal))
        return NULL;
    chain->builds = lappend(list_concat(chain->builds, side->builds), side);
    chain->operations += side->operations + join_operations(relation);
    chain->keeps_math |= side->keeps_math;
    chain->uses_device_math |= side->uses_device_math;
    return join_connect(&split, relation, probe, side->top);
}

/* count takes any type, and needs to know only whether there is a value. */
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

        if (call->aggfnoid == F_COUNT_ANY && !type_is_scalar(exprType(value)))
            value = masked(makeBoolConst(true, false), test_null((Expr *)value, IS_NOT_NULL));
        argument->expr = (Expr *)split_compute(split, value, filter, is_cuda);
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

    op->flags = relation->flags | (relation->rows > KAPPA_HOPED_GROUPS ? AGGREGATE_HAS_MANY_GROUPS : 0);
    op->grouping = numbered_from(relation->grouping, 0);
    if ((op->flags & AGGREGATE_HAS_NUMERIC_KEYS) && !chain->has_fallback)
        op->flags |= AGGREGATE_HAS_LOOSE_KEYS;
    if ((op->flags & AGGREGATE_HAS_LOOSE_KEYS) && !is_top)
        chain->refusal = "PostgreSQL must compare the keys of an aggregation";
    if ((refusal = aggregates_refusal(calls_for_device(relation), &split.stage.functions, chain->has_fallback))) {
        chain->refusal = refusal;
        return op;
    }
    foreach (cell, relation->keys)
        op->columns = lappend(op->columns, split_value(&split, split_translate(&split, lfirst(cell))));
    foreach (cell, relation->calls)
        op->columns = lappend(op->columns, split_call(&split, lfirst(cell), is_top));
    split_conditions(&split, has_long_columns(&split, false));
    return connect(&split, op);
}

static int add_input(Columns *inputs, Node *expression, bool only_passes) {
    int position = position_of(inputs->expressions, expression);

    if (position >= 0 && (only_passes || (is_repeatable(expression) && travels_as_argument(expression))))
        return position;
    position = list_length(inputs->expressions);
    inputs->expressions = lappend(inputs->expressions, expression);
    if (only_passes)
        inputs->passing = bms_add_member(inputs->passing, position);
    return position;
}

/* The call as a plain function, for EXPLAIN, which would look for a WindowFunc's WindowAgg. */
static Expr *shown_call(const WindowCall *call, const List *numbers) {
    const WindowFunc *function = call->function;
    List *declared = function->winagg ? NIL : function_lookup(function->winfnoid)->arguments;
    const KappaAggregate *aggregate = call_aggregate(numbers);
    int count = declared ? list_length(declared) : list_length(call->columns) - call->has_filter;
    List *arguments = NIL;

    for (int i = 0, uniform = 0, column = 0; i < count; i++) {
        if (declared && ((KappaValue *)list_nth(declared, i))->is_uniform) {
            arguments = lappend(arguments, list_nth(call->uniforms, uniform++));
        } else {
            arguments = lappend(arguments, outer_var(list_nth(call->columns, column),
                                                     list_nth_int(numbers, CALL_SOURCES + column) + 1));
            column++;
        }
    }
    return (Expr *)makeFuncExpr(function->winfnoid, aggregate ? aggregate->value_type : function->wintype, arguments,
                                function->wincollid, function->inputcollid, COERCE_EXPLICIT_CALL);
}

static void add_calls(Operator *op, const DeviceRelation *relation, Columns *inputs) {
    ListCell *cell;

    foreach (cell, relation->calls) {
        const WindowCall *call = lfirst(cell);
        Oid oid = call->function->winfnoid;
        List *numbers = list_make4_int((int)oid, call_fingerprint(oid), call->frame_options, call->has_filter);

        for (int i = 0; i < list_length(call->columns); i++)
            numbers = lappend_int(numbers, add_input(inputs, list_nth(call->columns, i), false));
        op->calls = lappend(op->calls, numbers);
        op->uniforms = lappend(op->uniforms, call->uniforms);
        op->columns = lappend(op->columns, shown_call(call, numbers));
    }
}

/* The cache widens numbers by itself, so a projection that does no more than that would only be a copy. */
static bool adds_nothing(const Operator *project, List *expressions) {
    for (int i = 0; i < list_length(expressions); i++)
        if (!IsA(list_nth(project->columns, i), Var) && !may_be_cached(list_nth(expressions, i)))
            return false;
    return !project->filters && !project->input;
}

/* Several engines divide a sort's rows by their keys, which they can do only as those leave PostgreSQL. */
static void feed_window(Chain *chain, const DeviceRelation *relation, Operator *window, Columns inputs) {
    const DeviceRelation *input = relation->input;
    bool may_project = !(relation->flags & WINDOW_IS_PRESORTED) && engines_wanted() == 1;
    Chain trial = *chain;

    for (int i = 0; i < list_length(inputs.expressions); i++)
        may_project &= bms_is_member(i, inputs.passing) || travels_as_argument(list_nth(inputs.expressions, i));
    if (may_project)
        window->input = project_operator(&trial, input, inputs.expressions, false);
    if (may_project && (!is_source(input) || !(trial.refusal || adds_nothing(window->input, inputs.expressions)))) {
        *chain = trial;
        window->input->refusals = window_null_refusals(window);
    } else if (is_source(input)) {
        window->input = NULL;
        chain->keeps_math |= trial.keeps_math;
        chain->source = input;
        chain->columns = inputs;
    } else {
        chain->refusal = "the window's input must come from PostgreSQL";
    }
}

static Operator *window_operator(Chain *chain, const DeviceRelation *relation, List *passing) {
    Operator *op = operator_create(OPERATOR_WINDOW);
    Columns inputs = {list_copy(passing), passing ? bms_add_range(NULL, 0, list_length(passing) - 1) : NULL};
    List *clauses = copyObject(list_concat_copy(relation->grouping, relation->order));
    ListCell *cell;

    check_stack_depth();
    op->flags = relation->flags;
    op->why_presorted = relation->why_presorted ? makeString(pstrdup(relation->why_presorted)) : NULL;
    op->columns = vars_for(passing);
    add_calls(op, relation, &inputs);
    foreach (cell, clauses)
        lfirst_node(SortGroupClause, cell)->tleSortGroupRef =
            add_input(&inputs, list_nth(relation->keys, foreach_current_index(cell)), true);
    op->order = list_copy_tail(clauses, list_length(relation->grouping));
    op->grouping = list_truncate(clauses, list_length(relation->grouping));
    op->inputs = vars_for(inputs.expressions);
    chain->operations += SORT_PASSES * relation->input->rows;
    feed_window(chain, relation, op, inputs);
    return op;
}

typedef struct Passing {
    List *calls;
    List *computed; /* below the window, so that their parts need not be there any more */
    List *columns;
} Passing;

static bool collect_passing(Node *node, void *context) {
    Passing *passing = context;

    if (!node || IsA(node, Const) || list_member(passing->calls, node))
        return false;
    if (!is_node_value(node) && !list_member(passing->computed, node))
        return expression_tree_walker(node, collect_passing, context);
    passing->columns = list_append_unique(passing->columns, node);
    return false;
}

static void rank_by_last_column(Operator *project, const DeviceRelation *relation) {
    project->flags = relation->flags;
    project->first_rows = relation->first_rows;
    project->order = relation->order;
    project->rank_key = llast(project->columns);
    project->columns = list_delete_last(project->columns);
}

/* The sort and a window's calls take only the forms that users' functions do. */
Chain chain_build(const DeviceRelation *relation, List *wanted, bool is_plain) {
    bool has_window = relation_has(relation, RELATION_WINDOW);
    Chain chain = {.has_fallback = is_plain && !has_window};

    if (has_window && relation_has(relation, RELATION_JOIN))
        return (Chain){.refusal = "a window reads a join's rows from PostgreSQL"};
    if (relation->kind == RELATION_AGGREGATE) {
        chain.labels = list_concat_copy(relation->keys, relation->calls);
        chain.top = aggregate_operator(&chain, relation, true);
    } else if (relation->kind == RELATION_WINDOW) {
        Passing passing = {call_columns(relation), relation->computed};

        collect_passing((Node *)wanted, &passing);
        chain.labels = list_concat_copy(passing.columns, passing.calls);
        chain.top = window_operator(&chain, relation, passing.columns);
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
    return chain;
}

/* A lone aggregation spills, and rows that are in order run in batches. */
bool chain_may_give_up(const Chain *chain) {
    return chain->top->input || chain->top->build ||
           (chain->top->kind == OPERATOR_WINDOW && !(chain->top->flags & WINDOW_IS_PRESORTED));
}
