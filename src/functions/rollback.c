#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "functions/rollback.h"

/* A cancel, a timeout or a deadlock says nothing about what was tried. */
static bool is_interruption(int sqlstate) {
    int category = ERRCODE_TO_CATEGORY(sqlstate);

    return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
           category == ERRCODE_INSUFFICIENT_RESOURCES || sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;
}

ErrorData *try_and_roll_back(void (*action)(void *), void *argument) {
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData *volatile error = NULL;

    BeginInternalSubTransaction(NULL);
    MemoryContextSwitchTo(context);
    PG_TRY();
    { action(argument); }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        error = CopyErrorData();
        FlushErrorState();
    }
    PG_END_TRY();
    RollbackAndReleaseCurrentSubTransaction();
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = owner;
    if (error && is_interruption(error->sqlerrcode))
        ReThrowError(error);
    return error;
}
