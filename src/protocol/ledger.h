/*
 * A device's ledger: who holds its memory. All processes can read all of it. An engine can write only its own sheet,
 * which the supervisor clears when the engine ends.
 */
#ifndef KAPPA_LEDGER_H
#define KAPPA_LEDGER_H

#include <stdbool.h>
#include <stdint.h>

/* One statement's part of a sheet. */
typedef struct KappaHolding {
    int64_t bytes;  /* what it uses, or has reserved if that is more */
    int64_t wanted; /* what it waits for beyond that, or 0 */
} KappaHolding;

typedef struct KappaSheet {
    int64_t bytes;       /* of all its holdings */
    int64_t stack_bytes; /* what its kernels' stacks take beyond the usual */
    /* Requests, tasks and replies that are under way. At 0, ending the engine would lose no backend an answer. */
    int64_t unsettled;
    KappaHolding holdings[]; /* by the number of each statement's leader among the server's processes */
} KappaSheet;

/* This header and then each sheet take `sheet_bytes`, which is a whole number of pages. */
typedef struct KappaLedger {
    int64_t sheet_bytes;
    int32_t sheet_count;
    int32_t holding_count;
    int64_t capacity;
    int64_t engine_bytes; /* what engines take just by running */
    int64_t cache_bytes;
} KappaLedger;

static inline KappaSheet *ledger_sheet(const KappaLedger *ledger, int number) {
    return (KappaSheet *)((char *)ledger + (1 + number) * ledger->sheet_bytes);
}

/* The most that all statements together could have. */
static inline int64_t ledger_room(const KappaLedger *ledger) {
    int64_t bytes = ledger->capacity - __atomic_load_n(&ledger->engine_bytes, __ATOMIC_SEQ_CST) -
                    __atomic_load_n(&ledger->cache_bytes, __ATOMIC_SEQ_CST);

    for (int i = 0; i < ledger->sheet_count; i++)
        bytes -= __atomic_load_n(&ledger_sheet(ledger, i)->stack_bytes, __ATOMIC_SEQ_CST);
    return bytes;
}

static inline int64_t ledger_free_bytes(const KappaLedger *ledger) {
    int64_t bytes = ledger_room(ledger);

    for (int i = 0; i < ledger->sheet_count; i++)
        bytes -= __atomic_load_n(&ledger_sheet(ledger, i)->bytes, __ATOMIC_SEQ_CST);
    return bytes;
}

/* A statement's, over all of the device's engines. */
static inline KappaHolding ledger_holding(const KappaLedger *ledger, int statement) {
    KappaHolding total = {0, 0};

    for (int i = 0; i < ledger->sheet_count; i++) {
        const KappaHolding *holding = &ledger_sheet(ledger, i)->holdings[statement];

        total.bytes += __atomic_load_n(&holding->bytes, __ATOMIC_RELAXED);
        total.wanted += __atomic_load_n(&holding->wanted, __ATOMIC_RELAXED);
    }
    return total;
}

/* An engine of a GPU keeps so much freed memory, because growing the driver's pool costs milliseconds. */
static inline int64_t ledger_kept_bytes(const KappaLedger *ledger, bool is_shared) {
    return ledger->capacity / (is_shared ? 16 : 64);
}

#endif
