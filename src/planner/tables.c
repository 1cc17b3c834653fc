#include "postgres.h"

#include "access/table.h"
#include "optimizer/appendinfo.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "planner/tables.h"

List *live_members(const PlannerInfo *root, const RelOptInfo *rel) {
    List *members = NIL;
    ListCell *cell;

    foreach (cell, root->append_rel_list) {
        AppendRelInfo *member = lfirst(cell);
        RelOptInfo *child = member->parent_relid == rel->relid ? root->simple_rel_array[member->child_relid] : NULL;

        if (child && !IS_DUMMY_REL(child))
            members = lappend(members, member);
    }
    return members;
}

List *for_member(PlannerInfo *root, List *expressions, AppendRelInfo *member) {
    return (List *)adjust_appendrel_attrs(root, (Node *)expressions, 1, &member);
}

static Index security_level(const RestrictInfo *condition, Cost cost) {
    return condition->leakproof && cost < 10 * cpu_operator_cost ? 0 : condition->security_level;
}

/* As PostgreSQL's scan would evaluate them: by security level, then by cost, and otherwise as they were written. */
static bool comes_before(PlannerInfo *root, RestrictInfo *a, RestrictInfo *b) {
    QualCost first;
    QualCost second;

    cost_qual_eval_node(&first, (Node *)a, root);
    cost_qual_eval_node(&second, (Node *)b, root);
    if (security_level(a, first.per_tuple) != security_level(b, second.per_tuple))
        return security_level(a, first.per_tuple) < security_level(b, second.per_tuple);
    return first.per_tuple < second.per_tuple;
}

List *ordered_conditions(PlannerInfo *root, const RelOptInfo *rel) {
    List *ordered = NIL;
    ListCell *cell;

    foreach (cell, rel->baserestrictinfo) {
        int place = list_length(ordered);

        while (place > 0 && comes_before(root, lfirst(cell), list_nth(ordered, place - 1)))
            place--;
        ordered = list_insert_nth(ordered, place, lfirst(cell));
    }
    return ordered;
}

bool keeps_values_inline(const PlannerInfo *root, const RelOptInfo *rel) {
    const RangeTblEntry *entry = root->simple_rte_array[rel->relid];
    bool is_inline = true;
    Relation table;
    ListCell *cell;

    foreach (cell, entry->inh ? live_members(root, rel) : NIL)
        is_inline = is_inline &&
                    keeps_values_inline(root, root->simple_rel_array[lfirst_node(AppendRelInfo, cell)->child_relid]);
    if (entry->inh)
        return is_inline;
    table = table_open(entry->relid, NoLock);
    if (OidIsValid(table->rd_rel->reltoastrelid)) {
        Relation toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);

        is_inline = RelationGetNumberOfBlocks(toast) == 0;
        table_close(toast, AccessShareLock);
    }
    table_close(table, NoLock);
    return is_inline;
}
