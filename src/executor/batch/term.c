#include "postgres.h"

#include "executor/nodes.h"
#include "executor/batch/term.h"
#include "plan/nodes.h"

static void term_begin(CustomScanState *node, EState *estate, int flags) {
    custom_state_start_child(node, estate, flags);
}

static TupleTableSlot *next_row(CustomScanState *node) {
    TupleTableSlot *row = ExecProcNode(outerPlanState(node));

    return TupIsNull(row) ? NULL : borrow_values(node->ss.ss_ScanTupleSlot, row);
}

static TupleTableSlot *term_next(CustomScanState *node) {
    return custom_state_next(node, next_row);
}

static void term_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    List *terms = NIL;
    ListCell *cell;

    foreach (cell, ((CustomScan *)node->ss.ps.plan)->custom_scan_tlist) {
        const TargetEntry *column = lfirst(cell);
        Node *label = (Node *)column->expr;

        if (!IsA(label, Var))
            terms = lappend(terms, psprintf("%s = %s", explained_text(label, &node->ss.ps, ancestors, explain),
                                            explained_text((Node *)outer_var(label, column->resno), &node->ss.ps,
                                                           ancestors, explain)));
    }
    ExplainPropertyList("Terms", terms, explain);
}

static Node *term_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaTerm",
                                              .BeginCustomScan = term_begin,
                                              .ExecCustomScan = term_next,
                                              .ReScanCustomScan = custom_state_rescan_child,
                                              .EndCustomScan = custom_state_end_child,
                                              .ExplainCustomScan = term_explain};

    return (Node *)custom_state_create(sizeof(CustomScanState), &methods);
}

const CustomScanMethods kappa_term_methods = {"KappaTerm", term_create};
