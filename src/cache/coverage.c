#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "executor/instrument.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "cache/coverage.h"
#include "compat.h"
#include "settings/memory.h"

/* Copies have room for this many times what they were estimated at. */
#define TOLERATED_SKEW 4
/* Words of the map that are looked at together, which a compiler does with vector instructions. */
#define WORDS_PER_STRIDE 16

/* Planning a scan and choosing its workers ask for the same count several times. */
static struct {
    uint64 question;
    BlockNumber pages;
} recent_counts[64];
static uint64 scans_started;

bool range_is_current(const CachedRange *range, Relation relation, MapPage *map) {
    if (range->is.tablespace != relation_tablespace(relation) || range->is.file != relation_file(relation))
        return false;
    map_page_read(map, relation, range->is.first);
    /* In this order, a vacuum that has set one of the copied bits is either seen running, or has been counted. */
    return map->lsn == range->is.map_lsn ||
           (!vacuum_may_be_running(relation) && range_has_vacuums(range, vacuum_count(relation)));
}

int range_find_column(const CachedRange *range, const CacheColumn *column) {
    const RangeContents *contents = range_contents(range);

    for (int i = 0; i < contents->column_count; i++)
        if (contents->columns[i].attribute == column->attribute && contents->columns[i].signature == column->signature)
            return i;
    return -1;
}

/* Rows are copied in portions sized by their average. Returns by how much a column may make one far exceed that. */
static int64 uneven_bytes(const CachedRange *range, int number) {
    const RangeContents *contents = range_contents(range);
    const RangeColumn *column = &contents->columns[number];
    int64 rows = Max(RANGE_PAGE_STARTS(contents)[range->is.end - range->is.first], 1);
    int64 average = column->heap_bytes / rows + (int64)sizeof(KappaSpan);

    return column->largest_bytes > TOLERATED_SKEW * average ? column->heap_bytes : 0;
}

/* Returns why the range is of no use, or NULL. */
static const char *match_columns(const CachedRange *range, List *columns, int16 *numbers) {
    int64 uneven = 0;

    for (int i = 0; i < list_length(columns); i++) {
        const CacheColumn *column = list_nth(columns, i);

        if ((numbers[i] = (int16)range_find_column(range, column)) < 0)
            return "a column is not cached";
        if (!column->value.is_nullable && range_contents(range)->columns[numbers[i]].has_nulls)
            return "a column has NULLs that must not reach the body";
        uneven += uneven_bytes(range, numbers[i]);
    }
    if (uneven > device_limit_bytes() / 8)
        return "some values are too large for kappa.device_memory_limit";
    return NULL;
}

/* No role may read such a column, and it lies among the others. */
static bool has_dropped_column(const CachedRange *range, Relation relation) {
    const RangeContents *contents = range_contents(range);

    for (int i = 0; !range_is_split(range) && i < contents->column_count; i++)
        if (contents->columns[i].attribute > RelationGetNumberOfAttributes(relation) ||
            TupleDescAttr(RelationGetDescr(relation), contents->columns[i].attribute - 1)->attisdropped)
            return true;
    return false;
}

static void add_pages(Coverage *coverage, Extent pages) {
    Extent *last = coverage->extents ? llast(coverage->extents) : NULL;

    coverage->pages += pages.end - pages.first;
    if (last && last->range == pages.range && last->end == pages.first) {
        last->end = pages.end;
        return;
    }
    if (!last || last->range != pages.range)
        coverage->ranges = lappend(coverage->ranges, (void *)pages.range);
    coverage->extents = lappend(coverage->extents, memcpy(palloc(sizeof(Extent)), &pages, sizeof(Extent)));
}

static inline uint64 valid_word(const uint8 *loaded, const uint8 *visible, int word) {
    uint64 was;
    uint64 is;

    memcpy(&was, loaded + word * sizeof(uint64), sizeof(was));
    memcpy(&is, visible + word * sizeof(uint64), sizeof(is));
    return was & is;
}

static inline bool stride_is_valid(const uint8 *loaded, const uint8 *visible, int word) {
    uint64 valid = ALL_VISIBLE_WORD;

    for (int i = 0; i < WORDS_PER_STRIDE; i++)
        valid &= valid_word(loaded + word * sizeof(uint64), visible + word * sizeof(uint64), i);
    return valid == ALL_VISIBLE_WORD;
}

/* Adds the pages that were loaded, and are still all-visible. */
static void add_range(Coverage *coverage, const CachedRange *range, const MapPage *map, const int16 *columns) {
    BlockNumber start = range->is.first - range->is.first % PAGES_PER_MAP_WORD;
    int words = (int)((range->is.end - start + PAGES_PER_MAP_WORD - 1) / PAGES_PER_MAP_WORD);
    const uint8 *visible = map->bits + (start - map->first) / PAGES_PER_MAP_BYTE;
    const uint8 *loaded = range_contents(range)->loaded;

    for (int word = 0; word < words; word++) {
        BlockNumber whole = start + word * PAGES_PER_MAP_WORD;
        BlockNumber first;
        uint64 valid = 0;

        while (word + WORDS_PER_STRIDE <= words && stride_is_valid(loaded, visible, word))
            word += WORDS_PER_STRIDE;
        while (word < words && (valid = valid_word(loaded, visible, word)) == ALL_VISIBLE_WORD)
            word++;
        if ((first = start + word * PAGES_PER_MAP_WORD) > whole)
            add_pages(coverage, (Extent){whole, first, range, columns});
        for (BlockNumber i = 0; word < words && valid && i < PAGES_PER_MAP_WORD; i++)
            if (map_is_set((const uint8 *)&valid, i))
                add_pages(coverage, (Extent){first + i, first + i + 1, range, columns});
    }
}

/* The pins come first: a range that was loaded after the map was read could hold rows that the map knew nothing of. */
static Coverage *find_coverage(Relation relation, List *columns, DeviceSet devices, bool needs_split) {
    Coverage *coverage = palloc0(sizeof(Coverage));
    Pins *pins = ranges_pin(RelationGetRelid(relation));
    MapPage *map = map_page_create();

    for (int i = 0; i < pins->count; i++) {
        const CachedRange *range = pins->ranges[i];
        int16 *numbers = palloc(list_length(columns) * sizeof(int16));
        const char *refusal;

        if (!range_is_current(range, relation, map) || has_dropped_column(range, relation))
            continue;
        refusal = devices & ~range->is.devices ? "the table is cached on another device"
                                               : match_columns(range, columns, numbers);
        if (!refusal && needs_split && !range_is_split(range)) {
            refusal = "the role may not read all the cached columns";
            coverage->lacks_split = true;
        }
        if (refusal)
            coverage->refusal = refusal;
        else
            add_range(coverage, range, map, numbers);
    }
    pfree(map);
    return coverage;
}

Coverage *coverage_create(Relation relation, List *columns, DeviceSet devices, bool needs_split) {
    scans_started++;
    return find_coverage(relation, columns, devices, needs_split);
}

/* It changes with each statement, scan and write of this process, and whenever a range comes or goes. */
static uint64 hash_question(Relation relation, List *columns, DeviceSet devices) {
    uint64 facts[] = {RelationGetRelid(relation),
                      devices,
                      (uint64)device_limit_bytes(),
                      (uint64)GetCurrentStatementStartTimestamp(),
                      scans_started,
                      (uint64)pgWalUsage.wal_records,
                      registry->last_serial,
                      registry->freed_ranges};
    uint64 hash = hash_bytes_extended((const unsigned char *)facts, sizeof(facts), 0);

    for (int i = 0; i < list_length(columns); i++) {
        const CacheColumn *column = list_nth(columns, i);

        hash = hash_combine64(hash, hash_bytes_uint32_extended(column->attribute * 2 + column->value.is_nullable, 0));
    }
    return hash;
}

BlockNumber coverage_pages(Relation relation, List *columns, DeviceSet devices) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa coverage", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    BlockNumber pages = find_coverage(relation, columns, devices, false)->pages;

    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
    return pages;
}

BlockNumber coverage_estimate(Relation relation, List *columns, DeviceSet devices) {
    uint64 question = hash_question(relation, columns, devices);
    size_t place = question % lengthof(recent_counts);

    if (recent_counts[place].question != question) {
        recent_counts[place].pages = coverage_pages(relation, columns, devices);
        recent_counts[place].question = question;
    }
    return recent_counts[place].pages;
}
