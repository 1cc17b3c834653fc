#include "engine/server/lane.h"

#include "engine/threads.h"

/* Past this many, runs make do with fewer streams: a query may have any number of runs, and each lane is a thread. */
#define LANE_BUDGET 128

/* Streams and pinned memory are slow to make, so lanes last as long as the engine. */
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static Lane *idle_lanes;
static Lane *idle_borrowed_lanes;
static int acquired_count;

static Lane *lane_create(bool is_urgent) {
    static int count;
    void *stream = device->create_stream(is_urgent);
    void *pinned = stream ? device->allocate_pinned(LANE_PINNED_BYTES) : NULL;
    Lane lane = {.number = ADD(count, 1),
                 .stream = stream,
                 .pinned = pinned,
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .has_work = PTHREAD_COND_INITIALIZER};

    return pinned ? duplicate(&lane, sizeof(lane)) : NULL;
}

void lane_rest(Lane *lane) {
    if (device->drop_spares)
        device->drop_spares(lane->stream);
}

static void *lane_main(void *argument) {
    Lane *lane = argument;

    device->enter_thread();
    for (;;) {
        Task *task;

        pthread_mutex_lock(&lane->lock);
        while (!lane->first && idle_wait(&lane->has_work, &lane->lock))
            continue;
        if ((task = lane->first))
            lane->first = task->next;
        else
            lane_rest(lane);
        lane->has_thread = task != NULL;
        pthread_mutex_unlock(&lane->lock);
        clear_failure();
        if (!task)
            return NULL;
        task->perform(task, lane);
    }
}

static Lane *take_idle(Lane **list) {
    Lane *lane;

    pthread_mutex_lock(&pool_lock);
    if ((lane = *list))
        *list = lane->next_idle;
    pthread_mutex_unlock(&pool_lock);
    return lane;
}

static void make_idle(Lane **list, Lane *lane) {
    pthread_mutex_lock(&pool_lock);
    lane->next_idle = *list;
    *list = lane;
    pthread_mutex_unlock(&pool_lock);
}

bool lanes_are_scarce(void) {
    return LOAD(acquired_count) >= LANE_BUDGET;
}

int lanes_acquire(LaneSet *set, int wanted) {
    int count;

    pthread_mutex_lock(&set->lock);
    while (set->count < wanted && (set->count == 0 || !lanes_are_scarce())) {
        Lane *lane = take_idle(&idle_lanes);

        if (!lane && !(lane = lane_create(false)))
            break;
        lane->index = set->count;
        set->lanes[set->count++] = lane;
        ADD(acquired_count, 1);
    }
    count = MIN(set->count, wanted);
    pthread_mutex_unlock(&set->lock);
    return count;
}

void lanes_release(LaneSet *set) {
    ADD(acquired_count, -set->count);
    while (set->count > 0)
        make_idle(&idle_lanes, set->lanes[--set->count]);
}

void lanes_submit(LaneSet *set, int index, Task *task) {
    Lane *lane = set->lanes[index];

    task->next = NULL;
    pthread_mutex_lock(&lane->lock);
    *(lane->first ? &lane->last->next : &lane->first) = task;
    lane->last = task;
    if (!lane->has_thread)
        start_thread(lane_main, lane);
    lane->has_thread = true;
    pthread_cond_signal(&lane->has_work);
    pthread_mutex_unlock(&lane->lock);
}

/* A connection's thread runs the statements that have one chunk, so its kernels pass those of longer ones. */
Lane *lane_borrow(void) {
    Lane *lane = take_idle(&idle_borrowed_lanes);

    return lane ? lane : lane_create(engine_is_shared);
}

void lane_return(Lane *lane) {
    make_idle(&idle_borrowed_lanes, lane);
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
