#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "plan/nodes.h"
#include "planner/expressions.h"
#include "planner/unnest/failures.h"
#include "planner/unnest/forms.h"
#include "planner/unnest/groups.h"

static Expr *only_column(const Query *subquery) {
    return linitial_node(TargetEntry, subquery->targetList)->expr;
}

static Node *replace_subquery(Node *node, void *context) {
    Groups *groups = context;
    Node *value;

    if (!node || !IsA(node, SubLink))
        return expression_tree_mutator(node, replace_subquery, context);
    if (!groups->query && ((SubLink *)node)->subLinkType == EXPR_SUBLINK &&
        (value = value_over_groups(groups, (SubLink *)node)))
        return value;
    groups->is_refused = true;
    return node;
}

/* The join drops a row that has no group. So must the condition, where the aggregate would be NULL. */
List *unnest_aggregate(const Nesting *level, Node *condition) {
    Query *query = level->query;
    Groups groups = {level, list_length(query->rtable) + 1};
    Node *joined = replace_subquery(condition, &groups);
    RangeTblRef *reference = makeNode(RangeTblRef);

    if (!groups.query || groups.is_refused || !groups.is_null || contain_nonstrict_functions(joined) ||
        !bms_is_member(groups.table, find_nonnullable_rels(joined)) || unplanned_can_fail(joined, NULL, NULL))
        return NIL;
    reference->rtindex = groups.table;
    query->rtable = lappend(query->rtable, entry_for_groups(&groups));
    query->jointree->fromlist = lappend(query->jointree->fromlist, reference);
    return lappend(groups.keys, joined);
}

static bool is_never_null(const Query *query, const Expr *expression) {
    const Var *column = (const Var *)strip_implicit_coercions((Node *)expression);
    const RangeTblEntry *table = rt_fetch(column->varno, query->rtable);
    Relation relation;
    bool is_declared;
    ListCell *cell;

    foreach (cell, query->rtable)
        if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_JOIN &&
            lfirst_node(RangeTblEntry, cell)->jointype != JOIN_INNER)
            return false;
    if (table->rtekind != RTE_RELATION || table->relkind != RELKIND_RELATION || column->varattno < 1 ||
        has_subclass(table->relid))
        return false;
    relation = table_open(table->relid, NoLock);
    is_declared = has_valid_not_null(relation->rd_att, column->varattno - 1);
    table_close(relation, NoLock);
    return is_declared;
}

static SubLink *has_row(const Query *subquery, Expr *condition) {
    SubLink *link = makeNode(SubLink);
    Query *filtered = copyObject((Query *)subquery);

    filtered->jointree->quals = make_and_qual(filtered->jointree->quals, (Node *)copyObject(condition));
    link->subLinkType = EXISTS_SUBLINK;
    link->subselect = (Node *)filtered;
    link->location = -1;
    return link;
}

/* The same as a count, which the device can take, while EXISTS stops early and so stays with PostgreSQL. */
static Expr *counts_no_row(const Query *subquery, Expr *condition) {
    SubLink *link = has_row(subquery, condition);
    Query *counted = (Query *)link->subselect;
    Aggref *count = makeNode(Aggref);
    Expr *is_zero;

    *count = (Aggref){.xpr = count->xpr,
                      .aggfnoid = F_COUNT_,
                      .aggtype = INT8OID,
                      .aggstar = true,
                      .aggkind = AGGKIND_NORMAL,
                      .aggno = -1,
                      .aggtransno = -1,
                      .location = -1};
    is_zero = builtin_operation("=", count, makeConst(INT4OID, -1, InvalidOid, sizeof(int32), 0, false, true));
    counted->targetList = list_make1(makeTargetEntry(is_zero, 1, "is_empty", false));
    counted->hasAggs = true;
    link->subLinkType = EXPR_SUBLINK;
    return (Expr *)link;
}

/* For `x IN (S)`: the condition in S that its item equals x. NULL unless both are columns. */
static Expr *item_is_same(const SubLink *link) {
    const Query *subquery = (Query *)link->subselect;
    const OpExpr *test = (OpExpr *)link->testexpr;
    OpExpr *is_same;
    Expr *item;

    if (!IsA(test, OpExpr) || subquery->hasAggs || !is_simple_select(subquery))
        return NULL;
    item = only_column(subquery);
    if (!is_column_at(linitial(test->args), 0) || !is_column_at((Node *)item, 0) ||
        type_is_rowtype(exprType((Node *)item)) || !IsA(strip_implicit_coercions(lsecond(test->args)), Param) ||
        !IsBinaryCoercible(exprType((Node *)item), exprType(lsecond(test->args))) || !op_strict(test->opno) ||
        !op_hashjoinable(test->opno, exprType(linitial(test->args))))
        return NULL;
    is_same = copyObject((OpExpr *)test);
    IncrementVarSublevelsUp(linitial(is_same->args), 1, 0);
    lsecond(is_same->args) =
        makeRelabelType(item, exprType(lsecond(test->args)), -1, exprCollation((Node *)item), COERCE_IMPLICIT_CAST);
    return (Expr *)is_same;
}

SubLink *in_as_exists(const SubLink *link) {
    Expr *is_same = item_is_same(link);

    return is_same ? has_row((Query *)link->subselect, is_same) : NULL;
}

/* `x NOT IN (S)` holds if S has neither x nor a NULL, and a NULL x is allowed only where S is empty. */
List *unnest_not_in(const Query *query, Node *condition) {
    const SubLink *link = (SubLink *)get_notclausearg(condition);
    const Query *subquery = (Query *)link->subselect;
    Expr *has_same = (Expr *)in_as_exists(link);
    Expr *lacks_null;
    Expr *value;
    Expr *item;

    if (!has_same || !only_reads_tables(subquery) || contain_vars_of_level((Node *)subquery, 1) ||
        conditions_can_fail(subquery))
        return NIL;
    value = linitial(((OpExpr *)link->testexpr)->args);
    item = only_column(subquery);
    if (is_never_null(query, value) && is_never_null(subquery, item))
        return list_make1(make_notclause(has_same));
    /* Apart from x, the test for a NULL would be a pseudoconstant, and before 17 that keeps extensions from a join. */
    lacks_null =
        make_andclause(list_make2(test_null(value, IS_NOT_NULL), counts_no_row(subquery, test_null(item, IS_NULL))));
    return list_make2(make_notclause(has_same), make_orclause(list_make2(lacks_null, counts_no_row(subquery, NULL))));
}
