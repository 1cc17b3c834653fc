#include "engine/server/ledger.h"

#include <sys/mman.h>
#include <unistd.h>

typedef struct Balance {
    Claim total;
    int waiters;
} Balance;

const KappaLedger *ledger;
KappaSheet *own_sheet = &(KappaSheet){0}; /* an engine that has failed to start still says why */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Balance *balances;
static int64_t used_bytes;
static int64_t peak_bytes;

/* A stray write of a user's must not reach the other engines' sheets. */
bool ledger_open(KappaSeat seat) {
    void *memory = mmap(NULL, (size_t)seat.bytes, PROT_READ, MAP_SHARED, KAPPA_LEDGER_FD, seat.offset);

    close(KAPPA_LEDGER_FD);
    if (memory == MAP_FAILED)
        return fail(SQLSTATE_SYSTEM, "could not map the ledger of device memory: %m");
    ledger = memory;
    own_sheet = ledger_sheet(ledger, seat.sheet);
    balances = allocate_zeroed((size_t)ledger->holding_count * sizeof(Balance));
    return mprotect(own_sheet, (size_t)ledger->sheet_bytes, PROT_READ | PROT_WRITE) == 0 ||
           fail(SQLSTATE_SYSTEM, "could not write to the ledger of device memory: %m");
}

static int64_t charge_with(int statement, Claim claim) {
    Claim total = balances[statement].total;

    return MAX(total.used + claim.used, total.reserved + claim.reserved);
}

/* Needs the lock. Engines enter a charge before they look at the total, so two cannot both take the last bytes. */
static bool enter(int statement, Claim claim) {
    KappaHolding *holding = &own_sheet->holdings[statement];
    int64_t growth = charge_with(statement, claim) - holding->bytes;

    ADD(own_sheet->bytes, growth);
    if (growth > 0 && ledger_free_bytes(ledger) < 0) {
        ADD(own_sheet->bytes, -growth);
        return false;
    }
    ADD(holding->bytes, growth);
    balances[statement].total.used += claim.used;
    balances[statement].total.reserved += claim.reserved;
    used_bytes += claim.used;
    peak_bytes = MAX(peak_bytes, used_bytes);
    return true;
}

Verdict ledger_claim(int statement, Claim *claim, int64_t limit) {
    const Claim *total = &balances[statement].total;
    Verdict verdict = OVER_LIMIT;

    pthread_mutex_lock(&lock);
    claim->reserved = MAX(MIN(claim->reserved, limit - total->reserved), 0);
    if (claim->used == 0 || (claim->used > 0 && claim->used <= limit - total->used))
        verdict = enter(statement, *claim) ? GRANTED : NO_ROOM;
    pthread_mutex_unlock(&lock);
    return verdict;
}

void ledger_return(int statement, Claim claim) {
    pthread_mutex_lock(&lock);
    enter(statement, (Claim){-claim.used, -claim.reserved});
    pthread_mutex_unlock(&lock);
}

void ledger_start_waiting(int statement, Claim claim) {
    KappaHolding *holding = &own_sheet->holdings[statement];

    pthread_mutex_lock(&lock);
    balances[statement].waiters++;
    STORE(holding->wanted, MAX(charge_with(statement, claim) - holding->bytes, MAX(holding->wanted, 1)));
    pthread_mutex_unlock(&lock);
}

void ledger_end_waiting(int statement) {
    pthread_mutex_lock(&lock);
    if (--balances[statement].waiters == 0)
        STORE(own_sheet->holdings[statement].wanted, 0);
    pthread_mutex_unlock(&lock);
}

/* Statements that do not wait will give their memory back. If that lets one of the waiting holders go on, so will it.
 */
bool ledger_is_deadlocked(int statement) {
    KappaHolding own = ledger_holding(ledger, statement);
    int64_t room = ledger_room(ledger);
    int64_t least_wanted = own.wanted;

    if (own.bytes == 0)
        return own.wanted > room;
    for (int other = 0; other < ledger->holding_count; other++) {
        KappaHolding holding = ledger_holding(ledger, other);

        if (holding.wanted > 0 && holding.bytes > 0) {
            room -= holding.bytes;
            least_wanted = MIN(least_wanted, holding.wanted);
        }
    }
    return least_wanted > room;
}

int64_t ledger_peak_bytes(bool starts_anew) {
    int64_t bytes;

    pthread_mutex_lock(&lock);
    bytes = peak_bytes;
    if (starts_anew)
        peak_bytes = used_bytes;
    pthread_mutex_unlock(&lock);
    return bytes;
}
