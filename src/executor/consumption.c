#include "postgres.h"

#include "executor/executor.h"

#include "compat.h"
#include "executor/consumption.h"

static ExecutorRun_hook_type next_executor_run;

/* The innermost statement that has been asked for a number of rows: by FETCH, SELECT INTO or a driver's fetch size. */
static const EState *counted;

bool may_stop_early(Consumption consumption, const EState *estate) {
    return consumption.appetite == TAKES_SOME || (consumption.appetite == TAKES_WHAT_CLIENT_ASKS && estate == counted);
}

static void executor_run(EXECUTOR_RUN_PARAMETERS) {
    const EState *outer = counted;

    counted = count > 0 ? query->estate : NULL;
    PG_TRY();
    { next_executor_run(EXECUTOR_RUN_ARGUMENTS); }
    PG_FINALLY();
    { counted = outer; }
    PG_END_TRY();
}

void consumption_init(void) {
    next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
    ExecutorRun_hook = executor_run;
}
