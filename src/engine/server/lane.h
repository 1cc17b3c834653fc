/* A lane is a stream and the thread that feeds it. */
#ifndef KAPPA_ENGINE_LANE_H
#define KAPPA_ENGINE_LANE_H

#include "engine/device/device.h"

#define LANE_PINNED_BYTES ((int64_t)128 << 10)
#define LANE_LIBRARY_HANDLES 4

typedef struct Lane Lane;

/* Embedded first in the structure that describes the work. */
typedef struct Task {
    struct Task *next;
    void (*perform)(struct Task *task, Lane *lane);
} Task;

struct Lane {
    Lane *next_idle;
    int index;        /* in its set */
    int number;       /* in the engine */
    KappaEvent event; /* see runs/report.h */
    void *stream;
    void *pinned;  /* for headers and small outputs */
    Bytes uploads; /* the host memory that is freed at the next wait */
    void *library_handles[LANE_LIBRARY_HANDLES];
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    bool has_thread;
    Task *first;
    Task *last;
};

/* Some lanes, which nothing else uses until they are released. */
typedef struct LaneSet {
    pthread_mutex_t lock;
    int count;
    Lane *lanes[KAPPA_MAX_STREAMS];
} LaneSet;

/* Returns how many of the wanted lanes the set now has, which is at least one unless this has failed. */
int lanes_acquire(LaneSet *set, int wanted);
void lanes_release(LaneSet *set);
bool lanes_are_scarce(void);
void lanes_submit(LaneSet *set, int index, Task *task);

typedef struct Grid {
    int64_t blocks;
    int layers; /* of so many blocks each */
    int threads;
} Grid;

/* Queues one of kappa's own or generated kernels, which all take one argument. */
bool lane_launch(Lane *lane, void *kernel, Grid grid, void *argument, size_t argument_bytes);

/* Queues a copy to the device, and takes over `from`. */
bool lane_upload(Lane *lane, void *to, void *from, size_t bytes);
bool lane_wait(Lane *lane);
/* Waits only if an upload is still queued, before other lanes are given work that needs it. */
bool lane_settle(Lane *lane);

/* For the lane's thread, before that ends. */
void lane_rest(Lane *lane);

/* A lane for a thread that already exists. */
Lane *lane_borrow(void);
void lane_return(Lane *lane);

#endif
