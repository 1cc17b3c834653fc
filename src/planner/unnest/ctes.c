#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/unnest/ctes.h"

#define MOST_SLICES 8

static bool picks_by_constant(Node *node, void *table) {
    const OpExpr *test = (OpExpr *)node;
    const Var *column;

    if (!node || !IsA(node, OpExpr))
        return node && (IsA(node, List) || is_andclause(node)) &&
               expression_tree_walker(node, picks_by_constant, table);
    column = (Var *)strip_implicit_coercions(linitial(test->args));
    return get_oprrest(test->opno) == F_EQSEL && IsA(column, Var) && column->varno == *(int *)table &&
           column->varlevelsup == 0 && !contain_var_clause(llast(test->args));
}

bool is_read_in_slices(const Query *owner, const CommonTableExpr *cte) {
    int slices = 0;
    ListCell *cell;

    if (cte->ctematerialized != CTEMaterializeDefault || cte->cterefcount < 2 || cte->cterefcount > MOST_SLICES)
        return false;
    foreach (cell, owner->rtable) {
        const RangeTblEntry *reader = lfirst(cell);
        int table = foreach_current_index(cell) + 1;

        slices += reader->rtekind == RTE_CTE && reader->ctelevelsup == 0 &&
                  strcmp(reader->ctename, cte->ctename) == 0 && picks_by_constant(owner->jointree->quals, &table);
    }
    return slices == cte->cterefcount;
}

bool inline_sliced_ctes(const Query *query, const List *harmless_levels) {
    bool has_changed = false;
    ListCell *cell;

    foreach (cell, list_member_ptr(harmless_levels, query) ? query->cteList : NIL) {
        CommonTableExpr *cte = lfirst(cell);

        if (is_read_in_slices(query, cte)) {
            cte->ctematerialized = CTEMaterializeNever;
            has_changed = true;
        }
    }
    return has_changed;
}
