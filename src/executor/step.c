#include "postgres.h"

#include "executor/nodes.h"
#include "executor/step.h"
#include "planner/plans.h"

static void step_begin(CustomScanState *node, EState *estate, int flags) {
    custom_state_start_child(node, estate, flags);
}

static TupleTableSlot *next_row(CustomScanState *node) {
    TupleTableSlot *row = ExecProcNode(outerPlanState(node));

    return TupIsNull(row) ? NULL : borrow_values(node, row);
}

static TupleTableSlot *step_next(CustomScanState *node) {
    return custom_state_next(node, next_row);
}

static void step_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    List *steps = NIL;
    ListCell *cell;

    foreach (cell, ((CustomScan *)node->ss.ps.plan)->custom_scan_tlist) {
        const TargetEntry *column = lfirst(cell);
        Node *label = (Node *)column->expr;

        if (!IsA(label, Var))
            steps = lappend(steps, psprintf("%s = %s", explained_text(label, &node->ss.ps, ancestors, explain),
                                            explained_text((Node *)outer_var(label, column->resno), &node->ss.ps,
                                                           ancestors, explain)));
    }
    ExplainPropertyList("Steps", steps, explain);
}

static Node *step_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaStep",
                                              .BeginCustomScan = step_begin,
                                              .ExecCustomScan = step_next,
                                              .ReScanCustomScan = custom_state_rescan_child,
                                              .EndCustomScan = custom_state_end_child,
                                              .ExplainCustomScan = step_explain};

    return (Node *)custom_state_create(sizeof(CustomScanState), &methods);
}

const CustomScanMethods kappa_step_methods = {"KappaStep", step_create};
