#include "postgres.h"

#include "codegen/join.h"
#include "codegen/reduction.h"
#include "codegen/sets.h"
#include "executor/device/as_of.h"
#include "executor/device/calls.h"
#include "executor/device/steps.h"
#include "executor/device/window_calls.h"
#include "executor/uniforms.h"
#include "functions/window_builtins.h"
#include "rows/sorter.h"

static void add_program(Steps *steps, KappaStepKind kind, KappaProgram *program, const KappaChunk *uniforms) {
    steps->steps = lappend(steps->steps, step_for_program(kind, program, uniforms));
}

static const KappaChunk *uniforms_of(const Steps *steps, const Operator *op, const KappaProgram *program,
                                     const KappaLeaves *leaves, PlanState *node) {
    return steps->has_no_rows ? NULL : fused_uniforms(program, leaves, operator_expressions(op), node);
}

static void add_projection(Steps *steps, const Operator *op, List *inputs, PlanState *node) {
    KappaLeaves leaves = {0};
    KappaRank rank = {op->rank_key, op->flags & PROJECT_RANKS_DESCENDING,
                      op->order && linitial_node(SortGroupClause, op->order)->nulls_first};
    KappaProgram *program = program_for_projection(inputs, op->filters, rank.key ? &rank : NULL, op->columns,
                                                   op->refusals, &leaves, evaluate_once, node);

    program->inputs = op->input ? NIL : inputs;
    add_program(steps, KAPPA_STEP_MAP, program, uniforms_of(steps, op, program, &leaves, node));
    ((KappaStep *)llast(steps->steps))->first_rows = op->first_rows;
}

/* The last step may spill, and so leaves its states to the backend. */
static void add_aggregation(Steps *steps, const Operator *op, List *inputs, bool is_top, PlanState *node) {
    ReductionRequest request = {inputs, op->filters, .compared_keys = list_length(op->grouping)};
    KappaLeaves leaves = {0};
    KappaProgram *program;
    ListCell *column;
    ListCell *aggregate;

    steps->aggregates = operator_aggregates(op);
    forboth (column, op->columns, aggregate, steps->aggregates) {
        if (!lfirst(aggregate)) {
            request.keys = lappend(request.keys, lfirst(column));
            continue;
        }
        request.calls = lappend(request.calls, lfirst(column));
        request.aggregates = lappend(request.aggregates, lfirst(aggregate));
    }
    program = program_for_reduction(&request, &leaves, evaluate_once, node);
    program->inputs = op->input ? NIL : inputs;
    add_program(steps, KAPPA_STEP_GROUPS, program, uniforms_of(steps, op, program, &leaves, node));
    ((KappaStep *)llast(steps->steps))->expected_groups = op->expected_groups;
    if (!is_top)
        add_program(steps, KAPPA_STEP_MAP, program_for_finishing(&request, program), NULL);
}

static void add_window(Steps *steps, const Operator *op, List *inputs, PlanState *node) {
    WindowInput input = window_input(op, op->input ? inputs : NIL);
    KappaSort sort = sort_describe(input.values, input.sources, window_keys(op), op->flags & WINDOW_IS_PRESORTED);
    List *passed = NIL;
    List *calls = prepare_window_calls(op, &input, node);
    ListCell *cell;

    for (int i = 0; i < window_passed_count(op); i++)
        passed = lappend_int(passed, i);
    sort.first_rows = op->first_rows;
    steps->has_sort = true;
    steps->steps = lappend(lappend(steps->steps, step_for_sort(sort)),
                           step_for_window(input.name, input.values, passed, calls, op->flags & WINDOW_COLLAPSES));
    steps->aggregates = operator_aggregates(op);
    foreach (cell, steps->aggregates)
        if (lfirst(cell) && window_finishes_on_device(lfirst(cell), op->flags & WINDOW_HAS_FALLBACK))
            lfirst(cell) = NULL;
}

/* The number of the step after the last of another pipeline. */
static int end_of_side(const Steps *steps, const Operator *top) {
    if (!steps->ends)
        elog(ERROR, "a side must come before the operator that reads it");
    return list_nth_int(steps->ends, operator_index(steps->operators, top));
}

static void add_join(Steps *steps, const Operator *op, List *inputs, PlanState *node) {
    int build_end = end_of_side(steps, op->build);
    const KappaStep *build = list_nth(steps->steps, build_end - 1);
    JoinRequest request = {op->join_type,  inputs,         build->program->outputs, op->filters, op->probe_keys,
                           op->build_keys, op->conditions, op->joined_filters,      op->columns};
    KappaLeaves leaves = {0};
    KappaProgram *program = program_for_join(&request, &leaves, evaluate_once, node);

    add_program(steps, KAPPA_STEP_JOIN, program, uniforms_of(steps, op, program, &leaves, node));
    ((KappaStep *)llast(steps->steps))->join =
        (KappaJoinShape){DatumGetFloat8(op->expected_share->constvalue), build_end - 1,
                         join_keeps_probe_rows(op->join_type), join_keeps_build_rows(op->join_type)};
}

static void add_as_of(Steps *steps, const Operator *op, List *inputs) {
    int build_step = end_of_side(steps, op->build) - 1;
    const KappaStep *build = list_nth(steps->steps, build_step);

    steps->has_sort = true;
    steps->steps = lappend(steps->steps, step_for_as_of(op, inputs, build->program->outputs, build_step));
}

/* A union has no step of its own: its arm is led to the next one. */
static void add_union(const Steps *steps, const Operator *op, List *inputs) {
    KappaStep *arm = list_nth(steps->steps, end_of_side(steps, op->arm) - 1);
    ListCell *own;
    ListCell *other;

    forboth (own, inputs, other, arm->program->outputs) {
        const KappaType *a = ((const KappaValue *)lfirst(own))->type;
        const KappaType *b = ((const KappaValue *)lfirst(other))->type;

        if (a->kind != b->kind || a->width != b->width)
            elog(ERROR, "the sides of a union have a column in different forms");
    }
    arm->sets.next_step = list_length(steps->steps);
}

static void add_sets(Steps *steps, KappaStepKind kind, KappaProgram *program, KappaSetShape shape) {
    add_program(steps, kind, program, NULL);
    ((KappaStep *)llast(steps->steps))->sets = shape;
}

static void add_marks(Steps *steps, const Operator *op, List *inputs) {
    bool has_sides = list_nth_int(linitial(op->marks), MARK_KIND) != MARK_FIRST;

    add_sets(steps, KAPPA_STEP_MARK, program_for_marks(inputs, op->marks),
             (KappaSetShape){.count = list_length(op->marks), .has_sides = has_sides});
}

static bool is_arm(const Steps *steps, const Operator *last) {
    ListCell *cell;

    foreach (cell, steps->operators)
        if (((const Operator *)lfirst(cell))->arm == last)
            return true;
    return false;
}

/* A WINDOW function can set a result to NULL without declaring that. */
static List *nullable_values(List *values) {
    List *nullable = NIL;
    ListCell *cell;

    foreach (cell, values)
        nullable =
            lappend(nullable, nullable_value(((KappaValue *)lfirst(cell))->name, ((KappaValue *)lfirst(cell))->type));
    return nullable;
}

static void add_pipeline(Steps *steps, Operator *last, bool is_side, List *inputs, PlanState *node) {
    ListCell *cell;

    foreach (cell, operator_chain(last)) {
        const Operator *op = lfirst(cell);

        switch (op->kind) {
        case OPERATOR_PROJECT:
            add_projection(steps, op, inputs, node);
            steps->aggregates = operator_aggregates(op);
            break;
        case OPERATOR_AGGREGATE:
            add_aggregation(steps, op, inputs, op == last && !is_side, node);
            break;
        case OPERATOR_WINDOW:
            add_window(steps, op, inputs, node);
            break;
        case OPERATOR_JOIN:
            add_join(steps, op, inputs, node);
            steps->aggregates = operator_aggregates(op);
            break;
        case OPERATOR_AS_OF:
            add_as_of(steps, op, inputs);
            break;
        case OPERATOR_UNION:
            add_union(steps, op, inputs);
            break;
        case OPERATOR_EXPAND:
            add_sets(steps, KAPPA_STEP_EXPAND, program_for_expansion(inputs),
                     (KappaSetShape){.count = intVal(op->set_count), .needs_rows = op->flags & HAS_EMPTY_SET});
            break;
        case OPERATOR_MARK:
            add_marks(steps, op, inputs);
            break;
        }
        inputs = nullable_values(last_program(steps)->outputs);
        if (op == last && is_side)
            steps->steps = lappend(steps->steps, is_arm(steps, last) ? step_for_arm(inputs) : step_for_build(inputs));
        steps->ends = lappend_int(steps->ends, list_length(steps->steps));
    }
}

static Steps build_steps(Operator *top, List *sources, bool has_no_rows, PlanState *node) {
    Steps steps = {.operators = operator_tree(top), .has_no_rows = has_no_rows};
    ListCell *pipeline;
    ListCell *source;

    forboth (pipeline, operator_pipelines(top), source, sources)
        add_pipeline(&steps, lfirst(pipeline), lfirst(pipeline) != top,
                     pack_values(((PlanState *)lfirst(source))->plan), node);
    return steps;
}

Steps steps_for(Operator *top, List *sources, PlanState *node) {
    return build_steps(top, sources, false, node);
}

void check_steps_without_rows(Operator *top, List *sources, PlanState *node) {
    build_steps(top, sources, true, node);
}
