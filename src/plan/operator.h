/*
 * What the device does for one KappaPlan: operators, each over the output of its input. The lowest reads a source, a
 * PostgreSQL plan below a KappaPack. An operator's expressions name its input's columns by OUTER_VAR Vars.
 *
 * A join has a second input, its build side, whose columns count after the first one's. That is the top of another
 * pipeline, with a source of its own. So is the arm of a union, whose rows have the same columns as its input's.
 */
#ifndef KAPPA_OPERATOR_H
#define KAPPA_OPERATOR_H

#include "nodes/extensible.h"
#include "nodes/primnodes.h"

typedef enum OperatorKind {
    OPERATOR_PROJECT,
    OPERATOR_AGGREGATE,
    OPERATOR_WINDOW,
    OPERATOR_JOIN,
    OPERATOR_AS_OF, /* has `grouping` and `order` in its build side, `conditions`, and Vars as its columns */
    OPERATOR_UNION,
    OPERATOR_EXPAND, /* gives each row once for every grouping set */
    OPERATOR_MARK    /* marks some among equal rows */
} OperatorKind;

enum {
    AGGREGATE_HAS_LOOSE_KEYS = 1 << 0, /* keys that are equal may differ in their bytes */
    WINDOW_IS_PRESORTED = 1 << 1,
    WINDOW_KEEPS_ORDER = 1 << 2,         /* the nodes above rely on the order of the partitions */
    WINDOW_COLLAPSES = 1 << 3,           /* each partition gives one row, as a group does */
    AGGREGATE_HAS_NUMERIC_KEYS = 1 << 4, /* which are loose unless they travel in the form that kernels compute with */
    WINDOW_HAS_FALLBACK = 1 << 5,        /* so it can sort by a numeric, and give one */
    PROJECT_RANKS_DESCENDING = 1 << 6,
    AS_OF_IS_STRICT = 1 << 7,
    AS_OF_LIMIT_IS_STRICT = 1 << 8,
    HAS_EMPTY_SET = 1 << 9 /* of an aggregation; and of its expansion, if another operator reads the groups */
};

/* A window's call is a list of integers. The input's columns for its arguments follow, and then that for its FILTER. */
enum { CALL_FUNCTION, CALL_FINGERPRINT, CALL_FRAME_OPTIONS, CALL_HAS_FILTER, CALL_SOURCES };

typedef struct Operator {
    ExtensibleNode node;
    OperatorKind kind;
    int flags;
    struct Operator *input; /* NULL for the source */
    List *inputs;           /* Var: one for each of the input's columns */
    List *filters;          /* not in a window */
    /*
     * The output. An aggregation has its keys, then columns that depend on those, then Aggrefs without their final
     * functions. A window has the first of its inputs, which pass, then a FuncExpr that shows each call.
     */
    List *columns;
    /* SortGroupClause, whose tleSortGroupRef counts from 0: in a window's inputs, and in an aggregation's columns. */
    List *grouping;
    List *order;
    List *calls;
    List *uniforms; /* for each call: a WINDOW function's uniform arguments, or a frame's offsets and an amount */
    List *refusals; /* of a projection: for each column, a String with the error for a NULL in it, or NULL */
    String *why_presorted;
    int expected_groups;

    /* A projection below a LIMIT, or a window, may drop a row that so many others come before, by `order`. */
    int first_rows;
    Expr *rank_key;

    /* A join. Its `filters` are those of its input's rows. */
    struct Operator *build;
    JoinType join_type;
    List *probe_keys;
    List *build_keys;
    List *conditions;      /* of a pair, among them that its keys are equal */
    List *joined_filters;  /* of an outer join's rows, with their NULLs */
    Const *expected_share; /* float8: rows of output for each of the input's */

    struct Operator *arm; /* of a union */
    /* These two add columns after those of their input. */
    Integer *set_count; /* of an expansion, whose last column has one bit for the set */
    List *marks;        /* as codegen/sets.h describes them */
} Operator;

Operator *operator_create(OperatorKind kind);
/* From the one that reads the source up to this one. */
List *operator_chain(Operator *top);
/* The one of those that reads the source. */
Operator *operator_lowest(Operator *top);
/* The top operator of each pipeline, in the order in which they run, which ends with this one. */
List *operator_pipelines(Operator *top);

/* The operators of all those, in the same order. */
List *operator_tree(Operator *top);

int operator_index(List *operators, const Operator *op);

/* All that it evaluates, as one tree. */
Node *operator_expressions(const Operator *op);
/* Each Param once. */
List *parameters_in(Node *expressions);
/* An expression over the inputs of one of a tree's operators, in terms of all its sources' columns in a row. */
Node *operator_trace(Operator *top, const Operator *op, Node *expression);

static inline int window_passed_count(const Operator *window) {
    return list_length(window->columns) - list_length(window->calls);
}

/* The keys of a window or an as-of join, as rows/sorter.h takes them. */
List *window_keys(const Operator *window);

/*
 * KappaPlan's custom_private. Its custom_scan_tlist starts with the top operator's columns, and any others are NULL.
 * custom_exprs has the operators' parameters, for the planner to find. custom_plans has the fallback, if there is one,
 * and then the source of each pipeline but the last, whose source is the outer plan.
 */
enum {
    PLAN_OPERATOR,
    PLAN_FLAGS,
    PLAN_EMPTY_ROW /* with PLAN_HAS_EMPTY_ROW: an Expr for each of the top operator's columns, row after row */
};

enum {
    /* No cuda function is involved, so the fallback is PostgreSQL's own plan, and gives the node's finished rows. */
    PLAN_IS_PLAIN = 1 << 0,
    PLAN_USES_DEVICE_MATH = 1 << 1,
    PLAN_IS_WORTH_COMPILING = 1 << 2, /* even if the statement has to wait for that */
    PLAN_HAS_EMPTY_ROW = 1 << 3,      /* an empty input gives a row without GROUP BY, or for each empty grouping set */
    PLAN_NEEDS_FALLBACK = 1 << 4,     /* beside cuda calls it has built-ins that fail for some values */
    /*
     * The fallback of cuda calls is not a KappaPlan with the same columns, and so has applied the final functions. The
     * scan has another column for each such result, and a last one that is true in the fallback's rows.
     */
    PLAN_FALLBACK_FINISHES = 1 << 5,
    PLAN_IS_PARTIAL = 1 << 6 /* a KappaCombine is above, and reads the fallback's rows itself */
};

static inline Operator *plan_operator(const CustomScan *plan) {
    return list_nth(plan->custom_private, PLAN_OPERATOR);
}

static inline int plan_flags(const CustomScan *plan) {
    return intVal(list_nth(plan->custom_private, PLAN_FLAGS));
}

void operators_init(void);

#endif
