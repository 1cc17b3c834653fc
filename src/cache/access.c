#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "cache/access.h"
#include "cache/cache.h"

#define WORD_OF(range) (KAPPA_RANGE_SLOT(range) / 64)
#define BIT_OF(range) ((uint64)1 << KAPPA_RANGE_SLOT(range) % 64)

typedef struct Mapping {
    int slot;
    Oid relation;
    AttrNumber attribute;
} Mapping;

/* The last review holds until an engine maps more, or a catalog that decides privileges changes. */
static Owner reviewed_owner;
static uint64 reviewed_mappings;

static List *parents_of(Oid relation) {
    Relation catalog = table_open(InheritsRelationId, AccessShareLock);
    List *parents = NIL;
    ScanKeyData key;
    SysScanDesc scan;

    ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relation));
    scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
    for (HeapTuple row; (row = systable_getnext(scan));)
        parents = lappend_oid(parents, ((Form_pg_inherits)GETSTRUCT(row))->inhparent);
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return parents;
}

static bool may_use_schema(Oid role, Oid schema) {
    return DatumGetBool(DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(role),
                                            ObjectIdGetDatum(schema), CStringGetTextDatum("USAGE")));
}

static bool may_select(Oid role, Oid relation, AttrNumber attribute) {
    Oid schema = get_rel_namespace(relation);
    bool is_missing = false;

    if (!OidIsValid(schema) || !may_use_schema(role, schema) || check_enable_rls(relation, role, true) == RLS_ENABLED)
        return false;
    return pg_class_aclcheck_ext(relation, role, ACL_SELECT, &is_missing) == ACLCHECK_OK ||
           (attribute != ALL_COLUMNS &&
            pg_attribute_aclcheck_ext(relation, attribute, role, ACL_SELECT, &is_missing) == ACLCHECK_OK);
}

bool role_may_read(Oid role, Oid relation, AttrNumber attribute) {
    const char *name;
    ListCell *cell;

    if (may_select(role, relation, attribute))
        return true;
    name = attribute == ALL_COLUMNS ? NULL : get_attname(relation, attribute, true);
    /* A child that is not a partition may have columns that its parent lacks. */
    if (!name && (attribute != ALL_COLUMNS || !get_rel_relispartition(relation)))
        return false;
    foreach (cell, parents_of(relation)) {
        AttrNumber inherited = name ? get_attnum(lfirst_oid(cell), name) : ALL_COLUMNS;

        if ((!name || inherited > 0) && role_may_read(role, lfirst_oid(cell), inherited))
            return true;
    }
    return false;
}

bool has_row_security(Oid relation) {
    ListCell *cell;

    if (check_enable_rls(relation, InvalidOid, true) != RLS_NONE)
        return true;
    foreach (cell, parents_of(relation))
        if (has_row_security(lfirst_oid(cell)))
            return true;
    return false;
}

bool has_column_grants(Relation relation) {
    bool has_grants = false;

    for (int attribute = 1; attribute <= RelationGetNumberOfAttributes(relation); attribute++) {
        HeapTuple row = SearchSysCacheAttNum(RelationGetRelid(relation), (int16)attribute);
        bool is_null = true;
        Datum stored = row ? SysCacheGetAttr(ATTNUM, row, Anum_pg_attribute_attacl, &is_null) : 0;
        const Acl *grants = is_null ? NULL : DatumGetAclP(stored);

        for (int i = 0; grants && i < ACL_NUM(grants); i++)
            has_grants |= (ACLITEM_GET_PRIVS(ACL_DAT(grants)[i]) & ACL_SELECT) != 0;
        if (row)
            ReleaseSysCache(row);
    }
    return has_grants;
}

/* A held slot loses no bit of a pinned range, so looking needs no lock. */
void mappings_note(int slot, uint64 range) {
    uint64 *word = &pool->slots[slot].mapped_ranges[WORD_OF(range)];

    if (*word & BIT_OF(range))
        return;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    *word |= BIT_OF(range);
    pool->mappings++;
    LWLockRelease(pool->lock);
}

void mappings_forget(uint64 range) {
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        pool->slots[slot].mapped_ranges[WORD_OF(range)] &= ~BIT_OF(range);
}

static List *add_mappings(List *mappings, int slot) {
    const uint64 *words = pool->slots[slot].mapped_ranges;

    for (int word = 0; word < KAPPA_MAX_RANGES / 64; word++) {
        for (uint64 bits = words[word]; bits; bits &= bits - 1) {
            const CachedRange *range = &registry->ranges[word * 64 + __builtin_ctzll(bits)];
            const Mapping *last = mappings ? llast(mappings) : NULL;
            Mapping mapping = {slot, range->relation, range->attribute};

            if (!last || last->slot != slot || last->relation != range->relation || last->attribute != range->attribute)
                mappings = lappend(mappings, memcpy(palloc(sizeof(Mapping)), &mapping, sizeof(Mapping)));
        }
    }
    return mappings;
}

static void forget_review(Datum argument, Oid relation) {
    reviewed_mappings = 0;
}

static void forget_review_of_roles(Datum argument, int cache, uint32 hash) {
    reviewed_mappings = 0;
}

static void watch_catalogs(void) {
    static const int caches[] = {AUTHOID, AUTHMEMROLEMEM, DATABASEOID, NAMESPACEOID};
    static bool is_watching;

    if (is_watching)
        return;
    is_watching = true;
    CacheRegisterRelcacheCallback(forget_review, 0);
    for (size_t i = 0; i < lengthof(caches); i++)
        CacheRegisterSyscacheCallback(caches[i], forget_review_of_roles, 0);
}

/* A table that has been dropped is no reason to replace an engine: the background worker frees its ranges. */
static void review(const Mapping *mapping, Owner owner) {
    EngineSlot *slot = &pool->slots[mapping->slot];

    if (role_may_read(owner_reader(owner), mapping->relation, mapping->attribute) ||
        !get_rel_relkind(mapping->relation))
        return;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    slot->maps_too_much |= owner_equals(slot->owner, owner);
    LWLockRelease(pool->lock);
}

/* Mapping takes longer than a query over cached rows, so an engine keeps its mappings until privileges are lost. */
void cache_review_mappings(Owner owner) {
    List *mappings = NIL;
    uint64 count;

    if (pool->mappings == 0 || (pool->mappings == reviewed_mappings && owner_equals(owner, reviewed_owner)))
        return;
    watch_catalogs();
    LWLockAcquire(pool->lock, LW_SHARED);
    count = pool->mappings;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (pool->slots[slot].has_owner && owner_equals(pool->slots[slot].owner, owner))
            mappings = add_mappings(mappings, slot);
    LWLockRelease(pool->lock);

    /* No owner is noted until the end, in case of an error; the count is, so that a change meanwhile clears it. */
    reviewed_owner = CACHE_LOADER;
    reviewed_mappings = count;
    for (int i = 0; i < list_length(mappings); i++)
        review(list_nth(mappings, i), owner);
    reviewed_owner = owner;
    list_free_deep(mappings);
}
