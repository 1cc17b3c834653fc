#include "postgres.h"

#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "pool/leasing/mappings.h"
#include "pool/leasing/privileges.h"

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

/* No engine maps the range yet, so nobody reads this meanwhile. */
void mappings_describe(uint64 range, RangeOrigin origin) {
    pool->origins[KAPPA_RANGE_SLOT(range)] = origin;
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
            const RangeOrigin *range = &pool->origins[word * 64 + __builtin_ctzll(bits)];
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
void mappings_review(Owner owner) {
    List *mappings = NIL;
    uint64 count;

    if (owner_is_kappa(owner) || pool->mappings == 0 ||
        (pool->mappings == reviewed_mappings && owner_equals(owner, reviewed_owner)))
        return;
    watch_catalogs();
    LWLockAcquire(pool->lock, LW_SHARED);
    count = pool->mappings;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (pool->slots[slot].has_owner && owner_equals(pool->slots[slot].owner, owner))
            mappings = add_mappings(mappings, slot);
    LWLockRelease(pool->lock);

    /* No owner is noted until the end, in case of an error; the count is, so that a change meanwhile clears it. */
    reviewed_owner = KAPPA_ITSELF;
    reviewed_mappings = count;
    for (int i = 0; i < list_length(mappings); i++)
        review(list_nth(mappings, i), owner);
    reviewed_owner = owner;
    list_free_deep(mappings);
}
