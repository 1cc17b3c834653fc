/* Reloading without anyone asking. The supervisor has no database, so it starts a short-lived worker in one. */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "cache/cache.h"
#include "pool/devices.h"
#include "rows/loading/load.h"
#include "rows/loading/refresh.h"

/* DROP DATABASE waits five seconds for other connections, so a worker leaves the rest to its successor. */
#define WORK_MS 2000
#define ENGINE_PATIENCE "2s"
#define WORKER_POLL_MS 50

/* Two tables that do not both fit must not keep pushing each other out. */
#define EVICTION_LEAD_US (60 * USECS_PER_SEC)

static bool has_connected;
static bool is_database_dropped;

PGDLLEXPORT void kappa_refresh_main(Datum database);

/* A write or the end of a transaction leaves a WAL record, and a table earns room only by being used. */
static bool is_due(const CachedTable *table, XLogRecPtr lsn) {
    return table->checked_lsn != lsn || table->last_used > table->checked_at;
}

static Oid database_most_due(void) {
    XLogRecPtr lsn = wal_end().lsn;
    TimestampTz oldest = DT_NOEND;
    Oid database = InvalidOid;
    List *tables = table_list();

    for (int i = 0; i < list_length(tables); i++) {
        const CachedTable *table = list_nth(tables, i);

        if (is_due(table, lsn) && table->checked_at < oldest) {
            oldest = table->checked_at;
            database = table->key.database;
        }
    }
    list_free_deep(tables);
    return database;
}

long refresh_if_due(void) {
    static BackgroundWorkerHandle *handle;
    static TimestampTz last_look;
    BackgroundWorker worker = {.bgw_name = "kappa cache loader",
                               .bgw_type = "kappa cache loader",
                               .bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
                               .bgw_start_time = BgWorkerStart_ConsistentState,
                               .bgw_restart_time = BGW_NEVER_RESTART,
                               .bgw_library_name = "kappa",
                               .bgw_function_name = "kappa_refresh_main"};
    TimestampTz now = GetCurrentTimestamp();
    long slept_ms = TimestampDifferenceMilliseconds(last_look, now);
    pid_t pid;

    if (handle && GetBackgroundWorkerPid(handle, &pid) != BGWH_STOPPED)
        return WORKER_POLL_MS;
    if (handle)
        pfree(handle);
    handle = NULL;
    if (!devices_are_known() && registry->table_count > 0)
        return WORKER_POLL_MS;
    if (slept_ms < kappa_cache_naptime && !registry->has_unfinished_reload)
        return kappa_cache_naptime - slept_ms;
    last_look = now;
    registry->has_unfinished_reload = false;
    worker.bgw_main_arg = ObjectIdGetDatum(registry->table_count > 0 ? database_most_due() : InvalidOid);
    if (OidIsValid(DatumGetObjectId(worker.bgw_main_arg)) && RegisterDynamicBackgroundWorker(&worker, &handle))
        return WORKER_POLL_MS;
    return kappa_cache_naptime;
}

/* With InvalidXLogRecPtr, the table stays due, and goes to the back of the line. */
static void note_check(TableKey key, XLogRecPtr lsn) {
    CachedTable *table;

    LWLockAcquire(registry->lock, LW_EXCLUSIVE);
    if ((table = hash_search(cached_tables, &key, HASH_FIND, NULL))) {
        table->checked_at = GetCurrentTimestamp();
        table->checked_lsn = lsn;
    }
    LWLockRelease(registry->lock);
}

/* A new partition is cached as its parent is. */
static void adopt_children(Relation parent) {
    TableChoice choice;
    TableChoice unused;
    ListCell *cell;

    if (!table_choice(RelationGetRelid(parent), &choice) || !choice.devices)
        return;
    foreach (cell, find_inheritance_children(RelationGetRelid(parent), NoLock)) {
        if (!table_choice(lfirst_oid(cell), &unused)) {
            table_choose(lfirst_oid(cell), choice_for_child(parent, &choice, lfirst_oid(cell)));
            registry->has_unfinished_reload = true;
        }
    }
}

static bool is_time_up(void) {
    if (!TimestampDifferenceExceeds(MyStartTimestamp, GetCurrentTimestamp(), WORK_MS))
        return false;
    registry->has_unfinished_reload = true;
    return true;
}

/* Returns whether nothing is left to do. */
static bool reload(const CachedTable *table, Relation relation) {
    bool is_deferred = false;
    List *gaps = relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? NIL : find_gaps(relation, &is_deferred);

    adopt_children(relation);
    for (int i = 0; i < list_length(gaps); i++) {
        if (i > 0 && is_time_up())
            return false;
        load_gap(list_nth(gaps, i), table->last_used - EVICTION_LEAD_US);
    }
    return !is_deferred;
}

/* Also while CREATE EXTENSION has not committed, since that transaction can already cache a table. */
static bool has_extension(void) {
    Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
    SnapshotData uncommitted;
    ScanKeyData name;
    SysScanDesc scan;
    bool is_found;

    InitDirtySnapshot(uncommitted);
    ScanKeyInit(&name, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum("kappa"));
    scan = systable_beginscan(catalog, ExtensionNameIndexId, true, &uncommitted, 1, &name);
    is_found = HeapTupleIsValid(systable_getnext(scan));
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return is_found;
}

static bool refresh_table(const CachedTable *table) {
    Relation relation;
    bool is_done = true;

    if (!ConditionalLockRelationOid(table->key.relation, AccessShareLock))
        return false;
    relation = try_relation_open(table->key.relation, NoLock);
    if (relation && !table_refusal(relation) && has_extension()) {
        is_done = !devices_all_work(table->devices) || reload(table, relation);
    } else {
        table_forget(table->key);
        /* Or its parent would adopt it again. */
        if (relation && has_superclass(table->key.relation))
            table_choose(table->key.relation, &(TableChoice){0});
    }
    if (relation)
        relation_close(relation, NoLock);
    return is_done;
}

static int by_last_check(const ListCell *a, const ListCell *b) {
    return timestamp_cmp_internal(((CachedTable *)lfirst(a))->checked_at, ((CachedTable *)lfirst(b))->checked_at);
}

/* The second code is for a DROP DATABASE that was interrupted. */
static void notice_dropped_database(void *unused) {
    is_database_dropped =
        geterrcode() == ERRCODE_UNDEFINED_DATABASE || geterrcode() == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
}

/* No hook would tell a standby that a database is dropped. Other causes pass, such as a conflict with recovery. */
static void give_up_connecting(int code, Datum database) {
    ListCell *cell;

    if (has_connected)
        return;
    if (is_database_dropped)
        table_forget((TableKey){DatumGetObjectId(database), InvalidOid});
    foreach (cell, table_list())
        if (((CachedTable *)lfirst(cell))->key.database == DatumGetObjectId(database))
            note_check(((CachedTable *)lfirst(cell))->key, InvalidXLogRecPtr);
}

static void connect_to(Datum database) {
    ErrorContextCallback on_error = {error_context_stack, notice_dropped_database};

    before_shmem_exit(give_up_connecting, database);
    error_context_stack = &on_error;
    BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
    error_context_stack = on_error.previous;
    has_connected = true;
}

void kappa_refresh_main(Datum database) {
    List *tables;

    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    ranges_prepare();
    connect_to(database);
    SetConfigOption("kappa.queue_timeout", ENGINE_PATIENCE, PGC_USERSET, PGC_S_OVERRIDE);
    SetConfigOption("default_transaction_isolation", "read committed", PGC_USERSET, PGC_S_OVERRIDE);
    tables = table_list();
    list_sort(tables, by_last_check);
    for (int i = 0; i < list_length(tables); i++) {
        const CachedTable *table = list_nth(tables, i);
        XLogRecPtr lsn = wal_end().lsn;
        bool is_done;

        if (table->key.database != MyDatabaseId || !is_due(table, lsn))
            continue;
        note_check(table->key, InvalidXLogRecPtr);
        StartTransactionCommand();
        PushActiveSnapshot(GetTransactionSnapshot());
        is_done = refresh_table(table);
        PopActiveSnapshot();
        CommitTransactionCommand();
        note_check(table->key, is_done ? lsn : InvalidXLogRecPtr);
        if (is_time_up())
            break;
    }
    tables_save();
}
