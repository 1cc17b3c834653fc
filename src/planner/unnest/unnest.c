#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "planner/statement.h"
#include "planner/unnest/ctes.h"
#include "planner/unnest/failures.h"
#include "planner/unnest/forms.h"
#include "planner/unnest/outer_joins.h"
#include "planner/unnest/unnest.h"

typedef struct Unnesting {
    const Nesting *level;
    List *harmless_levels;
    bool has_changed;
    bool has_outer_join;
} Unnesting;

static bool is_not_in(const Node *node) {
    return is_notclause(node) && IsA(get_notclausearg(node), SubLink) &&
           ((SubLink *)get_notclausearg(node))->subLinkType == ANY_SUBLINK;
}

static bool may_be_unnested(const SubLink *link) {
    return link->subLinkType == EXISTS_SUBLINK || link->subLinkType == ANY_SUBLINK || link->subLinkType == EXPR_SUBLINK;
}

pg_attribute_hot static bool find_candidate(Node *node, void *unused) {
    if (node && IsA(node, Query))
        return may_unnest((Query *)node);
    return node && ((IsA(node, SubLink) && may_be_unnested((SubLink *)node)) ||
                    expression_tree_walker(node, find_candidate, NULL));
}

/* Every statement is searched, so this looks only where a Query says that it has subqueries. */
pg_attribute_hot bool may_unnest(Query *query) {
    ListCell *cell;

    check_stack_depth();
    foreach (cell, query->rtable)
        if (find_candidate((Node *)lfirst_node(RangeTblEntry, cell)->subquery, NULL))
            return true;
    foreach (cell, query->cteList)
        if (is_read_in_slices(query, lfirst(cell)) ||
            find_candidate(lfirst_node(CommonTableExpr, cell)->ctequery, NULL))
            return true;
    if (!query->hasSubLinks || query->commandType != CMD_SELECT)
        return false;
    foreach (cell, make_ands_implicit((Expr *)query->jointree->quals)) {
        Node *subquery = semi_joined_subquery(lfirst(cell));

        if (find_candidate(subquery ? subquery : lfirst(cell), NULL))
            return true;
    }
    return find_candidate((Node *)query->targetList, NULL);
}

/*
 * PostgreSQL tests NOT IN among a scan's conditions, where it may keep a row from one that would fail. Such a condition
 * can also get there from HAVING, or from a query level above or below.
 */
static bool not_in_may_guard(const Query *query, bool is_outermost) {
    Query others = *query;
    List *conditions = NIL;
    ListCell *cell;

    if (!is_outermost || query->havingQual)
        return true;
    foreach (cell, query->rtable)
        if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_SUBQUERY ||
            lfirst_node(RangeTblEntry, cell)->rtekind == RTE_CTE)
            return true;
    foreach (cell, make_ands_implicit((Expr *)query->jointree->quals))
        if (!is_not_in(lfirst(cell)))
            conditions = lappend(conditions, lfirst(cell));
    others.jointree = makeFromExpr(query->jointree->fromlist, (Node *)make_ands_explicit(conditions));
    return conditions_can_fail(&others);
}

static bool unnest_conditions(const Nesting *level) {
    Query *query = level->query;
    List *conditions = NIL;
    bool has_changed = false;
    ListCell *cell;

    foreach (cell, make_ands_implicit((Expr *)query->jointree->quals)) {
        List *joined = !is_not_in(lfirst(cell))                 ? unnest_aggregate(level, lfirst(cell))
                       : not_in_may_guard(query, !level->outer) ? NIL
                                                                : unnest_not_in(query, lfirst(cell));

        conditions = joined ? list_concat(conditions, joined) : lappend(conditions, lfirst(cell));
        has_changed |= joined != NIL;
    }
    if (has_changed)
        query->jointree->quals = (Node *)make_ands_explicit(conditions);
    return has_changed;
}

static bool find_sorted_level(Node *node, void *unused) {
    if (node && IsA(node, Query))
        return ((Query *)node)->sortClause || query_tree_walker((Query *)node, find_sorted_level, NULL, 0);
    return expression_tree_walker(node, find_sorted_level, NULL);
}

/*
 * A condition on a left join's columns is tested later than in a scan, so it no longer guards another. Any column of an
 * inner level can end up in a condition. The join also loses an order that a reader may count on.
 */
static bool add_outer_joins(const Nesting *level, bool is_harmless_level) {
    Query *query = level->query;

    if (planned_statement()->is_cursor || !query->jointree->fromlist ||
        (level->outer
             ? !is_harmless_level
             : contain_volatile_functions((Node *)query) || query_tree_walker(query, find_sorted_level, NULL, 0)))
        return false;
    return join_subqueries(level, is_harmless_level);
}

static bool unnest_all(Node *node, void *context) {
    Unnesting *unnesting = context;
    Nesting level = {(Query *)node, unnesting->level};

    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, unnest_all, context);
    unnesting->level = &level;
    query_tree_walker(level.query, unnest_all, context, 0);
    unnesting->has_changed |= inline_sliced_ctes(level.query, unnesting->harmless_levels);
    if (level.query->commandType == CMD_SELECT && level.query->hasSubLinks && !level.query->rowMarks) {
        unnesting->has_changed |= unnest_conditions(&level);
        unnesting->has_outer_join |= add_outer_joins(&level, list_member_ptr(unnesting->harmless_levels, level.query));
    }
    unnesting->level = level.outer;
    return false;
}

bool unnest_subqueries(Query *query, bool *adds_outer_join) {
    Unnesting unnesting = {.harmless_levels = harmless_levels(query)};

    unnest_all((Node *)query, &unnesting);
    *adds_outer_join = unnesting.has_outer_join;
    return unnesting.has_changed || unnesting.has_outer_join;
}
