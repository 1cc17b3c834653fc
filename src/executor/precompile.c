/*
 * Programs are generated from a database's catalog. So the first connection to a database with the extension starts a
 * background worker there, as do CREATE and ALTER EXTENSION. The worker only queues the programs for the supervisor,
 * and so is gone before it could hold up a DROP DATABASE.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "client/readiness.h"
#include "codegen/program.h"
#include "executor/precompile.h"
#include "executor/table/input_types.h"
#include "executor/table/polymorphic.h"
#include "functions/cuda/ready_made.h"
#include "pool/devices.h"
#include "settings.h"

/* An aggregate's functions are only ever compiled into a statement's own kernel. */
#define CALLABLE_FUNCTIONS                                                                                             \
    "SELECT p.oid, prosrc FROM pg_proc p JOIN pg_language l ON l.oid = prolang "                                       \
    "WHERE lanname = 'cuda' AND pronamespace = 'kappa'::regnamespace AND pronargs > 0 AND NOT EXISTS "                 \
    "(SELECT FROM pg_aggregate WHERE p.oid IN (aggtransfn, aggcombinefn, aggfinalfn))"

PGDLLEXPORT void kappa_precompile_main(Datum database);

static bool has_looked;
static bool has_run_script;
static bool is_due;

void precompile_after_commit(void) {
    has_run_script = true;
}

static void start_worker(void) {
    BackgroundWorker worker = {.bgw_name = "kappa precompiler",
                               .bgw_type = "kappa precompiler",
                               .bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
                               .bgw_start_time = BgWorkerStart_ConsistentState,
                               .bgw_restart_time = BGW_NEVER_RESTART,
                               .bgw_library_name = "kappa",
                               .bgw_function_name = "kappa_precompile_main",
                               .bgw_main_arg = ObjectIdGetDatum(MyDatabaseId)};

    /* Two connections may both get here, which only costs a second worker. */
    if (RegisterDynamicBackgroundWorker(&worker, NULL))
        pool->has_precompiled = true;
}

/* A connection's first transaction is the one that opens it. */
pg_attribute_hot static void on_transaction(XactEvent event, void *unused) {
    if (event == XACT_EVENT_PRE_COMMIT) {
        is_due = kappa_precompile && MyBackendType == B_BACKEND && OidIsValid(MyDatabaseId) &&
                 (has_run_script || (!has_looked && !pool->has_precompiled)) &&
                 OidIsValid(get_extension_oid("kappa", true));
        has_looked = true;
        return;
    }
    if (event == XACT_EVENT_COMMIT && is_due)
        start_worker();
    has_run_script = is_due = false;
}

void precompile_init(void) {
    RegisterXactCallback(on_transaction, NULL);
}

static KappaFunction *with_other_type(const KappaFunction *function, int position, int column_number) {
    KappaFunction *copy = COPY_OF(function);
    KappaValue *input = COPY_OF((const KappaValue *)list_nth(function->arguments, position));
    KappaValue *column = COPY_OF((const KappaValue *)list_nth(input->columns, column_number));

    column->type = column->other_type;
    input->columns = list_copy(input->columns);
    lfirst(list_nth_cell(input->columns, column_number)) = column;
    copy->arguments = list_copy(function->arguments);
    lfirst(list_nth_cell(copy->arguments, position)) = input;
    return copy;
}

/* One for each choice among its columns that are declared "type or other_type". */
static List *variants_of(KappaFunction *function) {
    List *variants = list_make1(function);

    for (int position = 0; position < list_length(function->arguments); position++) {
        List *columns = ((const KappaValue *)list_nth(function->arguments, position))->columns;

        for (int number = 0; number < list_length(columns); number++) {
            int count = ((const KappaValue *)list_nth(columns, number))->other_type ? list_length(variants) : 0;

            for (int i = 0; i < count; i++)
                variants = lappend(variants, with_other_type(list_nth(variants, i), position, number));
        }
    }
    return variants;
}

/* A ready-made table function has no constant arguments, and emits all its results but the first, which is `category`.
 */
static List *add_programs(List *programs, KappaFunction *function) {
    ListCell *cell;

    if (!function->is_table)
        return lappend(programs, program_without_call(function));
    foreach (cell, variants_of(function))
        programs = lappend(programs, program_for_function(lfirst(cell), NULL, list_copy_tail(function->results, 1)));
    return programs;
}

/* Those take longest to compile. */
static int longest_first(const ListCell *left, const ListCell *right) {
    size_t a = strlen(((const KappaProgram *)lfirst(left))->host_source);
    size_t b = strlen(((const KappaProgram *)lfirst(right))->host_source);

    return (a < b) - (a > b);
}

static List *list_programs(void) {
    List *programs = NIL;

    if (SPI_execute(CALLABLE_FUNCTIONS, true, 0) != SPI_OK_SELECT)
        elog(ERROR, "could not list the ready-made functions");
    for (uint64 i = 0; i < SPI_processed; i++) {
        HeapTuple row = SPI_tuptable->vals[i];
        bool is_null;
        Oid oid = DatumGetObjectId(SPI_getbinval(row, SPI_tuptable->tupdesc, 1, &is_null));

        if (is_ready_made(oid, SPI_getvalue(row, SPI_tuptable->tupdesc, 2)) && !function_lookup(oid)->has_users_code &&
            !function_is_polymorphic(function_lookup(oid)))
            programs = add_programs(programs, function_lookup(oid));
    }
    list_sort(programs, longest_first);
    return programs;
}

void kappa_precompile_main(Datum database) {
    TimestampTz since = GetCurrentTimestamp();

    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);
    /* The database's owner chooses its settings, and this runs as a superuser. */
    SetConfigOption("search_path", "pg_catalog", PGC_USERSET, PGC_S_OVERRIDE);
    SetConfigOption("kappa.offload", "off", PGC_USERSET, PGC_S_OVERRIDE);
    SetConfigOption("default_transaction_isolation", "read committed", PGC_USERSET, PGC_S_OVERRIDE);
    while (!devices_are_known())
        pool_await_supervisor(since, PG_WAIT_EXTENSION);
    ConditionVariableCancelSleep();
    StartTransactionCommand();
    PushActiveSnapshot(GetTransactionSnapshot());
    SPI_connect();
    if (OidIsValid(get_extension_oid("kappa", true)))
        programs_build_ahead(list_programs());
    SPI_finish();
    PopActiveSnapshot();
    CommitTransactionCommand();
}
