/*
 * KappaWindow sorts its child's rows, and runs the functions of one window over them. Its custom_scan_tlist has the
 * child's first columns, which pass through, and then an entry for each call. custom_exprs has a list for each call:
 * a WINDOW function's uniform arguments, or the two offsets of an aggregate's frame.
 */
#ifndef KAPPA_EXECUTOR_WINDOW_H
#define KAPPA_EXECUTOR_WINDOW_H

#include "rows/reader.h"
#include "executor/nodes.h"
#include "functions/aggregate.h"

extern const CustomScanMethods kappa_window_methods;

/* custom_private */
enum {
    WINDOW_FLAGS,
    WINDOW_PARTITION_BY, /* SortGroupClause, whose tleSortGroupRef is the child's column, from 0 */
    WINDOW_ORDER_BY,
    WINDOW_CALLS,
    WINDOW_WHY_NOT_DEVICE, /* a String: why PostgreSQL sorts; empty if it does not */
    WINDOW_RETURNED        /* the passing columns that the node's expressions read; only these come back */
};

#define WINDOW_IS_PRESORTED 1   /* the child gives its rows in order */
#define WINDOW_IS_GATHERED 2    /* the child is a Gather with a KappaPack below it */
#define WINDOW_ON_ONE_DEVICE 4  /* the nodes above rely on the order of the partitions */
#define WINDOW_COLLAPSES 8      /* each partition gives one row, as a group does */
#define WINDOW_HAS_EMPTY_ROW 16 /* so does an empty input: custom_exprs ends with the scan's columns for it */

/* A call is a list of integers. The child's columns for its arguments follow these, and then that for its FILTER. */
enum { CALL_FUNCTION, CALL_FINGERPRINT, CALL_FRAME_OPTIONS, CALL_HAS_FILTER, CALL_SOURCES };

static inline void *window_item(const CustomScan *plan, int item) {
    return list_nth(plan->custom_private, item);
}

static inline int window_flags(const CustomScan *plan) {
    return intVal(window_item(plan, WINDOW_FLAGS));
}

static inline int window_passed_count(const CustomScan *plan) {
    return list_length(plan->custom_scan_tlist) - list_length(window_item(plan, WINDOW_CALLS));
}

/* What goes to the engine. */
typedef struct WindowInput {
    const char *name; /* of the functions, for messages */
    List *values;     /* KappaValue: the columns that come back, then the others */
    List *sources;    /* the child's column for each */
    List *arguments;  /* for each call, the places of its columns among the values */
    List *keys;       /* as the sorter takes them */
} WindowInput;

/* window_steps.c */
Oid call_function(const List *call);
/* Of what a plan assumes about a function or aggregate, and replacing it can change. */
int call_fingerprint(Oid oid);
/* NULL for a WINDOW function. Either kind must still fit the plan. */
const KappaAggregate *call_aggregate(const List *call);
List *window_keys(List *partition_by, List *order_by, List *expressions);
WindowInput *window_input(const CustomScan *plan);
/* Evaluates the calls' uniform arguments and frames. The program's outputs end with one for each call. */
KappaStep *window_step(CustomScanState *node, const WindowInput *input);
KappaRunOptions window_sorted_by(KappaStep *window, const WindowInput *input, bool is_presorted);

/* window_store.c: holds the output, on disk once it outgrows work_mem. */
typedef struct WindowStore WindowStore;

WindowStore *window_store_create(const CustomScan *plan, const KappaProgram *program);
void window_store_add(KappaOutput *output, void *store);
/* `outputs` has the output column for each of the batch's, or -1 for NULLs. False at the end. */
bool window_store_read(WindowStore *store, const int *outputs, Batch *batch);
void window_store_rewind(WindowStore *store);
void window_store_end(WindowStore *store);

/* window.c: for a Reader above the node. */
BatchFiller window_batch_filler(PlanState *node);

#endif
