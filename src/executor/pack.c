/* Running a table function's input query, with KappaPack where its rows would otherwise cross Gather. */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "columns/partitioner.h"
#include "columns/reader.h"
#include "executor/input.h"
#include "executor/nodes.h"
#include "planner/plans.h"

/* custom_private */
enum { PACK_FUNCTION, PACK_INPUT, PACK_COLUMNS, PACK_KEYS, PACK_KEY_EXPRESSIONS };

typedef struct SharedPack {
    uint64 run;
    pg_atomic_uint32 busy_workers;
    SharedStats stats;
} SharedPack;

typedef struct PackState {
    CustomScanState node;
    Packing *packing;
    SharedPack *shared;
    bool is_done;
} PackState;

/* Hands the leader's state to its node, as the executor starts. */
static Packing *starting;

const KappaValue *input_argument(const KappaFunction *function, int input, int *position) {
    for (*position = 0; *position < list_length(function->arguments); (*position)++) {
        const KappaValue *argument = list_nth(function->arguments, *position);

        if (!argument->type && input-- == 0)
            return argument;
    }
    return NULL;
}

static void *private_item(const PackState *state, int index) {
    return list_nth(((CustomScan *)state->node.ss.ps.plan)->custom_private, index);
}

static Partitioner *start_partitioner(const Packing *packing, List *columns, List *keys) {
    int position;
    List *values = input_argument(packing->function, packing->input, &position)->columns;

    return partitioner_create(packing->run, packing->input, builder_create(packing->function->name, values, columns),
                              packing->keys, keys);
}

static void pack_rows(PackState *state, const Packing *packing) {
    Partitioner *partitioner =
        start_partitioner(packing, private_item(state, PACK_COLUMNS), private_item(state, PACK_KEYS));
    Reader *reader = reader_create(outerPlanState(state));
    KappaStats *stats = packing->stats;
    int64 started = clock_ns() - stats->wait_ns;
    const Batch *batch;

    while ((batch = reader_next(reader, BATCH_ROWS)) && partitioner_add(partitioner, batch))
        continue;
    partitioner_flush(partitioner);
    run_throttle(packing->run, 0);
    stats->scan_ns += Max(clock_ns() - stats->wait_ns - started, 0);
    if (packing->input == 0) {
        stats->processes++;
        stats->read_pages |= reader->pages != NULL;
        stats->read_slots |= reader->pages == NULL;
    }
}

static void pack_in_worker(PackState *state) {
    KappaStats stats = {0};
    Packing packing = {.function = function_lookup(linitial_oid(private_item(state, PACK_FUNCTION))),
                       .input = intVal(private_item(state, PACK_INPUT)),
                       .keys = keys_create(private_item(state, PACK_KEY_EXPRESSIONS)),
                       .stats = &stats};

    pg_atomic_add_fetch_u32(&state->shared->busy_workers, 1);
    packing.run = run_join(state->shared->run, packing.function->name, &stats);
    pack_rows(state, &packing);
    run_destroy(packing.run);
    shared_stats_give(&state->shared->stats, &stats);
    pg_atomic_sub_fetch_u32(&state->shared->busy_workers, 1);
}

/* The leader alone takes the function's output, so it must not go to sleep in Gather while workers still pack. */
static TupleTableSlot *pack_next(CustomScanState *node) {
    PackState *state = (PackState *)node;

    if (state->is_done)
        return NULL;
    state->is_done = true;
    if (!state->packing) {
        pack_in_worker(state);
        return NULL;
    }
    pack_rows(state, state->packing);
    while (state->shared && pg_atomic_read_u32(&state->shared->busy_workers) > 0) {
        CHECK_FOR_INTERRUPTS();
        run_poll(state->packing->run);
    }
    return NULL;
}

static void pack_begin(CustomScanState *node, EState *estate, int flags) {
    ((PackState *)node)->packing = starting;
    starting = NULL;
    custom_state_start_child(node, estate, flags);
}

static void pack_end(CustomScanState *node) {
    ExecEndNode(outerPlanState(node));
}

static Size pack_estimate_shared(CustomScanState *node, ParallelContext *context) {
    return sizeof(SharedPack);
}

static void pack_create_shared(CustomScanState *node, ParallelContext *context, void *memory) {
    PackState *state = (PackState *)node;

    state->shared = memory;
    state->shared->run = run_open(state->packing->run);
    pg_atomic_init_u32(&state->shared->busy_workers, 0);
    shared_stats_reset(&state->shared->stats);
}

static void pack_attach_worker(CustomScanState *node, shm_toc *toc, void *memory) {
    ((PackState *)node)->shared = memory;
}

static void pack_shutdown(CustomScanState *node) {
    PackState *state = (PackState *)node;

    if (state->shared && state->packing)
        shared_stats_take(&state->shared->stats, state->packing->stats);
    state->shared = NULL;
}

static Node *pack_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaPack",
                                              .BeginCustomScan = pack_begin,
                                              .ExecCustomScan = pack_next,
                                              .EndCustomScan = pack_end,
                                              .EstimateDSMCustomScan = pack_estimate_shared,
                                              .InitializeDSMCustomScan = pack_create_shared,
                                              .InitializeWorkerCustomScan = pack_attach_worker,
                                              .ShutdownCustomScan = pack_shutdown};

    return (Node *)custom_state_create(sizeof(PackState), &methods);
}

const CustomScanMethods kappa_pack_methods = {"KappaPack", pack_create};

static bool only_gathers(const Plan *plan) {
    if (!IsA(plan, Gather) || ((const Gather *)plan)->single_copy || plan->qual)
        return false;
    for (int i = 0; i < list_length(plan->targetlist); i++)
        if (!IsA(list_nth_node(TargetEntry, plan->targetlist, i)->expr, Var))
            return false;
    return true;
}

static void add_pack(PlannedStmt *statement, const InputQuery *input, const Packing *packing, int column_count) {
    Plan *top = statement->planTree;
    bool in_workers = only_gathers(top) && keys_are_portable(input->keys);
    Plan **place = in_workers ? &top->lefttree : &statement->planTree;
    CustomScan *pack = plan_wrap(*place, &kappa_pack_methods, plan_unused_id(statement));
    List *sources = NIL;

    for (int i = 0; i < column_count + list_length(input->keys); i++)
        sources = lappend_int(
            sources,
            in_workers ? castNode(Var, list_nth_node(TargetEntry, top->targetlist, i)->expr)->varattno - 1 : i);
    pack->scan.plan.parallel_aware = in_workers;
    pack->custom_private = list_make5(list_make1_oid(packing->function->oid), makeInteger(packing->input),
                                      list_truncate(list_copy(sources), column_count),
                                      list_copy_tail(sources, column_count), in_workers ? input->keys : NIL);
    *place = (Plan *)pack;
}

static void set_until_done(const char *name, const char *value) {
    set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

static PlannedStmt *plan_input(const InputQuery *input, const char *text) {
    Query *query = copyObject(input->query);
    int level = NewGUCNestLevel();
    PlannedStmt *statement;

    /* Workers that pack send no rows through Gather, and workers that sort save more than their rows cost. */
    if (query->sortClause || keys_are_portable(input->keys))
        set_until_done("parallel_tuple_cost", "0");
    statement = pg_plan_query(linitial(QueryRewrite(query)), text, CURSOR_OPT_PARALLEL_OK, input->handle->parameters);
    AtEOXact_GUC(true, level);
    return statement;
}

/* An error leaves the setting and XactReadOnly to the abort of its transaction or subtransaction. */
void input_pack(const InputQuery *input, Packing *packing) {
    const char *text = input->handle->sql ? input->handle->sql : "kappa.table";
    bool was_read_only = XactReadOnly;
    int level = NewGUCNestLevel();
    PlannedStmt *statement;
    QueryDesc *query;
    int position;

    XactReadOnly = true;
    set_until_done("parallel_leader_participation", "on");
    statement = plan_input(input, text);
    add_pack(statement, input, packing,
             list_length(input_argument(packing->function, packing->input, &position)->columns));
    query = CreateQueryDesc(statement, text, GetActiveSnapshot(), InvalidSnapshot, None_Receiver,
                            input->handle->parameters, NULL, 0);
    starting = packing;
    ExecutorStart(query, 0);
#if PG_VERSION_NUM >= 180000
    ExecutorRun(query, ForwardScanDirection, 0);
#else
    ExecutorRun(query, ForwardScanDirection, 0, true);
#endif
    ExecutorFinish(query);
    ExecutorEnd(query);
    FreeQueryDesc(query);
    AtEOXact_GUC(true, level);
    XactReadOnly = was_read_only;
}
