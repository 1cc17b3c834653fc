#include "engine/registry.h"

#include <unistd.h>

#include "engine/runs/memory.h"
#include "engine/runs/models.h"
#include "engine/server/limits.h"
#include "engine/server/waits.h"
#include "engine/steps/schedule.h"
#include "engine/threads.h"

#define WATCH_US 10000
/* A statement keeps a backend and a thread of the engine busy. */
#define CORES_PER_SPINNER 4

static const StepKind *const kinds[KAPPA_STEP_KINDS] = {
    [KAPPA_STEP_MAP] = &map_step,       [KAPPA_STEP_GROUPS] = &groups_step, [KAPPA_STEP_SORT] = &sort_step,
    [KAPPA_STEP_WINDOW] = &window_step, [KAPPA_STEP_FLOWS] = &flows_step,   [KAPPA_STEP_LOAD] = &load_step,
    [KAPPA_STEP_BUILD] = &build_step,   [KAPPA_STEP_JOIN] = &join_step,     [KAPPA_STEP_ARM] = &arm_step,
    [KAPPA_STEP_EXPAND] = &expand_step, [KAPPA_STEP_MARK] = &mark_step,     [KAPPA_STEP_AS_OF] = &as_of_step,
    [KAPPA_STEP_PAGES] = &pages_step};

static pthread_mutex_t runs_lock = PTHREAD_MUTEX_INITIALIZER;
static Run *runs;

static void open_step(Run *run, Lane *lane, const char **payload) {
    const KappaOpenStep *open = (const KappaOpenStep *)*payload;
    Step *step = allocate_zeroed(kinds[open->kind]->bytes);

    *step = (Step){.kind = kinds[open->kind], .run = run, .number = run->step_count++, .open = *open};
    *payload += sizeof(KappaOpenStep);
    run->steps[step->number] = step;
    for (int i = 0; i < step->number; i++)
        if (step->number == (run->steps[i]->kind == &arm_step ? run->steps[i]->open.sets.next_step : i + 1))
            run->steps[i]->next = step;
    if (code_open(&step->code, run, lane, step->number, payload) && step->kind->open)
        step->kind->open(step, lane, payload);
    step_claim_failure(step);
}

void registry_open(Connection *owner, Lane *lane, const KappaMessage *message, const char *payload) {
    DeviceModel **models = models_find((const KappaOpen *)payload);
    Run *run;

    if (!models) {
        KappaMessage done = {.type = KAPPA_DONE, .flags = KAPPA_LACKS_MODELS, .run = message->run, .job = message->job};

        connection_send(owner, done, &(KappaCounters){0}, sizeof(KappaCounters), NULL, 0);
        return;
    }
    run = run_create(owner, message->run, (const KappaOpen *)payload);
    payload += sizeof(KappaOpen);
    memory_admit(run);
    models_open(run, lane, models, &payload);
    while (run->step_count < run->open.step_count && !failure.status.is_set)
        open_step(run, lane, &payload);
    /* If the first chunk comes this way too, it follows the uniforms on this lane's stream. */
    if (!failure.status.is_set && !(message->flags & KAPPA_ALONE))
        lane_settle(lane);
    run_note_failure(run, lane);

    pthread_mutex_lock(&runs_lock);
    run->next = runs;
    runs = run;
    pthread_mutex_unlock(&runs_lock);
    run_answer(run, (Ticket){connection_hold(owner), message->job}, 0);
}

Run *registry_find(uint64_t id) {
    Run *run;

    pthread_mutex_lock(&runs_lock);
    for (run = runs; run && run->id != id;)
        run = run->next;
    if (run)
        run_hold(run);
    pthread_mutex_unlock(&runs_lock);
    return run;
}

static bool close_first(uint64_t id, const Connection *owner, Lane *lane) {
    Run **link = &runs;
    Run *run;

    pthread_mutex_lock(&runs_lock);
    while (*link && (*link)->id != id && (*link)->owner != owner)
        link = &(*link)->next;
    if ((run = *link))
        *link = run->next;
    pthread_mutex_unlock(&runs_lock);
    if (!run)
        return false;
    run_stop(run, KAPPA_RUN_CLOSED);
    /* A run that has had no rows may still have its uniforms on their way. */
    lane_settle(lane);
    run_release(run, lane);
    return true;
}

void registry_close(uint64_t id, Lane *lane) {
    close_first(id, NULL, lane);
}

void registry_close_all(const Connection *owner, Lane *lane) {
    while (close_first(0, owner, lane))
        continue;
}

static void stop_cancelled_runs(void) {
    pthread_mutex_lock(&runs_lock);
    for (Run *run = runs; run; run = run->next)
        if (run_is_cancelled(run) && !LOAD(run->is_over))
            run_stop(run, KAPPA_RUN_OVER);
    pthread_mutex_unlock(&runs_lock);
}

static void *watch(void *unused) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    long most_spinners = MAX(cores / CORES_PER_SPINNER, 1);

    for (;;) {
        int statements = statements_take_peak();

        STORE(control->is_crowded, statements > most_spinners);
        limits_share_host_memory(statements);
        stop_cancelled_runs();
        waits_check(cores);
        models_give_way();
        usleep(WATCH_US);
    }
    return unused;
}

void registry_start_watch(void) {
    start_thread(watch, NULL);
}
