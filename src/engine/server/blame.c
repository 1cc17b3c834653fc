#include "engine/server/blame.h"

#include <stdio.h>

#include "engine/device/device.h"

/* One for each status. Signal handlers read these, so they have no lock and point to nothing. */
static struct {
    int threads;
    char name[KAPPA_NAME_BYTES];
} workers[KAPPA_MAX_SHARED_RUNS];

static _Thread_local const char *own_work;

static ptrdiff_t index_of(const KappaStatus *status) {
    return status - control->statuses;
}

void blame_start_work(const KappaStatus *status, const char *name) {
    char *known = workers[index_of(status)].name;

    if (strcmp(known, name) != 0)
        memcpy(known, name, KAPPA_NAME_BYTES);
    ADD(workers[index_of(status)].threads, 1);
    own_work = known;
}

void blame_end_work(const KappaStatus *status) {
    if (own_work)
        ADD(workers[index_of(status)].threads, -1);
    own_work = NULL;
}

/* Work that failed to start is never ended. */
void blame_forget(const KappaStatus *status) {
    STORE(workers[index_of(status)].threads, 0);
}

static bool is_first_suspect_so_named(int index) {
    for (int i = 0; i < index; i++)
        if (LOAD(workers[i].threads) > 0 && strcmp(workers[i].name, workers[index].name) == 0)
            return false;
    return true;
}

/* A GPU does not say which stream faulted, and neither does a thread that helps with some run's launch. */
void blame_name_suspects(KappaStatus *status, bool is_own_thread) {
    char *names = status->function;

    if (is_own_thread && own_work) {
        memcpy(names, own_work, KAPPA_NAME_BYTES);
        return;
    }
    *names = '\0';
    for (int i = 0; i < KAPPA_MAX_RUNS; i++)
        if (LOAD(workers[i].threads) > 0 && is_first_suspect_so_named(i))
            snprintf(names + strlen(names), KAPPA_NAME_BYTES - strlen(names), "%s%s", *names ? " or " : "",
                     workers[i].name);
}

/* For a thread whose wait has failed. The first to get here still finds the faulty kernel among those at work. */
void blame_device_fault(const char *run_name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    KappaStatus *last_words = &control->last_words;

    pthread_mutex_lock(&lock);
    if (!last_words->is_set) {
        KappaStatus status = failure.status;

        blame_name_suspects(&status, false);
        status.line = 0;
        *last_words = status;
    }
    if (last_words->function[0] && strcmp(last_words->function, run_name) != 0)
        failure.status = *last_words;
    pthread_mutex_unlock(&lock);
}

/* Whether a kernel is still running although one of its threads has raised an error. */
bool blame_finds_failed_work(void) {
    for (int i = 0; i < KAPPA_MAX_RUNS; i++)
        if (LOAD(workers[i].threads) > 0 && LOAD(control->statuses[i].is_set))
            return true;
    return false;
}
