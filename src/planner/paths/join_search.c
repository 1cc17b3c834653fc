#include "postgres.h"

#include "optimizer/geqo.h"
#include "optimizer/paths.h"

#include "compat.h"
#include "planner/paths/as_of.h"
#include "planner/paths/join.h"
#include "planner/paths/join_search.h"
#include "planner/statement.h"
#include "planner/unnest/estimates.h"
#include "settings.h"

static set_join_pathlist_hook_type next_join_hook;
static join_search_hook_type next_search;

static void add_way(Statement *statement, JoinWay way) {
    statement->join_ways = lappend(statement->join_ways, memcpy(palloc(sizeof(way)), &way, sizeof(way)));
}

/* The genetic search has no levels. It tries each tree in a context of its own, and then makes the best again. */
static bool is_trial(const PlannerInfo *root) {
    return !root->join_rel_level && CurrentMemoryContext != root->planner_cxt;
}

pg_attribute_hot static void note_way(PlannerInfo *root, RelOptInfo *joined, RelOptInfo *outer, RelOptInfo *inner,
                                      JoinType type, JoinPathExtraData *extra) {
    Statement *statement = planned_statement();

    if (next_join_hook)
        next_join_hook(root, joined, outer, inner, type, extra);
    if (statement && statement->is_unnested && joined->reloptkind == RELOPT_JOINREL)
        raise_estimate_for_groups(root, joined);
    if (!statement || kappa_offload == OFFLOAD_OFF || is_trial(root) || joined->reloptkind != RELOPT_JOINREL ||
        outer->lateral_relids || (inner->lateral_relids && !may_be_as_of(outer, inner, type)) || type > JOIN_ANTI)
        return;
    add_way(statement, (JoinWay){joined, outer, inner, type, extra->restrictlist});
    /* Only later versions of PostgreSQL would try these. */
    if (type == JOIN_SEMI || type == JOIN_ANTI)
        add_way(statement, (JoinWay){joined, inner, outer, type == JOIN_SEMI ? JOIN_RIGHT_SEMI : JOIN_RIGHT_ANTI,
                                     extra->restrictlist});
}

pg_attribute_hot static RelOptInfo *search_as_usual(PlannerInfo *root, int levels, List *rels) {
    return (enable_geqo && levels >= geqo_threshold ? geqo : standard_join_search)(root, levels, rels);
}

pg_attribute_hot static RelOptInfo *search_joins(PlannerInfo *root, int levels, List *rels) {
    RelOptInfo *joined = next_search(root, levels, rels);
    Statement *statement = planned_statement();

    if (statement && statement->join_ways) {
        List *ways = statement->join_ways;

        statement->join_ways = NIL;
        add_join_path(root, joined, ways);
    }
    return joined;
}

void join_search_init(void) {
    next_join_hook = set_join_pathlist_hook;
    set_join_pathlist_hook = note_way;
    next_search = join_search_hook ? join_search_hook : search_as_usual;
    join_search_hook = search_joins;
}
