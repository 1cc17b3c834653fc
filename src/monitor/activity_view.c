/* kappa.stat_activity: a row for each statement that has used a device, whichever of its processes did. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"

#include "monitor/state.h"
#include "pool/devices.h"
#include "pool/leasing/slots.h"

enum {
    PID,
    DATABASE,
    USER,
    FUNCTION, /* this and what follows are hidden from other users */
    PHASE,
    DEVICE,
    PROCESSES,
    ROWS_DONE,
    ROWS_EXPECTED,
    CATEGORIES_DONE,
    CATEGORIES,
    ENGINE,
    MEMORY,
    BLOCKED_BY,
    COLUMN_COUNT
};

typedef struct Statement {
    Doing doing; /* of the process that speaks for it */
    int processes;
    Lease lease;
    List *blockers;
} Statement;

/* Without the slots that it has parked or lost. Needs the pool's lock, as does the next. */
static Lease held_slots(const Tenant *tenant, int group) {
    Lease held = {0};

    for (const int *slot = tenant->lease.slots; slot < tenant->lease.slots + tenant->lease.count; slot++)
        if (slot_is_shared(*slot) || (pool->slots[*slot].holder == group && slot_is_busy(*slot)))
            held.slots[held.count++] = *slot;
    return held;
}

static List *add_engine_holders(List *pids, const Tenant *waiter, int group) {
    for (int slot = 0; waiter->is_queued && slot < SLOT_COUNT; slot++)
        if (slot_is_on(slot, waiter->candidates) && pool->slots[slot].holder != 0 && pool->slots[slot].holder != group)
            pids = list_append_unique_int(pids, pool->slots[slot].holder);
    return pids;
}

/* By the index of the leader. */
static Statement *collect_statements(void) {
    Statement *statements = palloc0(MaxBackends * sizeof(Statement));

    LWLockAcquire(pool->lock, LW_SHARED);
    for (int i = 0; i < MaxBackends; i++) {
        Statement *statement;
        Doing doing;
        Lease held;

        SpinLockAcquire(&activities[i].lock);
        doing = activities[i].doing;
        SpinLockRelease(&activities[i].lock);
        if (doing.phase == PHASE_INACTIVE)
            continue;
        statement = &statements[doing.leader];
        statement->processes++;
        if (doing.phase > statement->doing.phase)
            statement->doing = doing;
        held = held_slots(&pool->tenants[i], ProcGlobal->allProcs[doing.leader].pid);
        if (held.count > statement->lease.count)
            statement->lease = held;
        statement->blockers =
            add_engine_holders(statement->blockers, &pool->tenants[i], ProcGlobal->allProcs[doing.leader].pid);
    }
    LWLockRelease(pool->lock);
    return statements;
}

/* As kappa.device would name them. */
static char *list_devices(const Lease *slots) {
    StringInfo list = makeStringInfo();

    for (int i = 0; i < slots->count; i++)
        appendStringInfo(list, "%s%s", i > 0 ? "," : "", device_label(slot_device(slots->slots[i])));
    return list->data;
}

static const char *name_engines(const Lease *slots) {
    int shared = 0;

    for (int i = 0; i < slots->count; i++)
        shared += slot_is_shared(slots->slots[i]);
    return shared == 0 ? "own" : shared == slots->count ? "shared" : "shared,own";
}

static int64 held_memory(int leader) {
    int64 bytes = 0;

    for (int device = 0; device < DEVICE_COUNT; device++)
        if (ledger_of(device)->capacity > 0)
            bytes += ledger_holding(ledger_of(device), leader).bytes;
    return bytes;
}

static List *add_memory_holders(List *pids, int leader) {
    for (int device = 0; device < DEVICE_COUNT; device++) {
        const KappaLedger *ledger = ledger_of(device);

        if (ledger->capacity == 0 || ledger_holding(ledger, leader).wanted == 0)
            continue;
        for (int other = 0; other < MaxBackends; other++)
            if (other != leader && ledger_holding(ledger, other).bytes > 0)
                pids = list_append_unique_int(pids, ProcGlobal->allProcs[other].pid);
    }
    return pids;
}

static Datum array_of(List *pids) {
    ArrayBuildState *array = initArrayResult(INT4OID, CurrentMemoryContext, false);

    for (int i = 0; i < list_length(pids); i++)
        accumArrayResult(array, Int32GetDatum(list_nth_int(pids, i)), false, INT4OID, CurrentMemoryContext);
    return makeArrayResult(array, CurrentMemoryContext);
}

/* The name may have been cut inside a character, or be in another database's encoding. */
static text *function_text(const char *name) {
    return cstring_to_text_with_len(name, pg_encoding_verifymbstr(GetDatabaseEncoding(), name, (int)strlen(name)));
}

static void add_row(ReturnSetInfo *result, const Statement *statement, int leader) {
    Activity *progress = &activities[leader];
    int64 partitions_done = (int64)pg_atomic_read_u64(&progress->partitions_done);
    int64 partitions = (int64)pg_atomic_read_u64(&progress->partitions);
    int64 rows_expected = (int64)pg_atomic_read_u64(&progress->rows_expected);
    Datum values[COLUMN_COUNT] = {[PID] = Int32GetDatum(ProcGlobal->allProcs[leader].pid),
                                  [DATABASE] = ObjectIdGetDatum(statement->doing.database),
                                  [USER] = ObjectIdGetDatum(statement->doing.user),
                                  [FUNCTION] = PointerGetDatum(function_text(statement->doing.function)),
                                  [PHASE] = CStringGetTextDatum(phase_name(statement->doing.phase)),
                                  [DEVICE] = CStringGetTextDatum(list_devices(&statement->lease)),
                                  [PROCESSES] = Int32GetDatum(statement->processes),
                                  [ROWS_DONE] = Int64GetDatum((int64)pg_atomic_read_u64(&progress->rows_done)),
                                  [ROWS_EXPECTED] = Int64GetDatum(rows_expected),
                                  [CATEGORIES_DONE] = Int64GetDatum(partitions_done),
                                  [CATEGORIES] = Int64GetDatum(partitions),
                                  [ENGINE] = CStringGetTextDatum(name_engines(&statement->lease)),
                                  [MEMORY] = Int64GetDatum(held_memory(leader)),
                                  [BLOCKED_BY] = array_of(add_memory_holders(statement->blockers, leader))};
    bool nulls[COLUMN_COUNT] = {[DEVICE] = statement->lease.count == 0,
                                [ROWS_EXPECTED] = rows_expected == 0,
                                [CATEGORIES_DONE] = partitions == 0,
                                [CATEGORIES] = partitions == 0,
                                [ENGINE] = statement->lease.count == 0};

    if (!may_see_stats_of(statement->doing.user))
        memset(&nulls[FUNCTION], true, COLUMN_COUNT - FUNCTION);
    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(kappa_list_activity);
Datum kappa_list_activity(PG_FUNCTION_ARGS) {
    Statement *statements;

    pool_require();
    InitMaterializedSRF(fcinfo, 0);
    statements = collect_statements();
    for (int i = 0; i < MaxBackends; i++)
        if (statements[i].processes > 0)
            add_row((ReturnSetInfo *)fcinfo->resultinfo, &statements[i], i);
    return (Datum)0;
}
