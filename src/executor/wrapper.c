/* KappaFlow and KappaNotes, which pass their child's rows on and add lines to EXPLAIN. */
#include "postgres.h"

#include "executor/executor.h"

#include "executor/nodes.h"

typedef struct WrapperState {
    CustomScanState node;
    KappaStats stats;
} WrapperState;

KappaStats *flow_stats;
bool flow_is_timed;

static void wrapper_begin(CustomScanState *node, EState *estate, int flags) {
    PlanState *child = custom_state_start_child(node, estate, flags);

    node->ss.ps.resultops = ExecGetResultSlotOps(child, &node->ss.ps.resultopsfixed);
    node->ss.ps.resultopsset = true;
}

static TupleTableSlot *notes_next(CustomScanState *node) {
    return ExecProcNode(outerPlanState(node));
}

static TupleTableSlot *flow_next(CustomScanState *node) {
    KappaStats *outer_stats = flow_stats;
    TupleTableSlot *slot;

    if (!node->ss.ps.instrument)
        return notes_next(node);
    flow_stats = &((WrapperState *)node)->stats;
    flow_is_timed = node->ss.ps.instrument->need_timer;
    PG_TRY();
    { slot = notes_next(node); }
    PG_FINALLY();
    { flow_stats = outer_stats; }
    PG_END_TRY();
    return slot;
}

static void flow_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    explain_stats(&((WrapperState *)node)->stats, true, explain);
}

static void explain_notes(const char *label, List *notes, ExplainState *explain) {
    List *texts = NIL;

    for (int i = 0; i < list_length(notes); i++)
        texts = lappend(texts, strVal(list_nth(notes, i)));
    if (texts)
        ExplainPropertyList(label, texts, explain);
}

static void notes_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    List *notes = ((CustomScan *)node->ss.ps.plan)->custom_private;

    explain_notes("Unbatched", linitial(notes), explain);
    explain_notes("Not Offloaded", lsecond(notes), explain);
}

static Node *flow_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaFlow",
                                              .BeginCustomScan = wrapper_begin,
                                              .ExecCustomScan = flow_next,
                                              .ReScanCustomScan = custom_state_rescan_child,
                                              .EndCustomScan = custom_state_end_child,
                                              .ExplainCustomScan = flow_explain};

    return (Node *)custom_state_create(sizeof(WrapperState), &methods);
}

static Node *notes_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaNotes",
                                              .BeginCustomScan = wrapper_begin,
                                              .ExecCustomScan = notes_next,
                                              .ReScanCustomScan = custom_state_rescan_child,
                                              .EndCustomScan = custom_state_end_child,
                                              .ExplainCustomScan = notes_explain};

    return (Node *)custom_state_create(sizeof(CustomScanState), &methods);
}

const CustomScanMethods kappa_flow_methods = {"KappaFlow", flow_create};
const CustomScanMethods kappa_notes_methods = {"KappaNotes", notes_create};
