#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "utils/selfuncs.h"

#include "planner/unnest/estimates.h"
#include "planner/unnest/groups.h"

/* 0 if the search has not joined the others among themselves. */
static double rows_without(PlannerInfo *root, const RelOptInfo *joined, int table) {
    Relids others = bms_del_member(bms_copy(joined->relids), table);
    int only;
    const RelOptInfo *rel =
        bms_get_singleton_member(others, &only) ? find_base_rel(root, only) : find_join_rel(root, others);

    return rel ? rel->rows : 0;
}

static void scale_rows(List *paths, double factor) {
    ListCell *cell;

    foreach (cell, paths)
        if (!((Path *)lfirst(cell))->param_info)
            ((Path *)lfirst(cell))->rows *= factor;
}

void raise_estimate_for_groups(PlannerInfo *root, RelOptInfo *joined) {
    double rows = joined->rows;

    for (int table = -1; (table = bms_next_member(joined->relids, table)) >= 0;)
        if (is_entry_for_groups(root->simple_rte_array[table]))
            rows = Max(rows, clamp_row_est(DEFAULT_INEQ_SEL * rows_without(root, joined, table)));
    if (joined->rows <= 0 || rows <= joined->rows)
        return;
    scale_rows(joined->pathlist, rows / joined->rows);
    scale_rows(joined->partial_pathlist, rows / joined->rows);
    joined->rows = rows;
}
