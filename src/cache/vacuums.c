/* Counting what may have set bits in a table's visibility map: VACUUM on a primary, and its replay on a standby. */
#include "postgres.h"

#include "access/heapam_xlog.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/hashfn.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "cache/cache.h"
#include "cache/registry.h"
#include "compat.h"

static void (*replay_heap)(XLogReaderState *record);

/* Tables and files share the counters, which at worst causes a needless reload. */
static pg_atomic_uint64 *counter_for(Oid table_or_file) {
    return &registry->vacuums[murmurhash32(table_or_file) % lengthof(registry->vacuums)];
}

static void count_locked_tables(void) {
    HASH_SEQ_STATUS scan;

    LWLockAcquire(registry->lock, LW_SHARED);
    hash_seq_init(&scan, cached_tables);
    for (const CachedTable *table; (table = hash_seq_search(&scan));)
        if (table->key.database == MyDatabaseId &&
            CheckRelationOidLockedByMe(table->key.relation, ShareUpdateExclusiveLock, false))
            pg_atomic_add_fetch_u64(counter_for(table->key.relation), 1);
    LWLockRelease(registry->lock);
}

/* A vacuum is counted while it still has its lock. By the time of an abort, nothing says any more that it was one. */
static void end_transaction(XactEvent event, void *unused) {
    static int64 records_before;

    if (((event == XACT_EVENT_PRE_COMMIT && (MyProc->statusFlags & PROC_IN_VACUUM)) ||
         (event == XACT_EVENT_ABORT && pgWalUsage.wal_records != records_before)) &&
        cache_has_tables())
        count_locked_tables();
    if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
        records_before = pgWalUsage.wal_records;
}

/* The first count is for readers, who look at the map first, and the second for loaders, who look at it last. */
static void replay_and_count(XLogReaderState *record) {
    bool sets_bits = (XLogRecGetInfo(record) & XLOG_HEAP_OPMASK) == XLOG_HEAP2_VISIBLE;
    pg_atomic_uint64 *counter = sets_bits ? counter_for(record_file(record, 0)) : NULL;

    if (counter)
        pg_atomic_add_fetch_u64(counter, 1);
    replay_heap(record);
    if (counter)
        pg_atomic_add_fetch_u64(counter, 1);
}

void vacuums_init(void) {
    RegisterXactCallback(end_transaction, NULL);
    replay_heap = RmgrTable[RM_HEAP2_ID].rm_redo;
    RmgrTable[RM_HEAP2_ID].rm_redo = replay_and_count;
}

/* A database that is dropped and cloned anew can have the same OID and the same files, but not the same row. */
VacuumCount vacuum_count(Relation relation) {
    HeapTuple row = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
    VacuumCount count = {.database_version = HeapTupleHeaderGetRawXmin(row->t_data)};

    ReleaseSysCache(row);
    pg_memory_barrier();
    count.count = pg_atomic_read_u64(counter_for(RelationGetRelid(relation))) +
                  pg_atomic_read_u64(counter_for(relation_file(relation)));
    pg_memory_barrier();
    return count;
}

/* Also for the other holders of its lock, such as ANALYZE. From PostgreSQL 19 on, any scan may set bits. */
bool vacuum_may_be_running(Relation relation) {
    VirtualTransactionId *holders;
    LOCKTAG lock;
    int count;

    if (PG_VERSION_NUM >= 190000 || RecoveryInProgress())
        return PG_VERSION_NUM >= 190000;
    SET_LOCKTAG_RELATION(lock, MyDatabaseId, RelationGetRelid(relation));
    holders = GetLockConflicts(&lock, ShareUpdateExclusiveLock, &count);
    pfree(holders);
    return count > 0;
}
