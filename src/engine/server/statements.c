#include "engine/server/statements.h"

#include "engine/server/ledger.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Statement *statements;
static int count;
static int peak;

Statement *statement_enter(int number) {
    Statement *statement;

    pthread_mutex_lock(&lock);
    if (!statements)
        statements = allocate_zeroed((size_t)ledger->holding_count * sizeof(Statement));
    statement = &statements[number];
    if (statement->runs++ == 0) {
        statement->lanes = (LaneSet){.lock = PTHREAD_MUTEX_INITIALIZER};
        count++;
        peak = MAX(peak, count);
    }
    pthread_mutex_unlock(&lock);
    return statement;
}

void statement_leave(Statement *statement) {
    pthread_mutex_lock(&lock);
    if (--statement->runs == 0) {
        lanes_release(&statement->lanes);
        count--;
    }
    pthread_mutex_unlock(&lock);
}

int statements_take_peak(void) {
    int most;

    pthread_mutex_lock(&lock);
    most = peak;
    peak = count;
    pthread_mutex_unlock(&lock);
    return most;
}
