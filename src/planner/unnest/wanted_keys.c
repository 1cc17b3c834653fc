#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "planner/unnest/failures.h"
#include "planner/unnest/harmless.h"
#include "planner/unnest/wanted_keys.h"

/* Its columns would be marked as ones that the join makes NULL. */
static bool has_outer_join(const Query *query) {
    ListCell *cell;

    foreach (cell, query->rtable)
        if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_JOIN &&
            lfirst_node(RangeTblEntry, cell)->jointype != JOIN_INNER)
            return true;
    return false;
}

static bool has_other_column(Node *node, void *table) {
    if (node && IsA(node, Var))
        return ((Var *)node)->varno != *(int *)table || ((Var *)node)->varlevelsup > 0;
    return expression_tree_walker(node, has_other_column, table);
}

static List *conditions_on(const Query *query, int table) {
    List *conditions = NIL;
    ListCell *cell;

    foreach (cell, make_ands_implicit((Expr *)query->jointree->quals)) {
        Node *condition = lfirst(cell);

        if (!checkExprHasSubLink(condition) && !has_other_column(condition, &table) && contain_var_clause(condition) &&
            !contain_volatile_functions(condition) && !unplanned_can_fail(condition, NULL, NULL))
            conditions = lappend(conditions, condition);
    }
    return conditions;
}

/* The S of a condition `value IN (S)`, if that can run twice. */
static Query *listed_values(const Query *query, const Expr *value, Oid operator) {
    ListCell *cell;

    foreach (cell, make_ands_implicit((Expr *)query->jointree->quals)) {
        const SubLink *link = lfirst(cell);
        const OpExpr *test = IsA(link, SubLink) && link->subLinkType == ANY_SUBLINK ? (OpExpr *)link->testexpr : NULL;
        Query *listed = test ? (Query *)link->subselect : NULL;

        if (test && IsA(test, OpExpr) && test->opno == operator&& !OidIsValid(test->inputcollid) &&
            equal(linitial(test->args), value) && IsA(lsecond(test->args), Param) && !listed->hasAggs &&
            only_reads_tables(listed) && IsA(linitial_node(TargetEntry, listed->targetList)->expr, Var) &&
            exprType(lsecond(test->args)) == exprType((const Node *)value) &&
            !contain_vars_of_level((Node *)listed, 1) && !conditions_can_fail(listed))
            return copyObject(listed);
    }
    return NULL;
}

/* NULL if there is nothing to gain. */
static Query *wanted_values(const Query *query, Expr *value) {
    const Var *column = (Var *)(IsA(value, RelabelType) ? ((RelabelType *)value)->arg : value);
    RangeTblEntry *entry = rt_fetch(column->varno, query->rtable);
    List *conditions = entry->rtekind == RTE_RELATION ? conditions_on(query, column->varno) : NIL;
    RangeTblRef *reference = makeNode(RangeTblRef);
    Query *values = makeNode(Query);

    if (!conditions || has_outer_join(query))
        return NULL;
    reference->rtindex = column->varno;
    values->commandType = CMD_SELECT;
    values->jointree = makeFromExpr(list_make1(reference), (Node *)make_ands_explicit(copyObject(conditions)));
    values->targetList = list_make1(makeTargetEntry(copyObject(value), 1, "key", false));
    ChangeVarNodes((Node *)values->jointree, column->varno, 1, 0);
    ChangeVarNodes((Node *)values->targetList, column->varno, 1, 0);
    copy_table_entry(values, query, entry);
    return only_reads_tables(values) ? values : NULL;
}

static Node *is_among(const OpExpr *key, int inner, Expr *grouped, Query *values) {
    const Node *value = list_nth(key->args, 1 - inner);
    OpExpr *test = copyObject((OpExpr *)key);
    SubLink *link = makeNode(SubLink);
    Param *item = makeNode(Param);

    *item = (Param){item->xpr, PARAM_SUBLINK, 1, exprType(value), exprTypmod(value), exprCollation(value), -1};
    lfirst(list_nth_cell(test->args, inner)) = copyObject(grouped);
    lfirst(list_nth_cell(test->args, 1 - inner)) = item;
    *link = (SubLink){link->xpr, ANY_SUBLINK, .testexpr = (Node *)test, .subselect = (Node *)values, .location = -1};
    return (Node *)link;
}

void keep_wanted_keys(const Query *query, List *keys, int table, Query *groups) {
    ListCell *cell;

    foreach (cell, keys) {
        const OpExpr *key = lfirst(cell);
        int inner = IsA(linitial(key->args), Var) && linitial_node(Var, key->args)->varno == table ? 0 : 1;
        const Var *column = list_nth(key->args, inner);
        Query *values = listed_values(query, list_nth(key->args, 1 - inner), key->opno);

        if (values || (values = wanted_values(query, list_nth(key->args, 1 - inner)))) {
            Expr *grouped = get_tle_by_resno(groups->targetList, column->varattno)->expr;

            groups->jointree->quals = make_and_qual(groups->jointree->quals, is_among(key, inner, grouped, values));
            groups->hasSubLinks = true;
            return;
        }
    }
}
