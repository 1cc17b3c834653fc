#include "engine/server/waits.h"

#include "engine/device/device.h"

/* Far more than a burst takes, or a loop until it looks for a cancel. */
#define STUCK_NS ((int64_t)10 * 1000000000)

typedef struct Wait {
    const bool *is_over;
    int64_t needless_ns;
    struct Wait *next;
} Wait;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Wait *waits;

bool watched_wait(Lane *lane, const bool *is_over) {
    Wait wait = {.is_over = is_over};
    Wait **link = &waits;
    bool ok;

    pthread_mutex_lock(&lock);
    wait.next = waits;
    waits = &wait;
    pthread_mutex_unlock(&lock);
    ok = lane_wait(lane);
    pthread_mutex_lock(&lock);
    while (*link != &wait)
        link = &(*link)->next;
    *link = wait.next;
    pthread_mutex_unlock(&lock);
    return ok;
}

/* Needs the lock. On the CPU device, kernels that outnumber the cores each run for only part of the time. */
static int64_t kernels_per_core(int64_t cores) {
    int64_t count = 0;

    for (const Wait *wait = waits; wait && device == &cpu_device; wait = wait->next)
        count++;
    return MAX(count / cores, 1);
}

void waits_check(int64_t cores) {
    static int64_t checked_ns;
    int64_t now = now_ns();
    int64_t passed;

    pthread_mutex_lock(&lock);
    passed = checked_ns == 0 ? 0 : (now - checked_ns) / kernels_per_core(cores);
    checked_ns = now;
    for (Wait *wait = waits; wait; wait = wait->next)
        if (LOAD(*wait->is_over) && (wait->needless_ns += passed) > STUCK_NS)
            engine_end(SQLSTATE_FAULT, "a kernel went on after its statement had ended");
    pthread_mutex_unlock(&lock);
}
