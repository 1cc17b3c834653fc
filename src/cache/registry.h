/* What is cached, in shared memory: the tables that were asked for, and the ranges of pages that are loaded. */
#ifndef KAPPA_CACHE_REGISTRY_H
#define KAPPA_CACHE_REGISTRY_H

#include "access/htup_details.h"
#include "access/xlogdefs.h"
#include "utils/dsa.h"

#include "cache/visibility.h"
#include "pool/pool.h"
#include "protocol/cache.h"

#define RANGE_MOST_PAGES 8192
#define VACUUM_COUNTERS 16384

typedef struct TableKey {
    Oid database;
    Oid relation;
} TableKey;

/* What kappa.cache asked for. Without devices, it keeps a partition from following its parent. */
typedef struct TableChoice {
    DeviceSet devices;
    bool is_split; /* some role may read only part of it, so each column gets memory of its own */
    bool has_all_columns;
    bool columns[MaxHeapAttributeNumber];
} TableChoice;

typedef struct CachedTable {
    TableKey key;
    DeviceSet devices;
    bool is_split;
    bool has_all_columns;
    uint8 columns[MaxHeapAttributeNumber / 8];
    dlist_head ranges; /* in the order of their pages, which never overlap */
    int64 hits;
    int64 refused_bytes; /* of the last range that found no room */
    TimestampTz last_used;
    TimestampTz checked_at; /* these two tell when a reload may find something to do */
    XLogRecPtr checked_lsn;
} CachedTable;

typedef struct RangeColumn {
    AttrNumber attribute;
    bool has_nulls;
    uint64 signature;
    uint64 part; /* the id of the memory that has it */
    int64 heap_bytes;
    int64 largest_bytes; /* no value has more of them */
} RangeColumn;

typedef struct RangeContents {
    uint8 loaded[RANGE_MOST_PAGES / PAGES_PER_MAP_BYTE]; /* as in the map, from the word that has the first page */
    int column_count;
    RangeColumn columns[FLEXIBLE_ARRAY_MEMBER]; /* followed by the first row of each page, and the number of rows */
} RangeContents;

#define RANGE_PAGE_STARTS(contents) ((uint32 *)&(contents)->columns[(contents)->column_count])

/* Pages [first, end) of one page of the visibility map. Does not change while it is pinned. */
typedef struct RangeIdentity {
    Oid tablespace;
    Oid file;
    BlockNumber first;
    BlockNumber end;
    XLogRecPtr map_lsn;
    DeviceSet devices;
    int64 bytes; /* on each device */
} RangeIdentity;

/* Each column of a split range but the first takes another slot, which is never listed and goes with the range. */
typedef struct CachedRange {
    uint64 id;            /* 0 if the slot is free */
    AttrNumber attribute; /* the only column in this slot's memory; 0 if that has several */
    struct CachedRange *next_part;
    RangeIdentity is;
    VacuumCount vacuums; /* from before the map was last seen with that LSN */
    dsa_pointer contents;
    dlist_node node;
    bool is_listed; /* in its table. Otherwise it is being loaded, or goes with its last pin */
    int pins;
    TimestampTz last_used;
} CachedRange;

/* Ranges that stay on their devices until the memory context in which this was made goes. */
typedef struct Pins {
    MemoryContextCallback on_reset;
    int count;
    CachedRange *ranges[FLEXIBLE_ARRAY_MEMBER];
} Pins;

typedef struct Registry {
    LWLock *lock;
    int tranche;
    dsa_handle area;
    int table_count;
    uint64 last_serial;
    uint64 first_stored_serial; /* earlier ranges went to an earlier supervisor */
    uint64 freed_ranges;        /* tells the supervisor to look for descriptors to close */
    bool has_unfinished_reload;
    pg_atomic_uint64 vacuums[VACUUM_COUNTERS];
    CachedRange ranges[KAPPA_MAX_RANGES];
} Registry;

extern Registry *registry;
extern HTAB *cached_tables;

/* tables.c */
/* Needs the lock. */
CachedTable *table_find(Oid relation);
bool table_choice(Oid relation, TableChoice *choice);
void table_choose(Oid relation, const TableChoice *choice);
void table_split(Oid relation);
void table_forget(TableKey key);
List *table_list(void);

/* ranges.c */
Pins *ranges_pin(Oid relation);
const RangeContents *range_contents(const CachedRange *range);
void ranges_note_use(Oid relation, List *ranges, bool is_hit);
/* Room is made from ranges that were last used before `cutoff`. */
bool ranges_may_fit(Oid relation, DeviceSet devices, TimestampTz cutoff);
CachedRange *range_reserve(Oid relation, const RangeIdentity *identity, RangeContents *contents, bool is_split,
                           TimestampTz cutoff);
void range_publish(Oid relation, CachedRange *range, VacuumCount vacuums);
void range_confirm(CachedRange *range, VacuumCount vacuums);
bool range_has_vacuums(const CachedRange *range, VacuumCount vacuums);
void range_discard(CachedRange *range);
void ranges_fit_setting(void);
void ranges_lose_all(void);
void ranges_prepare(void);
/* Needs the lock, and ranges_prepare before that. */
void range_unlist(CachedRange *range);

static inline bool range_is_split(const CachedRange *range) {
    return range->attribute != 0;
}

static inline Size range_contents_bytes(int column_count, BlockNumber pages) {
    return offsetof(RangeContents, columns) + column_count * sizeof(RangeColumn) + (pages + 1) * sizeof(uint32);
}

#endif
