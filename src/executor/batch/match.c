/* KappaMatch and KappaNumber. */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/tuplestore.h"

#include "executor/batch/try.h"
#include "executor/batch/match.h"
#include "executor/nodes.h"

#define NO_ROW (-1)

/* A parallel hash join hands outer rows from one process to another, so each process has numbers of its own. */
#define PROCESS_SHIFT 48

/* A join that lists this many pairs of one row waits to hear whether it has a match. The wait costs about as much. */
#define LEAST_PATIENCE 256
#define MOST_PATIENCE 2048

/* The states in which the executor's joins take their next outer row. Their names are private. */
#define HJ_NEED_NEW_OUTER 2
#define EXEC_MJ_NEXTOUTER 4

typedef struct NumberState {
    CustomScanState node;
    int64 count;
} NumberState;

typedef enum Fate { UNSEEN, UNMATCHED, MATCHED } Fate;

typedef struct KappaMatchState {
    CustomScanState node;
    int rules;
    List *inner_columns;
    ExprState *is_match;
    TupleTableSlot *pair; /* read from the child, and not yet judged */
    bool is_read;         /* the child has ended */

    int64 outer_number;
    Fate outer_fate;
    TupleTableSlot *saved; /* a pair of an unmatched row */

    uint8 *inner_fates; /* by number */
    int64 inner_capacity;
    Tuplestorestate *inner_rows; /* the first pair of each inner row, if that was no match */

    /* Where only a row's first match counts: what the join below has listed, which is ahead of what is judged. */
    bool skips_pairs;
    int64 listed_outer;
    int64 listed_pairs; /* of that row */
    int64 next_wait;    /* at so many of them */
    int64 first_wait;   /* which grows while waiting saves nothing */
} KappaMatchState;

static void number_begin(CustomScanState *node, EState *estate, int flags) {
    custom_state_start_child(node, estate, flags);
}

static int64 first_number(void) {
    return (int64)(ParallelWorkerNumber + 1) << PROCESS_SHIFT;
}

static TupleTableSlot *number_next(CustomScanState *node) {
    TupleTableSlot *row = ExecProcNode(outerPlanState(node));
    TupleTableSlot *slot;

    if (TupIsNull(row))
        return NULL;
    slot = borrow_values(node->ss.ss_ScanTupleSlot, row);
    slot->tts_values[slot->tts_nvalid - 1] = Int64GetDatum(first_number() + ((NumberState *)node)->count++);
    slot->tts_isnull[slot->tts_nvalid - 1] = false;
    return slot;
}

static void number_rescan(CustomScanState *node) {
    ((NumberState *)node)->count = 0;
    custom_state_rescan_child(node);
}

static bool pauses_listing(const Batch *batch, void *context) {
    KappaMatchState *state = context;
    const BatchColumn *numbers = &batch->columns[JOIN_OUTER_NUMBER];

    for (int row = 0; row < batch->rows; row++) {
        if (DatumGetInt64(numbers->values[row]) != state->listed_outer) {
            state->listed_outer = DatumGetInt64(numbers->values[row]);
            state->listed_pairs = 0;
            state->next_wait = state->first_wait;
        }
        state->listed_pairs++;
    }
    if (state->listed_pairs < state->next_wait)
        return false;
    state->next_wait = 4 * state->listed_pairs;
    state->first_wait = Min(2 * state->first_wait, MOST_PATIENCE);
    return true;
}

/* If the join is still at the row that has matched, it goes on to the next, as it would by itself. */
static void skip_other_pairs(KappaMatchState *state) {
    PlanState *join = try_input(outerPlanState(state));
    Backlog *backlog = try_backlog(outerPlanState(state));

    if (state->listed_outer != state->outer_number)
        return;
    if (IsA(join, NestLoopState)) {
        if (((NestLoopState *)join)->nl_NeedNewOuter ||
            first_number() + ((NumberState *)outerPlanState(join))->count - 1 != state->outer_number)
            return;
        ((NestLoopState *)join)->nl_NeedNewOuter = true;
        backlog_forgive(backlog);
    } else if (backlog_has_failed(backlog)) {
        return;
    } else if (IsA(join, HashJoinState)) {
        ((HashJoinState *)join)->hj_JoinState = HJ_NEED_NEW_OUTER;
    } else {
        ((MergeJoinState *)join)->mj_JoinState = EXEC_MJ_NEXTOUTER;
    }
    state->first_wait = LEAST_PATIENCE;
}

static void join_begin(CustomScanState *node, EState *estate, int flags) {
    KappaMatchState *state = (KappaMatchState *)node;
    List *settings = ((CustomScan *)node->ss.ps.plan)->custom_private;
    PlanState *child = custom_state_start_child(node, estate, flags);

    state->rules = intVal(list_nth(settings, JOIN_RULES));
    state->inner_columns = list_nth(settings, JOIN_INNER_COLUMNS);
    state->is_match = ExecInitQual(((CustomScan *)node->ss.ps.plan)->custom_exprs, &node->ss.ps);
    state->outer_number = state->listed_outer = NO_ROW;
    state->first_wait = LEAST_PATIENCE;
    if ((state->skips_pairs = stops_at_outer_match(state->rules))) {
        try_foresight(child)->pauses = pauses_listing;
        try_foresight(child)->context = state;
    }
    state->saved = ExecInitExtraTupleSlot(estate, node->ss.ss_ScanTupleSlot->tts_tupleDescriptor, &TTSOpsMinimalTuple);
    state->inner_fates = palloc(0);
    if (state->rules & JOIN_KEEPS_INNER)
        state->inner_rows = tuplestore_begin_heap(false, false, work_mem);
}

static int64 number_of(TupleTableSlot *pair, int column) {
    slot_getallattrs(pair);
    return pair->tts_isnull[column] ? NO_ROW : DatumGetInt64(pair->tts_values[column]);
}

static uint8 *inner_fate(KappaMatchState *state, int64 number) {
    number -= first_number();
    if (number >= state->inner_capacity) {
        int64 capacity = 2 * (number + 1);

        state->inner_fates = repalloc_huge(state->inner_fates, capacity);
        memset(state->inner_fates + state->inner_capacity, UNSEEN, capacity - state->inner_capacity);
        state->inner_capacity = capacity;
    }
    return &state->inner_fates[number];
}

/* The saved pair, with NULLs for one side. */
static TupleTableSlot *unmatched_row(KappaMatchState *state, bool is_inner) {
    TupleTableSlot *slot = borrow_values(state->node.ss.ss_ScanTupleSlot, state->saved);

    for (int i = JOIN_FIRST_VALUE; i < slot->tts_nvalid; i++)
        slot->tts_isnull[i] |= list_member_int(state->inner_columns, i) != is_inner;
    return slot;
}

/* Notes what the pair means for its two rows, and says whether the join returns it. It is left in the scan slot. */
static bool judge_pair(KappaMatchState *state, TupleTableSlot *pair) {
    ExprContext *context = state->node.ss.ps.ps_ExprContext;
    int64 inner_number = number_of(pair, JOIN_INNER_NUMBER);
    bool follows_inner = (state->rules & (JOIN_KEEPS_INNER | JOIN_ONCE_FOR_INNER)) && inner_number != NO_ROW;
    uint8 *fate = follows_inner ? inner_fate(state, inner_number) : NULL;
    bool is_match;

    if ((state->skips_pairs && state->outer_fate == MATCHED) ||
        ((state->rules & JOIN_ONCE_FOR_INNER) && fate && *fate == MATCHED))
        return false;
    context->ecxt_scantuple = borrow_values(state->node.ss.ss_ScanTupleSlot, pair);
    is_match = ExecQualAndReset(state->is_match, context);
    if (is_match) {
        state->outer_fate = MATCHED;
        if (state->skips_pairs)
            skip_other_pairs(state);
    } else if ((state->rules & JOIN_KEEPS_OUTER) && state->outer_number != NO_ROW && state->outer_fate == UNSEEN) {
        state->outer_fate = UNMATCHED;
        ExecCopySlot(state->saved, pair);
    }
    if (fate && is_match) {
        *fate = MATCHED;
    } else if (fate && state->inner_rows && *fate == UNSEEN) {
        *fate = UNMATCHED;
        tuplestore_puttupleslot(state->inner_rows, pair);
    }
    return is_match && (state->rules & JOIN_RETURNS_MATCHES);
}

static TupleTableSlot *next_unmatched_inner_row(KappaMatchState *state) {
    while (state->inner_rows && tuplestore_gettupleslot(state->inner_rows, true, false, state->saved)) {
        CHECK_FOR_INTERRUPTS();
        if (*inner_fate(state, number_of(state->saved, JOIN_INNER_NUMBER)) != MATCHED)
            return unmatched_row(state, true);
    }
    return NULL;
}

static TupleTableSlot *next_joined_row(CustomScanState *node) {
    KappaMatchState *state = (KappaMatchState *)node;

    while (!state->is_read) {
        TupleTableSlot *pair = state->pair ? state->pair : ExecProcNode(outerPlanState(state));
        int64 outer_number = TupIsNull(pair) ? NO_ROW : number_of(pair, JOIN_OUTER_NUMBER);

        state->pair = NULL;
        state->is_read = TupIsNull(pair);
        if (outer_number != state->outer_number) {
            bool was_unmatched = state->outer_fate == UNMATCHED;

            state->outer_number = outer_number;
            state->outer_fate = UNSEEN;
            if (was_unmatched) {
                state->pair = pair;
                return unmatched_row(state, false);
            }
        }
        if (!state->is_read && judge_pair(state, pair))
            return node->ss.ss_ScanTupleSlot;
    }
    return next_unmatched_inner_row(state);
}

static TupleTableSlot *join_next(CustomScanState *node) {
    return custom_state_next(node, next_joined_row);
}

static void join_rescan(CustomScanState *node) {
    KappaMatchState *state = (KappaMatchState *)node;

    state->pair = NULL;
    state->is_read = false;
    state->outer_number = state->listed_outer = NO_ROW;
    state->outer_fate = UNSEEN;
    state->inner_capacity = 0;
    ExecClearTuple(state->saved);
    if (state->inner_rows)
        tuplestore_clear(state->inner_rows);
    custom_state_rescan_child(node);
}

static void join_end(CustomScanState *node) {
    if (((KappaMatchState *)node)->inner_rows)
        tuplestore_end(((KappaMatchState *)node)->inner_rows);
    custom_state_end_child(node);
}

static void join_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    static const char *const names[] = {[JOIN_RETURNS_MATCHES | JOIN_KEEPS_OUTER] = "Left",
                                        [JOIN_RETURNS_MATCHES | JOIN_KEEPS_INNER] = "Right",
                                        [JOIN_RETURNS_MATCHES | JOIN_KEEPS_OUTER | JOIN_KEEPS_INNER] = "Full",
                                        [JOIN_RETURNS_MATCHES | JOIN_ONCE_FOR_OUTER] = "Semi",
                                        [JOIN_RETURNS_MATCHES | JOIN_ONCE_FOR_INNER] = "Right Semi",
                                        [JOIN_KEEPS_OUTER] = "Anti",
                                        [JOIN_KEEPS_INNER] = "Right Anti"};

    ExplainPropertyText("Join Type", names[((KappaMatchState *)node)->rules], explain);
}

static Node *number_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaNumber",
                                              .BeginCustomScan = number_begin,
                                              .ExecCustomScan = number_next,
                                              .ReScanCustomScan = number_rescan,
                                              .EndCustomScan = custom_state_end_child};

    return (Node *)custom_state_create(sizeof(NumberState), &methods);
}

static Node *join_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaMatch",
                                              .BeginCustomScan = join_begin,
                                              .ExecCustomScan = join_next,
                                              .ReScanCustomScan = join_rescan,
                                              .EndCustomScan = join_end,
                                              .ExplainCustomScan = join_explain};

    return (Node *)custom_state_create(sizeof(KappaMatchState), &methods);
}

const CustomScanMethods kappa_number_methods = {"KappaNumber", number_create};
const CustomScanMethods kappa_match_methods = {"KappaMatch", join_create};
