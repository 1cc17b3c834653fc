/* kappa.stat_activity: a row for each statement that has used a device, whichever of its processes did. */
#include "postgres.h"

#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"

#include "monitor/state.h"
#include "pool/devices.h"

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
    COLUMN_COUNT
};

typedef struct Statement {
    Doing doing; /* of the process that speaks for it */
    int processes;
    Lease lease;
} Statement;

/* By the index of the leader. */
static Statement *collect_statements(void) {
    Statement *statements = palloc0(MaxBackends * sizeof(Statement));

    LWLockAcquire(pool->lock, LW_SHARED);
    for (int i = 0; i < MaxBackends; i++) {
        Statement *statement;
        Doing doing;

        SpinLockAcquire(&activities[i].lock);
        doing = activities[i].doing;
        SpinLockRelease(&activities[i].lock);
        if (doing.phase == PHASE_INACTIVE)
            continue;
        statement = &statements[doing.leader];
        statement->processes++;
        if (doing.phase > statement->doing.phase)
            statement->doing = doing;
        if (pool->tenants[i].lease.count > 0)
            statement->lease = pool->tenants[i].lease;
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
                                  [CATEGORIES] = Int64GetDatum(partitions)};
    bool nulls[COLUMN_COUNT] = {[DEVICE] = statement->lease.count == 0,
                                [ROWS_EXPECTED] = rows_expected == 0,
                                [CATEGORIES_DONE] = partitions == 0,
                                [CATEGORIES] = partitions == 0};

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
