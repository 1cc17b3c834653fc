/* This engine's sheet of the device's ledger: what each statement uses, reserves and waits for. */
#ifndef KAPPA_ENGINE_LEDGER_H
#define KAPPA_ENGINE_LEDGER_H

#include "engine/util.h"
#include "protocol/ledger.h"

extern const KappaLedger *ledger;
extern KappaSheet *own_sheet;

typedef struct Claim {
    int64_t used;
    int64_t reserved;
} Claim;

typedef enum { GRANTED, OVER_LIMIT, NO_ROOM } Verdict;

bool ledger_open(KappaSeat seat);
/* A reservation is cut to the limit, which `claim` then shows. */
Verdict ledger_claim(int statement, Claim *claim, int64_t limit);
void ledger_return(int statement, Claim claim);

/* These bracket the tries of a claim that has found no room. */
void ledger_start_waiting(int statement, Claim claim);
void ledger_end_waiting(int statement);
/* Whether the wait can only end if this statement gives its own memory up. */
bool ledger_is_deadlocked(int statement);

/* The most that statements have used here, since this was last asked with `starts_anew`. */
int64_t ledger_peak_bytes(bool starts_anew);

#endif
