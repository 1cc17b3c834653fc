#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "ddl/deparse.h"

/* Under these, names get their schemas, and constants are written so that any session reads them back exactly. */
static const char *const portable_settings[][2] = {{"search_path", "pg_catalog, pg_temp"},
                                                   {"datestyle", "iso"},
                                                   {"timezone", "GMT"},
                                                   {"intervalstyle", "postgres"},
                                                   {"extra_float_digits", "3"},
                                                   {"bytea_output", "hex"},
                                                   {"standard_conforming_strings", "on"},
                                                   {"quote_all_identifiers", "off"}};

static char *without_indent(char *text) {
    return text + strspn(text, " \n");
}

static char *deparse_query(const Query *query) {
    return without_indent(pg_get_querydef((Query *)copyObject(query), false));
}

/* A key that is written as a bare column fills the result column of that name, so no other key may become one. */
static void keep_unnamed(TargetEntry *key, const char *name) {
    const Var *column = (const Var *)key->expr;

    if (IsA(column, Var) && (!name || column->varattno == InvalidAttrNumber))
        key->expr = (Expr *)makeRelabelType(key->expr, column->vartype, -1, column->varcollid, COERCE_EXPLICIT_CAST);
}

/* PostgreSQL deparses only whole queries over a subquery, so this takes what an ORDER BY adds to one. */
static char *deparse_list(const InputQuery *input, List *clauses, List *key_names) {
    Query *query = copyObject(input->query);
    const char *keyword = "ORDER BY";
    size_t length_without;

    if (clauses == NIL)
        return NULL;
    for (int i = 0; i < list_length(query->targetList); i++)
        list_nth_node(TargetEntry, query->targetList, i)->resjunk = true;
    for (int i = 0; i < list_length(key_names); i++)
        keep_unnamed(get_sortgroupclause_tle(list_nth(clauses, i), query->targetList), list_nth(key_names, i));
    length_without = strlen(deparse_query(query));
    query->sortClause = clauses;
    return without_indent(strstr(deparse_query(query) + length_without, keyword) + strlen(keyword));
}

/* NULL if the columns still have their names. */
static char *query_for_old_names(const RangeTblEntry *source, List *columns) {
    bool is_renamed = false;
    StringInfoData sql;
    ListCell *cell;

    initStringInfo(&sql);
    foreach (cell, columns) {
        AttrNumber column = (AttrNumber)lfirst_int(cell);
        const char *name = get_attname(source->relid, column, false);
        const char *old_name = column > 0 ? strVal(list_nth(source->eref->colnames, column - 1)) : name;

        is_renamed |= strcmp(name, old_name) != 0;
        appendStringInfo(&sql, "%s %s AS %s", sql.len > 0 ? "," : "SELECT", quote_identifier(name),
                         quote_identifier(old_name));
    }
    appendStringInfo(&sql, " FROM %s",
                     quote_qualified_identifier(get_namespace_name_or_temp(get_rel_namespace(source->relid)),
                                                get_rel_name(source->relid)));
    return is_renamed ? sql.data : NULL;
}

void input_deparse(const InputQuery *input, List *columns, char *texts[INPUT_TEXTS]) {
    RangeTblEntry *source = input_source(input);
    int level = NewGUCNestLevel();

    for (size_t i = 0; i < lengthof(portable_settings); i++)
        set_config_option(portable_settings[i][0], portable_settings[i][1], PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
                          true, 0, false);
    texts[INPUT_SOURCE] = input->handle->sql ? deparse_query(source->subquery) : query_for_old_names(source, columns);
    if (texts[INPUT_SOURCE] && !input->handle->sql)
        source->alias = makeAlias(INPUT_ALIAS, source->eref->colnames);
    texts[INPUT_PARTITION_BY] = deparse_list(input, input->partition_clauses, input->key_names);
    texts[INPUT_ORDER_BY] = deparse_list(input, input->order_clauses, NIL);
    AtEOXact_GUC(true, level);
}

/* The text of a literal such as 'today' or 'tomorrow 08:00', or NULL for any other. */
static char *relative_time(const Const *constant, const char *sql) {
    static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
    const char *start;
    char *literal;

    if (constant->location < 0 || constant->location >= strlen(sql) || sql[constant->location] != '\'' ||
        TypeCategory(constant->consttype) != TYPCATEGORY_DATETIME)
        return NULL;
    start = sql + constant->location + 1;
    literal = pnstrdup(start, strcspn(start, "'"));
    for (size_t i = 0; i < lengthof(words); i++)
        if (strcasestr(literal, words[i]))
            return literal;
    return NULL;
}

static Node *defer_relative_times(Node *node, void *sql) {
    const char *literal = node && IsA(node, Const) ? relative_time((Const *)node, sql) : NULL;
    Node *text;

    if (node && IsA(node, Query))
        return (Node *)query_tree_mutator((Query *)node, defer_relative_times, sql, 0);
    if (!literal)
        return expression_tree_mutator(node, defer_relative_times, sql);
    text = (Node *)makeConst(TEXTOID, -1, get_typcollation(TEXTOID), -1, CStringGetTextDatum(literal), false, false);
    return coerce_to_target_type(NULL, text, TEXTOID, exprType(node), exprTypmod(node), COERCION_EXPLICIT,
                                 COERCE_EXPLICIT_CAST, -1);
}

void input_keep_relative_times(InputQuery *input) {
    RangeTblEntry *source = input_source(input);

    if (input->handle->sql)
        source->subquery = (Query *)defer_relative_times((Node *)source->subquery, input->handle->sql);
}
