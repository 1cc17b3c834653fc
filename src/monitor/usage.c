/* kappa.stat_functions. Figures are kept for each user, so that the view can leave out those that are hidden. */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "monitor/state.h"
#include "pool/pool.h"

#define MAX_ENTRIES 5000

typedef struct UsageKey {
    Oid database;
    Oid user;
    Oid function;
} UsageKey;

typedef struct UsageEntry {
    UsageKey key;
    Usage usage;
    TimestampTz last_used;
} UsageEntry;

static HTAB *entries;
static LWLock *lock;

Size usage_memory_bytes(void) {
    return hash_estimate_size(MAX_ENTRIES, sizeof(UsageEntry));
}

void usage_attach_memory(void) {
    HASHCTL table = {.keysize = sizeof(UsageKey), .entrysize = sizeof(UsageEntry)};

    entries = ShmemInitHash("kappa function usage", MAX_ENTRIES, MAX_ENTRIES, &table, HASH_ELEM | HASH_BLOBS);
    lock = &GetNamedLWLockTranche("kappa_stats")->lock;
}

/* `functions` has OIDs. */
void account_open(Account *account, const List *functions) {
    account->user = GetUserId();
    account->function_count = Min(list_length(functions), MAX_COUNTED_FUNCTIONS);
    for (int i = 0; i < account->function_count; i++)
        account->functions[i] = list_nth_oid(functions, i);
}

/* This is also how the entries of dropped functions, roles and databases go. */
static void drop_stalest_entry(void) {
    const UsageEntry *stalest = NULL;
    HASH_SEQ_STATUS scan;

    hash_seq_init(&scan, entries);
    for (const UsageEntry *entry; (entry = hash_seq_search(&scan));)
        if (!stalest || entry->last_used < stalest->last_used)
            stalest = entry;
    if (stalest)
        hash_search(entries, &stalest->key, HASH_REMOVE, NULL);
}

static UsageEntry *find_entry(UsageKey key) {
    UsageEntry *entry = hash_search(entries, &key, HASH_FIND, NULL);

    if (entry)
        return entry;
    if (hash_get_num_entries(entries) >= MAX_ENTRIES)
        drop_stalest_entry();
    if ((entry = hash_search(entries, &key, HASH_ENTER_NULL, NULL)))
        *entry = (UsageEntry){.key = key};
    return entry;
}

static void add_usage(Usage *total, const Usage *part) {
    total->calls += part->calls;
    total->rows += part->rows;
    total->unbatched_calls += part->unbatched_calls;
    total->compilations += part->compilations;
    total->compile_ns += part->compile_ns;
    total->copy_ns += part->copy_ns;
    total->kernel_ns += part->kernel_ns;
    total->faults += part->faults;
    total->registers = part->registers > 0 ? part->registers : total->registers;
}

void account_add(const Account *account, const Usage *usage) {
    TimestampTz now = GetCurrentTimestamp();

    LWLockAcquire(lock, LW_EXCLUSIVE);
    for (int i = 0; i < account->function_count; i++) {
        UsageEntry *entry = find_entry((UsageKey){MyDatabaseId, account->user, account->functions[i]});

        if (entry) {
            add_usage(&entry->usage, usage);
            entry->last_used = now;
        }
    }
    LWLockRelease(lock);
}

/* A copy of this database's, since checking privileges reads catalogs, which must not happen under the lock. */
static UsageEntry *copy_entries(int *count) {
    UsageEntry *copies = palloc(MAX_ENTRIES * sizeof(UsageEntry));
    HASH_SEQ_STATUS scan;

    *count = 0;
    LWLockAcquire(lock, LW_SHARED);
    hash_seq_init(&scan, entries);
    for (const UsageEntry *entry; (entry = hash_seq_search(&scan));)
        if (entry->key.database == MyDatabaseId)
            copies[(*count)++] = *entry;
    LWLockRelease(lock);
    return copies;
}

static void add_row(ReturnSetInfo *result, const UsageEntry *entry) {
    const Usage *usage = &entry->usage;
    Datum values[] = {ObjectIdGetDatum(entry->key.function),
                      ObjectIdGetDatum(entry->key.user),
                      Int64GetDatum(usage->calls),
                      Int64GetDatum(usage->rows),
                      Int64GetDatum(usage->unbatched_calls),
                      Int64GetDatum(usage->compilations),
                      Float8GetDatum((double)usage->compile_ns / 1e6),
                      Float8GetDatum((double)usage->copy_ns / 1e6),
                      Float8GetDatum((double)usage->kernel_ns / 1e6),
                      Int64GetDatum(usage->faults),
                      Int32GetDatum((int32)usage->registers)};
    bool nulls[lengthof(values)] = {[lengthof(values) - 1] = usage->registers == 0};

    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(kappa_list_usage);
Datum kappa_list_usage(PG_FUNCTION_ARGS) {
    UsageEntry *copies;
    int count;

    pool_require();
    InitMaterializedSRF(fcinfo, 0);
    copies = copy_entries(&count);
    for (int i = 0; i < count; i++)
        if (may_see_stats_of(copies[i].key.user))
            add_row((ReturnSetInfo *)fcinfo->resultinfo, &copies[i]);
    return (Datum)0;
}

/* Like pg_stat_reset, for this database. */
PG_FUNCTION_INFO_V1(kappa_stat_reset);
Datum kappa_stat_reset(PG_FUNCTION_ARGS) {
    HASH_SEQ_STATUS scan;

    pool_require();
    LWLockAcquire(lock, LW_EXCLUSIVE);
    hash_seq_init(&scan, entries);
    for (const UsageEntry *entry; (entry = hash_seq_search(&scan));)
        if (entry->key.database == MyDatabaseId)
            hash_search(entries, &entry->key, HASH_REMOVE, NULL);
    LWLockRelease(lock);
    PG_RETURN_VOID();
}
