#include "postgres.h"

#include "client/scope.h"
#include "executor/consumption.h"

/* By FETCH, SELECT INTO or a driver's fetch size. */
static bool is_asked_for_count(const EState *estate) {
    return innermost_scope && innermost_scope->count > 0 && innermost_scope->query->estate == estate;
}

bool may_stop_early(Consumption consumption, const EState *estate) {
    return consumption.appetite == TAKES_SOME ||
           (consumption.appetite == TAKES_WHAT_CLIENT_ASKS && is_asked_for_count(estate));
}
