#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_clause.h"
#include "parser/parse_oper.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/expressions.h"
#include "planner/unnest/groups.h"
#include "planner/unnest/wanted_keys.h"

#define GROUPS_NAME "groups"

bool is_column_at(const Node *node, Index level) {
    if (IsA(node, RelabelType))
        node = (Node *)((const RelabelType *)node)->arg;
    return IsA(node, Var) && ((const Var *)node)->varlevelsup == level;
}

static Var *add_column(Groups *groups, Expr *expression) {
    List **columns = &groups->query->targetList;

    *columns = lappend(*columns, makeTargetEntry(expression, (AttrNumber)(list_length(*columns) + 1), "column", false));
    return makeVarFromTargetEntry(groups->table, llast(*columns));
}

/* A row must meet one group at most. Two timestamps can equal one timestamptz, which is why that has no hash join. */
static bool add_key(Groups *groups, OpExpr *test) {
    int inner = is_column_at(linitial(test->args), 0) ? 0 : 1;
    Expr *key = list_nth(test->args, inner);
    SortGroupClause *clause = makeNode(SortGroupClause);

    if (!is_column_at((Node *)key, 0) || !is_column_at(list_nth(test->args, 1 - inner), 1) ||
        test->inputcollid != exprCollation((Node *)key))
        return false;
    get_sort_group_operators(exprType((Node *)key), false, false, false, &clause->sortop, &clause->eqop, NULL,
                             &clause->hashable);
    if (!OidIsValid(clause->sortop) || !op_strict(test->opno) || !op_hashjoinable(test->opno, exprType((Node *)key)) ||
        !equality_ops_are_compatible(clause->eqop, test->opno))
        return false;
    IncrementVarSublevelsUp(list_nth(test->args, 1 - inner), -1, 1);
    lfirst(list_nth_cell(test->args, inner)) = add_column(groups, key);
    clause->tleSortGroupRef = assignSortGroupRef(llast(groups->query->targetList), groups->query->targetList);
    groups->query->groupClause = lappend(groups->query->groupClause, clause);
    groups->keys = lappend(groups->keys, test);
    return true;
}

static List *without_keys(Groups *groups, Node *condition) {
    List *kept = NIL;
    ListCell *cell;

    if (!is_andclause(condition))
        return !condition || (IsA(condition, OpExpr) && list_length(((OpExpr *)condition)->args) == 2 &&
                              add_key(groups, (OpExpr *)condition))
                   ? NIL
                   : list_make1(condition);
    foreach (cell, ((BoolExpr *)condition)->args)
        kept = list_concat(kept, without_keys(groups, lfirst(cell)));
    return kept;
}

static Node *over_groups(Node *node, void *context) {
    Groups *groups = context;

    if (node && IsA(node, Aggref)) {
        bool is_count = ((Aggref *)node)->aggfnoid == F_COUNT_ || ((Aggref *)node)->aggfnoid == F_COUNT_ANY;
        Var *column = add_column(groups, (Expr *)node);

        groups->is_null |= !is_count;
        return is_count && groups->is_outer_joined ? make_coalesce(list_make2(column, int8_constant(0)), InvalidOid)
                                                   : (Node *)column;
    }
    groups->is_refused |= node && (IsA(node, Var) || IsA(node, SubLink) || IsA(node, GroupingFunc));
    return expression_tree_mutator(node, over_groups, context);
}

/* Then each group is one row. A primary key does not reach a table's children. */
static bool has_primary_key_in_keys(const Query *query) {
    const RangeTblEntry *table = linitial(query->rtable);
    Bitmapset *keys = NULL;
    Bitmapset *primary;

    if (list_length(query->rtable) != 1 || table->rtekind != RTE_RELATION ||
        (table->relkind != RELKIND_PARTITIONED_TABLE && has_subclass(table->relid)))
        return false;
    pull_varattnos((Node *)query->targetList, 1, &keys);
    primary = get_primary_key_attnos(table->relid, false, &(Oid){InvalidOid});
    return primary && bms_is_subset(primary, keys);
}

static Node *value_of(Groups *groups, const SubLink *link) {
    Query *query = groups->query;
    Node *selected;

    if (link->subLinkType == EXISTS_SUBLINK)
        return (Node *)test_null((Expr *)makeVarFromTargetEntry(groups->table, linitial(query->targetList)),
                                 IS_NOT_NULL);
    selected = copyObject((Node *)linitial_node(TargetEntry, ((Query *)link->subselect)->targetList)->expr);
    if (query->hasAggs)
        return over_groups(selected, groups);
    if (!is_column_at(selected, 0) || !has_primary_key_in_keys(query))
        return NULL;
    query->groupClause = NIL;
    return (Node *)add_column(groups, (Expr *)selected);
}

/* Groups that no outer row asks for are computed too, so they must be harmless. */
Node *value_over_groups(Groups *groups, const SubLink *link) {
    Query *subquery = (Query *)link->subselect;
    Node *value;
    List *kept;

    if (!(link->subLinkType == EXPR_SUBLINK || (link->subLinkType == EXISTS_SUBLINK && !subquery->hasAggs)) ||
        !is_simple_select(subquery) || contain_volatile_functions((Node *)subquery))
        return NULL;
    groups->query = copyObject(subquery);
    groups->query->targetList = NIL;
    kept = without_keys(groups, groups->query->jointree->quals);
    groups->query->jointree->quals = kept ? (Node *)make_ands_explicit(kept) : NULL;
    if (!groups->keys || !(value = value_of(groups, link)) || groups->is_refused ||
        contain_vars_of_level((Node *)groups->query, 1) || !is_harmless(groups->query, groups->level))
        return NULL;
    return value;
}

RangeTblEntry *entry_for_groups(const Groups *groups) {
    RangeTblEntry *entry = makeNode(RangeTblEntry);

    keep_wanted_keys(groups->level->query, groups->keys, groups->table, groups->query);
    entry->rtekind = RTE_SUBQUERY;
    entry->subquery = groups->query;
    entry->eref = makeAlias(GROUPS_NAME, NIL);
    entry->inFromCl = true;
    for (int i = 1; i <= list_length(groups->query->targetList); i++)
        entry->eref->colnames = lappend(entry->eref->colnames, makeString(psprintf("column%d", i)));
    return entry;
}

/* A subquery that a user has given this name has it as its alias. */
bool is_entry_for_groups(const RangeTblEntry *entry) {
    return entry->rtekind == RTE_SUBQUERY && !entry->alias && strcmp(entry->eref->aliasname, GROUPS_NAME) == 0;
}
