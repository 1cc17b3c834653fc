/* kappa.cache, kappa.uncache, and the rows of kappa.cached_tables. */
#include "postgres.h"

#include <math.h>

#include "access/relation.h"
#include "access/visibilitymap.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"
#include "utils/wait_event.h"

#include "cache/coverage.h"
#include "rows/loading/load.h"
#include "compat.h"
#include "pool/devices.h"
#include "pool/leasing/privileges.h"

PG_FUNCTION_INFO_V1(kappa_cache);
PG_FUNCTION_INFO_V1(kappa_uncache);
PG_FUNCTION_INFO_V1(kappa_cached_tables);

/* Ownership is checked before the lock is asked for, so that nobody else can queue for it. */
static Relation open_own_table(Oid oid) {
    const char *name = get_rel_name(oid);

    pool_require();
    if (!name)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("relation with OID %u does not exist", oid));
    if (!owns_relation(oid))
        aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(oid)), name);
    return relation_open(oid, AccessShareLock);
}

static bool has_pages(Relation relation) {
    return relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE;
}

static void require_cacheable(Relation relation) {
    const char *refusal = table_refusal(relation);

    if (refusal)
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("cannot cache \"%s\", because it %s", RelationGetRelationName(relation), refusal),
                errdetail("Only the visibility map of an ordinary, logged heap shows which pages have changed."),
                errhint("Cache a permanent table or a materialized view, or just those partitions that are one."));
    /* COPY FREEZE changes pages that are all-visible, and a new column may yet be rolled back. */
    if (CheckRelationLockedByMe(relation, AccessExclusiveLock, false))
        ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
                errmsg("cannot cache \"%s\" in a transaction that has created it or locked it exclusively",
                       RelationGetRelationName(relation)),
                errhint("Commit first."));
}

static void choose_columns(TableChoice *choice, Relation relation, ArrayType *array) {
    Datum *names;
    bool *nulls;
    int count;

    deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &names, &nulls, &count);
    if (count == 0 || array_contains_nulls(array))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("columns is empty or has a NULL"),
                errhint("Name at least one column, or leave the argument out to cache them all."));
    for (int i = 0; i < count; i++) {
        const char *name = TextDatumGetCString(names[i]);
        int attribute = get_attnum(RelationGetRelid(relation), name);

        if (attribute <= 0 || is_virtual_column(TupleDescAttr(RelationGetDescr(relation), attribute - 1)))
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                    errmsg("\"%s\" has no stored column \"%s\"", RelationGetRelationName(relation), name),
                    errhint("Give each name as the catalog spells it, without quotes."));
        choice->columns[attribute - 1] = true;
    }
}

static void report_share(Relation root, List *tables, bool fits) {
    double pages = 0;
    double visible = 0;

    for (int i = 0; i < list_length(tables); i++) {
        Relation table = list_nth(tables, i);
        BlockNumber all_visible;

        if (!has_pages(table))
            continue;
        visibilitymap_count(table, &all_visible, NULL);
        visible += all_visible;
        pages += RelationGetNumberOfBlocks(table);
    }
    if (!fits)
        ereport(NOTICE, errmsg("only part of \"%s\" fits in kappa.cache_size", RelationGetRelationName(root)),
                errhint("Raise the setting, or cache fewer columns."));
    else if (visible < 0.9 * pages)
        ereport(NOTICE,
                errmsg("only %.0f%% of the pages of \"%s\" are all-visible, and so cached",
                       floor(100 * visible / pages), RelationGetRelationName(root)),
                errhint("VACUUM the table. The rest is then loaded in the background."));
}

Datum kappa_cache(PG_FUNCTION_ARGS) {
    TimestampTz started = GetCurrentTimestamp();
    TableChoice choice = {.has_all_columns = PG_ARGISNULL(1)};
    List *tables = NIL;
    List *gaps = NIL;
    Demand demand;
    Relation root;
    ListCell *cell;

    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("the table to cache is NULL"),
                errhint("Pass the name of a table."));
    root = open_own_table(PG_GETARG_OID(0));
    foreach (cell, find_all_inheritors(RelationGetRelid(root), AccessShareLock, NULL)) {
        tables = lappend(tables, relation_open(lfirst_oid(cell), NoLock));
        require_cacheable(llast(tables));
    }
    if (!choice.has_all_columns)
        choose_columns(&choice, root, PG_GETARG_ARRAYTYPE_P(1));
    choice.is_split = has_column_grants(root);
    demand = devices_require(KAPPA_ITSELF, PG_WAIT_EXTENSION);
    choice.devices = demand_devices(&demand);
    foreach (cell, tables) {
        Relation table = lfirst(cell);

        table_choose(RelationGetRelid(table), choice_for_child(root, &choice, RelationGetRelid(table)));
        if (has_pages(table))
            gaps = list_concat(gaps, renew_ranges(table, true));
    }
    report_share(root, tables, load_gaps(gaps, started));
    foreach (cell, tables)
        relation_close(lfirst(cell), NoLock);
    relation_close(root, NoLock);
    PG_RETURN_VOID();
}

Datum kappa_uncache(PG_FUNCTION_ARGS) {
    Oid oid = PG_GETARG_OID(0);
    Relation root = open_own_table(oid);
    bool is_known = table_choice(oid, NULL);
    ListCell *cell;

    foreach (cell, find_all_inheritors(oid, AccessShareLock, NULL))
        table_forget((TableKey){MyDatabaseId, lfirst_oid(cell)});
    if (is_known && has_superclass(oid))
        table_choose(oid, &(TableChoice){0});
    relation_close(root, NoLock);
    PG_RETURN_VOID();
}

enum { RELATION, DEVICES, COLUMNS, SIZE, VALID_SHARE, HITS, COLUMN_COUNT };

static Datum device_names(DeviceSet devices) {
    StringInfoData names;

    initStringInfo(&names);
    for (int device = 0; device < DEVICE_COUNT; device++)
        if (devices & DEVICE_BIT(device))
            appendStringInfo(&names, "%s%s", names.len ? "," : "", device_label(device));
    return CStringGetTextDatum(names.data);
}

static void describe_contents(Relation relation, const TableChoice *choice, Datum *values) {
    List *columns = chosen_columns(relation, choice);
    Datum *names = palloc(list_length(columns) * sizeof(Datum));
    BlockNumber valid = coverage_pages(relation, columns, choice->devices);
    BlockNumber pages = RelationGetNumberOfBlocks(relation);
    int count = 0;
    ListCell *cell;

    foreach (cell, columns)
        if (!((CacheColumn *)lfirst(cell))->is_cast)
            names[count++] = CStringGetTextDatum(((CacheColumn *)lfirst(cell))->value.name);
    values[COLUMNS] = PointerGetDatum(construct_array(names, count, TEXTOID, -1, false, TYPALIGN_INT));
    values[VALID_SHARE] = Float8GetDatum(pages > 0 ? (double)valid / pages : 1);
}

/* Does not wait for a table that is locked, and then shows less of it. */
static void add_table_row(ReturnSetInfo *result, const CachedTable *table) {
    Oid oid = table->key.relation;
    bool is_locked = !ConditionalLockRelationOid(oid, AccessShareLock);
    char kind = get_rel_relkind(oid);
    Datum values[COLUMN_COUNT] = {ObjectIdGetDatum(oid),
                                  device_names(table->devices), [HITS] = Int64GetDatum(table->hits)};
    bool nulls[COLUMN_COUNT] = {[COLUMNS] = is_locked, [VALID_SHARE] = is_locked};
    TableChoice choice;

    if ((kind == RELKIND_RELATION || kind == RELKIND_MATVIEW) && table_choice(oid, &choice)) {
        Pins *pins = ranges_pin(oid);
        int64 size = 0;

        for (int i = 0; i < pins->count; i++)
            size += pins->ranges[i]->is.bytes;
        values[SIZE] = Int64GetDatum(size);
        if (!is_locked) {
            Relation relation = relation_open(oid, NoLock);

            describe_contents(relation, &choice, values);
            relation_close(relation, NoLock);
        }
        tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
    }
    if (!is_locked)
        UnlockRelationOid(oid, AccessShareLock);
}

Datum kappa_cached_tables(PG_FUNCTION_ARGS) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa cached table", ALLOCSET_DEFAULT_SIZES);
    ListCell *cell;

    pool_require();
    InitMaterializedSRF(fcinfo, 0);
    foreach (cell, table_list()) {
        const CachedTable *table = lfirst(cell);
        MemoryContext outer = MemoryContextSwitchTo(context);

        if (table->key.database == MyDatabaseId && table->devices)
            add_table_row((ReturnSetInfo *)fcinfo->resultinfo, table);
        MemoryContextSwitchTo(outer);
        MemoryContextReset(context);
    }
    return (Datum)0;
}
