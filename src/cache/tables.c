/* The registry's shared memory, and its list of tables. */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "cache/cache.h"
#include "cache/registry.h"

Registry *registry;
HTAB *cached_tables;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static void request_memory(void) {
    if (next_request_hook)
        next_request_hook();
    RequestAddinShmemSpace(sizeof(Registry) + hash_estimate_size(MAX_TABLES, sizeof(CachedTable)));
    RequestNamedLWLockTranche("kappa cache", 3);
}

static void attach_memory(void) {
    HASHCTL options = {.keysize = sizeof(TableKey), .entrysize = sizeof(CachedTable)};
    bool found;

    if (next_startup_hook)
        next_startup_hook();
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    registry = ShmemInitStruct("kappa cache", sizeof(Registry), &found);
    if (!found) {
        memset(registry, 0, sizeof(Registry));
        registry->lock = &GetNamedLWLockTranche("kappa cache")[0].lock;
        registry->follower_lock = &GetNamedLWLockTranche("kappa cache")[1].lock;
        registry->saving_lock = &GetNamedLWLockTranche("kappa cache")[2].lock;
        registry->tranche = registry->lock->tranche;
        SpinLockInit(&registry->followed_mutex);
    }
    cached_tables = ShmemInitHash("kappa cached tables", MAX_TABLES, MAX_TABLES, &options, HASH_ELEM | HASH_BLOBS);
    if (!found)
        tables_restore();
    LWLockRelease(AddinShmemInitLock);
}

void registry_init(void) {
    next_request_hook = shmem_request_hook;
    shmem_request_hook = request_memory;
    next_startup_hook = shmem_startup_hook;
    shmem_startup_hook = attach_memory;
}

pg_attribute_hot bool cache_has_tables(void) {
    return registry && registry->table_count > 0;
}

CachedTable *table_find(Oid relation) {
    return hash_search(cached_tables, &(TableKey){MyDatabaseId, relation}, HASH_FIND, NULL);
}

/* Whether the registry knows the table. `choice` may be NULL, and then only a table with devices counts. */
bool table_choice(Oid relation, TableChoice *choice) {
    const CachedTable *table;

    if (!cache_has_tables())
        return false;
    LWLockAcquire(registry->lock, LW_SHARED);
    table = table_find(relation);
    if (table && choice) {
        choice->devices = table->devices;
        choice->is_split = table->is_split;
        choice->last_used = table->last_used;
        choice->has_all_columns = table->has_all_columns;
        for (int i = 0; i < MaxHeapAttributeNumber; i++)
            choice->columns[i] = table->columns[i / 8] >> (i % 8) & 1;
    } else if (table && !table->devices) {
        table = NULL;
    }
    LWLockRelease(registry->lock);
    return table != NULL;
}

/* Replaces the columns, and adds to the devices. */
void table_enter(TableKey key, const TableChoice *choice) {
    bool is_known;
    CachedTable *table = hash_search(cached_tables, &key, HASH_ENTER, &is_known);
    CachedTable before;

    if (!is_known) {
        *table = (CachedTable){.key = key};
        dlist_init(&table->ranges);
        registry->table_count++;
    }
    before = *table;
    table->devices |= choice->devices;
    table->is_split |= choice->is_split;
    table->has_all_columns = choice->has_all_columns;
    memset(table->columns, 0, sizeof(table->columns));
    for (int i = 0; i < MaxHeapAttributeNumber; i++)
        table->columns[i / 8] |= choice->columns[i] << (i % 8);
    registry->has_unsaved_choice |= !is_known || table->devices != before.devices ||
                                    table->is_split != before.is_split ||
                                    table->has_all_columns != before.has_all_columns ||
                                    memcmp(table->columns, before.columns, sizeof(before.columns)) != 0;
    table->refused_bytes = 0;
    table->last_used = GetCurrentTimestamp();
}

void table_choose(Oid relation, const TableChoice *choice) {
    LWLockAcquire(registry->lock, LW_EXCLUSIVE);
    if (!table_find(relation) && registry->table_count == MAX_TABLES)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("cannot cache more than %d tables and partitions", MAX_TABLES),
                errhint("Remove some with kappa.uncache."));
    table_enter((TableKey){MyDatabaseId, relation}, choice);
    LWLockRelease(registry->lock);
}

/* Has the background worker reload the table, a column at a time. */
void table_split(Oid relation) {
    CachedTable *table;

    LWLockAcquire(registry->lock, LW_EXCLUSIVE);
    if ((table = table_find(relation))) {
        registry->has_unsaved_choice |= !table->is_split;
        table->is_split = true;
        table->checked_lsn = InvalidXLogRecPtr;
    }
    LWLockRelease(registry->lock);
}

/* Without a relation, forgets all the tables of the database. */
void table_forget(TableKey key) {
    HASH_SEQ_STATUS scan;

    ranges_prepare();
    LWLockAcquire(registry->lock, LW_EXCLUSIVE);
    hash_seq_init(&scan, cached_tables);
    for (CachedTable *table; (table = hash_seq_search(&scan));) {
        if (table->key.database != key.database || (OidIsValid(key.relation) && table->key.relation != key.relation))
            continue;
        while (!dlist_is_empty(&table->ranges))
            range_unlist(dlist_head_element(CachedRange, node, &table->ranges));
        hash_search(cached_tables, &table->key, HASH_REMOVE, NULL);
        registry->table_count--;
        registry->has_unsaved_choice = true;
    }
    LWLockRelease(registry->lock);
}

/* Copies of every database's tables, whose `ranges` must not be followed. */
List *table_list(void) {
    List *tables = NIL;
    HASH_SEQ_STATUS scan;

    LWLockAcquire(registry->lock, LW_SHARED);
    hash_seq_init(&scan, cached_tables);
    for (const CachedTable *table; (table = hash_seq_search(&scan));)
        tables = lappend(tables, memcpy(palloc(sizeof(CachedTable)), table, sizeof(CachedTable)));
    LWLockRelease(registry->lock);
    return tables;
}
