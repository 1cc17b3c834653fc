/* Whether a query names a cached table. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"

#include "cache/cache.h"
#include "cache/registry.h"

static bool find_cached_table(Node *node, void *unused) {
    if (!node)
        return false;
    if (IsA(node, RangeTblEntry))
        return ((RangeTblEntry *)node)->rtekind == RTE_RELATION && table_choice(((RangeTblEntry *)node)->relid, NULL);
    if (IsA(node, Query))
        return query_tree_walker((Query *)node, find_cached_table, NULL, QTW_EXAMINE_RTES_BEFORE);
    return expression_tree_walker(node, find_cached_table, NULL);
}

bool query_reads_cache(const Query *query) {
    return cache_has_tables() && find_cached_table((Node *)QueryRewrite((Query *)copyObject(query)), NULL);
}
