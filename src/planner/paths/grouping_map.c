#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "plan/nodes.h"
#include "planner/paths/grouping_map.h"
#include "planner/statement.h"

void drop_grouping_maps(PlannerInfo *root) {
    planned_statement()->has_dropped_grouping_map |= root->grouping_map != NULL;
    root->grouping_map = NULL;
    for (int i = 1; i < root->simple_rel_array_size; i++)
        if (root->simple_rel_array[i] && root->simple_rel_array[i]->subroot)
            drop_grouping_maps(root->simple_rel_array[i]->subroot);
}

static bool set_columns(Node *node, void *input) {
    GroupingFunc *call = (GroupingFunc *)node;
    ListCell *cell;

    if (!node || !IsA(node, GroupingFunc))
        return expression_tree_walker(node, set_columns, input);
    call->cols = NIL;
    foreach (cell, call->refs)
        call->cols = lappend_int(call->cols, get_sortgroupref_tle(lfirst_int(cell), input)->resno);
    return false;
}

static void restore_in(Plan *plan) {
    ListCell *cell;

    if (!plan)
        return;
    if (IsA(plan, Agg) && ((Agg *)plan)->groupingSets)
        set_columns((Node *)list_make2(plan->targetlist, plan->qual), outerPlan(plan)->targetlist);
    foreach (cell, plan_children(plan))
        restore_in(*(Plan **)lfirst(cell));
}

void restore_grouping_columns(PlannedStmt *statement) {
    ListCell *cell;

    foreach (cell, lcons(statement->planTree, list_copy(statement->subplans)))
        restore_in(lfirst(cell));
}
