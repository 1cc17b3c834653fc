#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "nodes/readfuncs.h"

#include "plan/operator.h"
#include "rows/sorter.h"

#define NODE_NAME "KappaOperator"

/* The fields that hold nodes. Copying, comparing, writing and reading all go through one list of them. */
static const size_t node_fields[] = {
    offsetof(Operator, input),          offsetof(Operator, inputs),     offsetof(Operator, filters),
    offsetof(Operator, columns),        offsetof(Operator, grouping),   offsetof(Operator, order),
    offsetof(Operator, calls),          offsetof(Operator, uniforms),   offsetof(Operator, refusals),
    offsetof(Operator, why_presorted),  offsetof(Operator, build),      offsetof(Operator, probe_keys),
    offsetof(Operator, build_keys),     offsetof(Operator, conditions), offsetof(Operator, joined_filters),
    offsetof(Operator, expected_share), offsetof(Operator, rank_key),   offsetof(Operator, arm),
    offsetof(Operator, set_count),      offsetof(Operator, marks)};

static List *list_fields(const ExtensibleNode *node) {
    const Operator *op = (const Operator *)node;
    List *fields = NIL;

    for (size_t i = 0; i < lengthof(node_fields); i++)
        fields = lappend(fields, *(void *const *)((const char *)op + node_fields[i]));
    return lappend(fields, list_make5_int(op->kind, op->flags, op->join_type, op->first_rows, op->expected_groups));
}

static void set_fields(ExtensibleNode *node, const List *fields) {
    Operator *op = (Operator *)node;

    for (size_t i = 0; i < lengthof(node_fields); i++)
        *(void **)((char *)op + node_fields[i]) = list_nth(fields, (int)i);
    op->kind = linitial_int(llast(fields));
    op->flags = lsecond_int(llast(fields));
    op->join_type = lthird_int(llast(fields));
    op->first_rows = lfourth_int(llast(fields));
    op->expected_groups = llast_int(llast(fields));
}

static void copy_operator(ExtensibleNode *to, const ExtensibleNode *from) {
    set_fields(to, copyObject(list_fields(from)));
}

static bool equal_operators(const ExtensibleNode *a, const ExtensibleNode *b) {
    return equal(list_fields(a), list_fields(b));
}

static void write_operator(StringInfo out, const ExtensibleNode *node) {
    appendStringInfoChar(out, ' ');
    outNode(out, list_fields(node));
}

static void read_operator(ExtensibleNode *node) {
    set_fields(node, nodeRead(NULL, 0));
}

void operators_init(void) {
    static const ExtensibleNodeMethods methods = {NODE_NAME,       sizeof(Operator), copy_operator,
                                                  equal_operators, write_operator,   read_operator};

    RegisterExtensibleNodeMethods(&methods);
}

Operator *operator_create(OperatorKind kind) {
    Operator *op = (Operator *)newNode(sizeof(Operator), T_ExtensibleNode);

    op->node.extnodename = NODE_NAME;
    op->kind = kind;
    return op;
}

List *operator_chain(Operator *top) {
    return top ? lappend(operator_chain(top->input), top) : NIL;
}

Operator *operator_lowest(Operator *top) {
    return top->input ? operator_lowest(top->input) : top;
}

/* An arm's rows go straight into the operators above its union, so the joins among those must be ready. */
List *operator_pipelines(Operator *top) {
    List *builds = NIL;
    List *arms = NIL;
    ListCell *cell;

    foreach (cell, operator_chain(top)) {
        const Operator *op = lfirst(cell);

        if (op->build)
            builds = list_concat(builds, operator_pipelines(op->build));
        if (op->arm)
            arms = list_concat(arms, operator_pipelines(op->arm));
    }
    return lappend(list_concat(builds, arms), top);
}

List *operator_tree(Operator *top) {
    List *operators = NIL;
    ListCell *cell;

    foreach (cell, operator_pipelines(top))
        operators = list_concat(operators, operator_chain(lfirst(cell)));
    return operators;
}

int operator_index(List *operators, const Operator *op) {
    int index = 0;

    while (list_nth(operators, index) != op)
        index++;
    return index;
}

Node *operator_expressions(const Operator *op) {
    return (Node *)lappend(list_make5(op->filters, op->columns, op->uniforms, op->conditions, op->joined_filters),
                           op->rank_key);
}

static bool collect_parameters(Node *node, void *parameters) {
    if (node && IsA(node, Param))
        *(List **)parameters = list_append_unique(*(List **)parameters, node);
    return expression_tree_walker(node, collect_parameters, parameters);
}

List *parameters_in(Node *expressions) {
    List *parameters = NIL;

    collect_parameters(expressions, &parameters);
    return parameters;
}

typedef struct Trace {
    List *tree;
    const Operator *op;
} Trace;

static Node *source_column(const Trace *context, const Var *column) {
    Var *moved = copyObject((Var *)column);
    ListCell *cell;

    foreach (cell, context->tree) {
        const Operator *earlier = lfirst(cell);

        if (earlier == context->op)
            break;
        moved->varattno = (AttrNumber)(moved->varattno + (earlier->input ? 0 : list_length(earlier->inputs)));
    }
    moved->varattnosyn = moved->varattno;
    return (Node *)moved;
}

static Node *trace(Node *node, void *context) {
    const Trace *current = context;
    const Operator *input = current->op->input;
    int index;

    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, trace, context);
    index = ((Var *)node)->varattno - 1;
    if (current->op->build && index >= list_length(current->op->inputs)) {
        input = current->op->build;
        index -= list_length(current->op->inputs);
    }
    return input ? trace(list_nth(input->columns, index), &(Trace){current->tree, input})
                 : source_column(current, (Var *)node);
}

Node *operator_trace(Operator *top, const Operator *op, Node *expression) {
    return trace(expression, &(Trace){operator_tree(top), op});
}

List *window_keys(const Operator *window) {
    List *keys = NIL;
    ListCell *cell;

    foreach (cell, list_concat_copy(window->grouping, window->order)) {
        const SortGroupClause *clause = lfirst(cell);
        int source = (int)clause->tleSortGroupRef;

        keys = lappend(keys, sort_key(source, list_nth(window->build ? window->build->columns : window->inputs, source),
                                      clause, foreach_current_index(cell) < list_length(window->grouping),
                                      window->flags & WINDOW_HAS_FALLBACK));
    }
    return window->flags & WINDOW_KEEPS_ORDER ? sort_keys_in_order(keys) : keys;
}
