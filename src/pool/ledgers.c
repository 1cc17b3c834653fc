#include "postgres.h"

#include <sys/mman.h>
#include <unistd.h>

#include "miscadmin.h"

#include "pool/ledgers.h"
#include "settings/memory.h"

/* An engine of a GPU is taken to need this for its context, beside the freed memory that it keeps. */
#define CONTEXT_BYTES ((int64)256 << 20)

int ledgers_fd = -1;

static char *ledgers;
static int64 sheet_bytes;

static int64 ledger_bytes(void) {
    return (1 + SLOTS_PER_DEVICE) * sheet_bytes;
}

/* After a crash this runs again, and no process is left that has the old ones. */
void ledgers_create(void) {
    if (ledgers) {
        munmap(ledgers, DEVICE_COUNT * ledger_bytes());
        close(ledgers_fd);
    }
    sheet_bytes = (int64)TYPEALIGN64(sysconf(_SC_PAGESIZE), sizeof(KappaSheet) + MaxBackends * sizeof(KappaHolding));
    if ((ledgers_fd = memfd_create("kappa-ledgers", MFD_CLOEXEC)) < 0 ||
        ftruncate(ledgers_fd, DEVICE_COUNT * ledger_bytes()) != 0 ||
        (ledgers = mmap(NULL, DEVICE_COUNT * ledger_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, ledgers_fd, 0)) ==
            MAP_FAILED)
        ereport(FATAL, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not create kappa's ledgers of device memory: %m"));
    for (int device = 0; device < DEVICE_COUNT; device++) {
        *ledger_of(device) = (KappaLedger){sheet_bytes, SLOTS_PER_DEVICE, MaxBackends};
        device_capacities[device] = &ledger_of(device)->capacity;
    }
    ledger_set_memory(CPU_DEVICE, cpu_memory());
}

int64 cpu_memory(void) {
    return (int64)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

void ledger_set_memory(int device, int64 memory) {
    ledger_of(device)->capacity = capacity_for(device, memory);
}

/* Room is left for one more to start. The CPU's engines take host memory, which has a limit of its own. */
void ledger_count_engines(int device, int count) {
    KappaLedger *ledger = ledger_of(device);

    if (device != CPU_DEVICE)
        ledger->engine_bytes = Min(count + 1, SLOTS_PER_DEVICE) * (CONTEXT_BYTES + ledger_kept_bytes(ledger, false)) +
                               ledger_kept_bytes(ledger, true);
}

void ledger_clear_sheet(int slot) {
    memset(sheet_of(slot), 0, sheet_bytes);
}

KappaLedger *ledger_of(int device) {
    return (KappaLedger *)(ledgers + device * ledger_bytes());
}

KappaSeat ledger_seat(int slot) {
    return (KappaSeat){slot / SLOTS_PER_DEVICE * ledger_bytes(), ledger_bytes(), slot % SLOTS_PER_DEVICE};
}

KappaSheet *sheet_of(int slot) {
    return ledger_sheet(ledger_of(slot / SLOTS_PER_DEVICE), slot % SLOTS_PER_DEVICE);
}
