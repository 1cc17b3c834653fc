#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "planner/unnest/failures.h"
#include "planner/unnest/forms.h"
#include "planner/unnest/groups.h"
#include "planner/unnest/outer_joins.h"

/* Each is a pass over its tables, and a program. */
#define MOST_JOINS 16

typedef struct Joining {
    const Nesting *level;
    List *groups;
} Joining;

Node *semi_joined_subquery(const Node *condition) {
    const SubLink *link = (const SubLink *)(is_notclause(condition) ? (Node *)get_notclausearg(condition) : condition);

    if (IsA(link, SubLink) &&
        (link->subLinkType == EXISTS_SUBLINK || (link->subLinkType == ANY_SUBLINK && !is_notclause(condition))))
        return link->subselect;
    return NULL;
}

/* The groups and their join each get an entry in the range table. */
static Node *joined_value(Joining *joining, const SubLink *link) {
    Groups *groups = palloc(sizeof(Groups));
    Node *value;

    *groups = (Groups){joining->level,
                       list_length(joining->level->query->rtable) + 2 * list_length(joining->groups) + 1, true};
    if (list_length(joining->groups) == MOST_JOINS || !(value = value_over_groups(groups, link)))
        return NULL;
    joining->groups = lappend(joining->groups, groups);
    return above_outer_join(value, groups->table, groups->table + 1);
}

static Node *replace_in_value(Node *node, void *joining) {
    Node *value = node && IsA(node, SubLink) ? joined_value(joining, (SubLink *)node) : NULL;

    return value ? value : expression_tree_mutator(node, replace_in_value, joining);
}

/* Below AND and OR alone, NULL is as good as false. */
static Node *replace_in_condition(Node *node, void *joining) {
    const SubLink *test = IsA(node, SubLink) && ((SubLink *)node)->subLinkType == ANY_SUBLINK ? (SubLink *)node : NULL;
    Node *value;

    if (is_andclause(node) || is_orclause(node) || IsA(node, List))
        return expression_tree_mutator(node, replace_in_condition, joining);
    if (test && (test = in_as_exists(test)) && (value = joined_value(joining, test)))
        return value;
    return replace_in_value(node, joining);
}

/* The direct arguments of a percentile belong to the group, not to a row. */
static Node *replace_in_arguments(Node *node, void *joining) {
    bool is_call = node && IsA(node, Aggref) && !((Aggref *)node)->aggdirectargs;

    return expression_tree_mutator(node, is_call ? replace_in_value : replace_in_arguments, joining);
}

static bool is_scalar_that_can_fail(Node *leaf, void *unused) {
    return IsA(leaf, SubLink) && ((SubLink *)leaf)->subLinkType == EXPR_SUBLINK &&
           unplanned_can_fail((Node *)((Query *)((SubLink *)leaf)->subselect)->targetList, NULL, NULL);
}

/* PostgreSQL puts off a subquery until after a sort, and so leaves it out for the rows that a LIMIT drops. */
static bool may_be_left_out(const Query *query, Node *target) {
    return query->limitCount && unplanned_can_fail(target, is_scalar_that_can_fail, NULL);
}

static void replace_in_select_list(Joining *joining) {
    Query *query = joining->level->query;
    bool is_grouped = query->hasAggs || query->groupClause || query->groupingSets || query->havingQual;
    ListCell *cell;

    foreach (cell, query->targetList)
        if (is_grouped)
            lfirst(cell) = replace_in_arguments(lfirst(cell), joining);
        else if (!may_be_left_out(query, lfirst(cell)))
            lfirst(cell) = replace_in_value(lfirst(cell), joining);
}

static void add_join(Query *query, const Groups *groups, RangeTblEntry *table) {
    RangeTblEntry *entry = makeNode(RangeTblEntry);
    RangeTblRef *reference = makeNode(RangeTblRef);
    JoinExpr *join = makeNode(JoinExpr);

    entry->rtekind = RTE_JOIN;
    entry->jointype = join->jointype = JOIN_LEFT;
    entry->eref = makeAlias("unnamed_join", NIL);
    query->rtable = lappend(lappend(query->rtable, table), entry);
    reference->rtindex = groups->table;
    join->larg = (Node *)makeFromExpr(query->jointree->fromlist, NULL);
    join->rarg = (Node *)reference;
    join->quals = (Node *)make_ands_explicit(groups->keys);
    join->rtindex = list_length(query->rtable);
    query->jointree->fromlist = list_make1(join);
}

bool join_subqueries(const Nesting *level, bool takes_conditions) {
    Query *query = level->query;
    List *conditions = list_copy(make_ands_implicit((Expr *)query->jointree->quals));
    Joining joining = {level};
    List *tables = NIL;
    ListCell *cell;

    foreach (cell, takes_conditions ? conditions : NIL)
        if (!semi_joined_subquery(lfirst(cell)))
            lfirst(cell) = replace_in_condition(lfirst(cell), &joining);
    replace_in_select_list(&joining);
    /* These look at the query as it was. */
    foreach (cell, joining.groups)
        tables = lappend(tables, entry_for_groups(lfirst(cell)));
    foreach (cell, joining.groups)
        add_join(query, lfirst(cell), list_nth(tables, foreach_current_index(cell)));
    if (joining.groups && conditions)
        query->jointree->quals = (Node *)make_ands_explicit(conditions);
    return joining.groups != NIL;
}
