/* The devices' ledgers. They are in a file of their own, since engines have none of PostgreSQL's shared memory. */
#ifndef KAPPA_LEDGERS_H
#define KAPPA_LEDGERS_H

#include "protocol/ledger.h"
#include "settings.h"
#include "settings/device_choice.h"

/* Each device has kappa.max_engines slots for users' code, and then one for its shared engine. */
#define SLOTS_PER_DEVICE (kappa_max_engines + 1)

extern int ledgers_fd;

/* In the postmaster, from which all other processes inherit them. */
void ledgers_create(void);
int64 cpu_memory(void);
void ledger_set_memory(int device, int64 memory);
/* For the supervisor, whenever a device's engines start or end. */
void ledger_count_engines(int device, int count);
void ledger_clear_sheet(int slot);

KappaLedger *ledger_of(int device);
KappaSeat ledger_seat(int slot);
KappaSheet *sheet_of(int slot);

/* Whether the statement with this number waits for memory on the slot's engine. */
static inline bool ledger_shows_wait(int slot, int statement) {
    return __atomic_load_n(&sheet_of(slot)->holdings[statement].wanted, __ATOMIC_ACQUIRE) > 0;
}

#endif
