#include "engine/server/lane.h"

/* Past this many, runs make do with fewer streams: a query may have any number of runs, and each lane is a thread. */
#define LANE_BUDGET 128

struct LaneSet {
    LaneSet *next_idle;
    Lane *lanes[KAPPA_MAX_STREAMS];
};

/* Streams and pinned memory are slow to make, so lanes last as long as the engine. */
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static LaneSet shared_set;
static LaneSet *idle_sets;
static Lane *idle_lanes;
static int lane_count;

static Lane *lane_create(int index) {
    static int count;
    void *stream = device->create_stream();
    void *pinned = stream ? device->allocate_pinned(LANE_PINNED_BYTES) : NULL;
    Lane lane = {.index = index,
                 .number = ADD(count, 1),
                 .stream = stream,
                 .pinned = pinned,
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .has_work = PTHREAD_COND_INITIALIZER};

    return pinned ? duplicate(&lane, sizeof(lane)) : NULL;
}

static void *lane_main(void *argument) {
    Lane *lane = argument;

    guard_stack();
    device->enter_thread();
    for (;;) {
        Task *task;

        pthread_mutex_lock(&lane->lock);
        while (!lane->first)
            pthread_cond_wait(&lane->has_work, &lane->lock);
        task = lane->first;
        lane->first = task->next;
        pthread_mutex_unlock(&lane->lock);
        clear_failure();
        task->perform(task, lane);
    }
    return NULL;
}

LaneSet *lanes_shared(void) {
    return &shared_set;
}

LaneSet *lanes_acquire(bool may_share) {
    LaneSet *set;

    pthread_mutex_lock(&pool_lock);
    if ((set = idle_sets))
        idle_sets = set->next_idle;
    pthread_mutex_unlock(&pool_lock);
    if (set)
        return set;
    return may_share && LOAD(lane_count) >= LANE_BUDGET ? &shared_set : allocate_zeroed(sizeof(LaneSet));
}

void lanes_release(LaneSet *set) {
    if (set == &shared_set)
        return;
    pthread_mutex_lock(&pool_lock);
    set->next_idle = idle_sets;
    idle_sets = set;
    pthread_mutex_unlock(&pool_lock);
}

/* How many of the lanes that a run wants it may have. */
int lanes_allowed(const LaneSet *set, int wanted) {
    int existing = 0;

    while (existing < wanted && LOAD(set->lanes[existing]))
        existing++;
    return MAX(1, MIN(wanted, existing + MAX(LANE_BUDGET - LOAD(lane_count), 0)));
}

/* Makes sure that the set's first `count` lanes exist. */
bool lanes_start(LaneSet *set, int count) {
    pthread_mutex_lock(&pool_lock);
    for (int i = 0; i < count; i++)
        if (!set->lanes[i] && (set->lanes[i] = lane_create(i))) {
            start_thread(lane_main, set->lanes[i]);
            ADD(lane_count, 1);
        }
    pthread_mutex_unlock(&pool_lock);
    return !failure.status.is_set;
}

void lanes_submit(LaneSet *set, int index, Task *task) {
    Lane *lane = set->lanes[index];

    task->next = NULL;
    pthread_mutex_lock(&lane->lock);
    *(lane->first ? &lane->last->next : &lane->first) = task;
    lane->last = task;
    pthread_cond_signal(&lane->has_work);
    pthread_mutex_unlock(&lane->lock);
}

Lane *lane_borrow(void) {
    Lane *lane;

    pthread_mutex_lock(&pool_lock);
    if ((lane = idle_lanes))
        idle_lanes = lane->next_idle;
    pthread_mutex_unlock(&pool_lock);
    return lane ? lane : lane_create(0);
}

void lane_return(Lane *lane) {
    pthread_mutex_lock(&pool_lock);
    lane->next_idle = idle_lanes;
    idle_lanes = lane;
    pthread_mutex_unlock(&pool_lock);
}

bool lane_launch(Lane *lane, void *kernel, Grid grid, void *argument, size_t argument_bytes) {
    KappaLaunch launch = {.grid = {(unsigned)grid.blocks, (unsigned)grid.layers, 1},
                          .block = {(unsigned)grid.threads, 1, 1},
                          .argument_count = 1,
                          .arguments = &argument,
                          .argument_bytes = &argument_bytes};

    return device->launch(lane->stream, kernel, &launch);
}

bool lane_upload(Lane *lane, void *to, void *from, size_t bytes) {
    bytes_add(&lane->uploads, &from, sizeof(from));
    return device->copy(lane->stream, to, from, bytes);
}

bool lane_wait(Lane *lane) {
    bool ok = device->wait(lane->stream);

    for (size_t i = 0; i < lane->uploads.size / sizeof(void *); i++)
        free(((void **)lane->uploads.data)[i]);
    lane->uploads.size = 0;
    return ok;
}

bool lane_settle(Lane *lane) {
    return lane->uploads.size == 0 || lane_wait(lane);
}
