#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "executor/nodes.h"
#include "executor/nodes.h"
#include "planner/effects.h"
#include "plan/nodes.h"
#include "planner/batch/position.h"

/* Workers run ahead of their Gather as far as they can. */
static bool takes_all(const Plan *parent) {
    switch (nodeTag(parent)) {
    case T_Sort:
    case T_Hash:
    case T_Gather:
    case T_GatherMerge:
    case T_ModifyTable:
        return true;
    case T_Agg:
        return ((const Agg *)parent)->aggstrategy == AGG_PLAIN || ((const Agg *)parent)->aggstrategy == AGG_HASHED;
    case T_SetOp:
        return ((const SetOp *)parent)->strategy == SETOP_HASHED;
    default:
        return is_custom(parent, &kappa_pack_methods);
    }
}

/* A merge join ends with the shorter of its sides. */
static bool takes_some(const Plan *parent, const Plan *child) {
    const Join *join = (const Join *)parent;

    switch (nodeTag(parent)) {
    case T_Limit:
        return ((const Limit *)parent)->limitCount != NULL;
    case T_WindowAgg:
        return ((const WindowAgg *)parent)->runCondition && ((const WindowAgg *)parent)->partNumCols == 0;
    case T_MergeJoin:
        return join->jointype != JOIN_FULL;
    case T_NestLoop:
        return child == parent->righttree &&
               (join->inner_unique || join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI);
    default:
        return false;
    }
}

Position child_position(const Rewrite *rewrite, Plan *parent, Position position, const Plan *child) {
    const Plan *sibling = child == parent->lefttree ? parent->righttree : parent->lefttree;

    position.is_in_parallel |= IsA(parent, Gather) || IsA(parent, GatherMerge);
    position.consumption.is_rescanned |=
        child == parent->righttree && (IsA(parent, NestLoop) || IsA(parent, RecursiveUnion));
    if (takes_all(parent)) {
        position.consumption.appetite = TAKES_ALL;
        position.writes_around = 0;
    } else if (takes_some(parent, child)) {
        position.consumption.appetite = TAKES_SOME;
    }
    position.writes_around |= expression_effects(plan_expressions(parent), rewrite->statement).writes;
    if (is_join(parent))
        position.writes_around |= plan_effects((Plan *)sibling, rewrite->statement).writes;
    return position;
}

static void add_use(Rewrite *rewrite, int id, Position use) {
    Position **known = &rewrite->subplan_positions[id - 1];

    if (!*known)
        *known = palloc0(sizeof(Position));
    (*known)->consumption.appetite = Max((*known)->consumption.appetite, use.consumption.appetite);
    (*known)->consumption.is_rescanned |= use.consumption.is_rescanned;
    (*known)->writes_around |= use.writes_around;
}

/* A scalar subquery is read to its end too, since a second row is an error. */
static bool place_subquery(Node *node, void *rewrite) {
    const SubPlan *subquery = node && IsA(node, SubPlan) ? (SubPlan *)node : NULL;

    if (subquery && subquery->subLinkType != CTE_SUBLINK) {
        bool stops =
            subquery->subLinkType == EXISTS_SUBLINK ||
            (!subquery->useHashTable && (subquery->subLinkType == ANY_SUBLINK || subquery->subLinkType == ALL_SUBLINK));

        add_use(rewrite, subquery->plan_id, (Position){{stops ? TAKES_SOME : TAKES_ALL, true}});
    }
    return expression_tree_walker(node, place_subquery, rewrite);
}

void place_subplans(Rewrite *rewrite, Plan *plan, Position position) {
    place_subquery((Node *)list_make2(plan_expressions(plan), plan->initPlan), rewrite);
    if (IsA(plan, CteScan)) {
        position.writes_around |= expression_effects(plan_expressions(plan), rewrite->statement).writes;
        add_use(rewrite, ((CteScan *)plan)->ctePlanId, position);
    }
}

Position subplan_position(const Rewrite *rewrite, int index) {
    return rewrite->subplan_positions[index] ? *rewrite->subplan_positions[index] : (Position){{TAKES_SOME, true}};
}
