/* The backend's end of a run: a list of steps at work on the leased engines. */
#ifndef KAPPA_RUN_H
#define KAPPA_RUN_H

#include "client/steps.h"
#include "monitor/monitor.h"
#include "pool/devices.h"

typedef struct KappaCacheStats {
    bool has_table; /* some table that was scanned is cached */
    int64 cache_rows;
    int64 heap_rows;
    const char *refusal; /* a literal, so the same in every process */
} KappaCacheStats;

/* What EXPLAIN shows. Plain data, so that workers can hand theirs to the leader. */
typedef struct KappaStats {
    KappaCounters engine;
    int64 scan_ns;
    int64 wait_ns;
    int processes;
    bool read_pages;
    bool read_slots;
    KappaCacheStats cache;
    int64 largest_category;
    int64 median_category;
    const char *sort_refusal; /* why PostgreSQL sorted; only the leader knows */
    bool sorted_on_device;
    int engine_count; /* 0 until a run opens */
    int devices[MAX_LEASED];
    int64 engine_chunks[MAX_LEASED];
    KappaStepCounters steps[KAPPA_MAX_STEPS]; /* by their places in the run, once it has finished */
} KappaStats;

void stats_add(KappaStats *total, const KappaStats *part);

/* One OUTPUT message, whose chunks have passed chunk_is_sound. The caller frees it with pfree. */
typedef struct KappaOutput {
    KappaChunk *chunk;
    KappaChunk *keys; /* with `consume`: one column of KappaSpan, which has rows only after FLOWS */
} KappaOutput;

typedef struct KappaRunOptions {
    /* Instead of steps, until the last callers have changed over. */
    const KappaProgram *program;
    const KappaChunk *uniforms;
    KappaSort sort;

    List *steps;           /* KappaStep: at most KAPPA_MAX_STEPS */
    bool errors_are_hints; /* no failure on an engine is raised: the run gives up instead */
    bool is_partitioned;
    bool keeps_order; /* outputs must come in the order of the partitions, so one engine runs them all */
    bool is_timed;
    bool is_unbatched;   /* each chunk is one call by PostgreSQL */
    uint32 cache_device; /* the DEVICE_BIT that it loads the cache on, with an engine that runs no user's code; or 0 */
    KappaStats *stats;   /* added to as replies arrive; may be NULL */
    StringInfo compile_log; /* gets the compilers' warnings as the run opens; may be NULL */
    /*
     * Takes each output. Called only from this run's own calls below, never for another run's. It makes the run
     * table-like: workers may join it, and run_finish ends it. Without it the run is a lone MAP or LOAD, whose jobs are
     * awaited one by one. A last MAP with filters has its origin column, which means nothing in a table-like run.
     * A MAP without filters keeps the order of the WINDOW before it.
     */
    void (*consume)(KappaOutput *output, void *context);
    void *context;
} KappaRunOptions;

typedef struct KappaRun KappaRun;

/* How a run's first input is shared among several engines. */
typedef enum Spread {
    SPREAD_NOTHING,    /* the first engine does everything */
    SPREAD_CHUNKS,     /* each goes to the least loaded */
    SPREAD_CATEGORIES, /* each keeps to one engine */
    SPREAD_REDUCTION   /* as chunks, and the second input meets on the first engine */
} Spread;

/* What a parallel worker needs to feed its leader's run. Plain data, and only the pool looks inside. */
typedef struct KappaInvitation {
    uint64 id;
    Lease slots;
    Owner owner;
    Spread spread;
    KappaSort sort;
    bool errors_are_hints;
    Account account;
} KappaInvitation;

/* Talks to no engine yet. The run lives in the current context, and is abandoned when that goes. */
KappaRun *run_create(const KappaRunOptions *options);
/* Opens it if need be, and waits until it is built. */
void run_open(KappaRun *run);
/* The same, for a run that parallel workers are to join. */
void run_invite(KappaRun *run, KappaInvitation *invitation);
/* For a worker that feeds its leader's table function. Outputs go to the leader. */
KappaRun *run_join(const KappaInvitation *invitation, const char *name, KappaStats *stats);

/* Room for a chunk of `bytes`: a pinned buffer if it fits one. Nothing may wait or fail before run_send. */
KappaChunk *run_reserve(KappaRun *run, int64 bytes);
/*
 * Sends the reserved chunk, and returns its job number. `flags` may have KAPPA_ALONE. With several engines, a side
 * table goes to all, a partitioned chunk is split by category, and any other goes to the least loaded.
 */
int64 run_send(KappaRun *run, int input, const KappaChunk *segments, int flags);

/* Plain functions: waits for a job's output. An error is raised only when its job is asked for. */
KappaOutput *run_take_output(KappaRun *run, int64 job);

/* Table functions: consumes outputs until at most `jobs` an engine are unanswered. Returns the DONE flags so far. */
int run_throttle(KappaRun *run, int jobs);
/* Consumes outputs for about a millisecond. */
void run_poll(KappaRun *run);
/* Ends a pass over the input, and consumes all outputs. Returns whether a flow wants another pass. */
bool run_finish(KappaRun *run);

/*
 * Why a table-like run has given up, in a few words; NULL if it has not. It does so when its rows outgrow a SORT, when
 * a later step or a GROUPS that is not last runs out of memory, and with errors_are_hints after any failure. From then
 * on run_throttle returns KAPPA_TOO_LARGE in every process, chunks are dropped, and the outputs so far are worth
 * nothing. The leader asks after run_finish, or after run_open to spare the feeding.
 */
const char *run_why_given_up(const KappaRun *run);

/* Drops unanswered jobs and frees the run. */
void run_destroy(KappaRun *run);

#endif
