#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "planner/unnest/failures.h"
#include "planner/unnest/harmless.h"
#include "types/types.h"

typedef struct Search {
    const Nesting *level;
    List *levels; /* Query: all that have been entered */
    /* Together these can overflow. */
    bool reads_unbounded_number;
    bool sums_unbounded_number;
} Search;

static bool find_harm(Node *node, void *context);

/* Such a column is an expression, which could fail. */
static bool has_virtual_column(Oid table) {
    Relation relation = table_open(table, NoLock);
    bool has_one = false;

    for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
        has_one |= is_virtual_column(TupleDescAttr(relation->rd_att, i));
    table_close(relation, NoLock);
    return has_one;
}

static bool is_plain_table(const RangeTblEntry *entry) {
    return entry->rtekind == RTE_RELATION && !entry->securityQuals && !entry->tablesample &&
           entry->relkind != RELKIND_FOREIGN_TABLE && !has_virtual_column(entry->relid);
}

static const Nesting *level_above(const Nesting *level, Index count) {
    return count == 0 ? level : level_above(level->outer, count - 1);
}

static bool can_compare(Node *key) {
    return type_is_computed(exprType(key), true) &&
           (OidIsValid(exprCollation(key)) || !type_is_collatable(exprType(key)));
}

/* A sum of floats can overflow. */
static bool aggregate_can_fail(const Aggref *call, Search *search) {
    static const Oid sums[] = {F_COUNT_,   F_COUNT_ANY, F_SUM_INT2, F_SUM_INT4,    F_SUM_INT8,
                               F_AVG_INT2, F_AVG_INT4,  F_AVG_INT8, F_SUM_NUMERIC, F_AVG_NUMERIC};
    Node *argument = call->args ? (Node *)linitial_node(TargetEntry, call->args)->expr : NULL;
    const char *name = get_func_name(call->aggfnoid);

    if (call->aggfnoid >= FirstNormalObjectId || call->agglevelsup > 0 || call->aggorder ||
        (call->aggdistinct && !can_compare(argument)) || find_harm((Node *)call->args, search) ||
        find_harm((Node *)call->aggfilter, search))
        return true;
    search->sums_unbounded_number |=
        (call->aggfnoid == F_SUM_NUMERIC || call->aggfnoid == F_AVG_NUMERIC) && exprTypmod(argument) < 0;
    for (size_t i = 0; i < lengthof(sums); i++)
        if (call->aggfnoid == sums[i])
            return false;
    return (strcmp(name, "min") != 0 && strcmp(name, "max") != 0) || !can_compare(argument);
}

static bool is_unbounded_number(const Var *column, const Nesting *level) {
    return type_base(column->vartype) == NUMERICOID && type_base_typmod(column->vartype, column->vartypmod) < 0 &&
           rt_fetch(column->varno, level_above(level, column->varlevelsup)->query->rtable)->rtekind == RTE_RELATION;
}

/* A scalar subquery fails for a second row. */
static bool subquery_can_fail(const SubLink *link, Search *search) {
    const Query *subquery = (Query *)link->subselect;

    return !(link->subLinkType == EXISTS_SUBLINK || link->subLinkType == ANY_SUBLINK ||
             (link->subLinkType == EXPR_SUBLINK && subquery->hasAggs && !subquery->groupClause)) ||
           find_harm(link->testexpr, search) || find_harm(link->subselect, search);
}

static bool leaf_can_fail(Node *leaf, void *context) {
    Search *search = context;

    if (IsA(leaf, Var))
        search->reads_unbounded_number |= is_unbounded_number((Var *)leaf, search->level);
    else if (IsA(leaf, Aggref) ? aggregate_can_fail((Aggref *)leaf, search)
                               : !IsA(leaf, SubLink) || subquery_can_fail((SubLink *)leaf, search))
        return true;
    return search->reads_unbounded_number && search->sums_unbounded_number;
}

static bool does_more_than_group(const Query *query) {
    return query->commandType != CMD_SELECT || query->groupingSets || query->hasWindowFuncs || query->hasTargetSRFs ||
           query->distinctClause || query->sortClause || query->limitCount || query->limitOffset || query->rowMarks;
}

/* The planner would add casts to its arms. */
static bool mixes_types(const Query *query) {
    ListCell *cell;

    foreach (cell, query->rtable) {
        const Query *arm = lfirst_node(RangeTblEntry, cell)->subquery;

        if (arm && !tlist_same_datatypes(arm->targetList, ((SetOperationStmt *)query->setOperations)->colTypes, true))
            return true;
    }
    return false;
}

static List *compared_values(const Query *query) {
    return query->setOperations ? get_tlist_exprs(query->targetList, false)
                                : get_sortgrouplist_exprs(query->groupClause, query->targetList);
}

static bool search_level(Query *query, const Nesting *outer, Search *search) {
    const Nesting *before = search->level;
    Nesting level = {query, outer};
    bool is_found;
    ListCell *cell;

    CHECK_FOR_INTERRUPTS();
    if (does_more_than_group(query) || (query->setOperations && mixes_types(query)))
        return true;
    foreach (cell, compared_values(query))
        if (!can_compare(lfirst(cell)))
            return true;
    search->level = &level;
    search->levels = lappend(search->levels, query);
    is_found = query_tree_walker(query, find_harm, search, QTW_EXAMINE_RTES_BEFORE | QTW_IGNORE_CTE_SUBQUERIES);
    search->level = before;
    return is_found;
}

static bool search_cte(const RangeTblEntry *reader, Search *search) {
    const Nesting *owner = level_above(search->level, reader->ctelevelsup);
    ListCell *cell;

    foreach (cell, owner->query->cteList) {
        CommonTableExpr *cte = lfirst(cell);

        if (strcmp(cte->ctename, reader->ctename) == 0 && !list_member_ptr(search->levels, cte->ctequery))
            return cte->cterecursive || contain_volatile_functions(cte->ctequery) ||
                   search_level((Query *)cte->ctequery, owner, search);
    }
    return false;
}

static bool find_harm(Node *node, void *context) {
    Search *search = context;
    const RangeTblEntry *entry = (RangeTblEntry *)node;

    if (!node || IsA(node, SetOperationStmt))
        return false;
    if (IsA(node, Query))
        return search_level((Query *)node, search->level, search);
    if (IsA(node, FromExpr) || IsA(node, JoinExpr) || IsA(node, RangeTblRef) || IsA(node, List))
        return expression_tree_walker(node, find_harm, search);
    if (!IsA(node, RangeTblEntry))
        return unplanned_can_fail(node, leaf_can_fail, search);
    if (entry->rtekind == RTE_CTE)
        return search_cte(entry, search);
    return !(entry->rtekind == RTE_JOIN || is_grouping_entry(entry) || is_plain_table(entry) ||
             (entry->rtekind == RTE_SUBQUERY && !entry->security_barrier));
}

bool is_harmless(Query *subquery, const Nesting *outer) {
    return !contain_volatile_functions((Node *)subquery) && !search_level(subquery, outer, &(Search){0});
}

/* The part of a HAVING that has no aggregate becomes a condition of a scan. */
List *harmless_levels(Query *statement) {
    Query input = {T_Query,
                   CMD_SELECT,
                   .cteList = statement->cteList,
                   .rtable = statement->rtable,
                   .jointree = statement->jointree,
                   .havingQual = statement->havingQual,
                   .rowMarks = statement->rowMarks};
    Search search = {0};

    if ((statement->commandType != CMD_SELECT && statement->commandType != CMD_INSERT) ||
        contain_volatile_functions((Node *)&input) || search_level(&input, NULL, &search))
        return NIL;
    return lappend(list_delete_ptr(search.levels, &input), statement);
}

bool is_simple_select(const Query *subquery) {
    return !does_more_than_group(subquery) && !subquery->groupClause && !subquery->havingQual && !subquery->cteList &&
           !subquery->setOperations && subquery->rtable;
}

bool only_reads_tables(const Query *subquery) {
    ListCell *cell;

    if (!is_simple_select(subquery) || subquery->hasSubLinks || list_length(subquery->targetList) != 1 ||
        contain_volatile_functions((Node *)subquery))
        return false;
    foreach (cell, subquery->rtable)
        if (lfirst_node(RangeTblEntry, cell)->rtekind != RTE_JOIN && !is_plain_table(lfirst(cell)))
            return false;
    return true;
}
