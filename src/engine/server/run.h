/* A run is one program at work for one statement: its instance, its memory, its first failure. */
#ifndef KAPPA_ENGINE_RUN_H
#define KAPPA_ENGINE_RUN_H

#include "engine/server/connection.h"
#include "engine/server/crash.h"
#include "engine/server/lane.h"
#include "engine/server/limits.h"
#include "engine/compile/program.h"
#include "engine/server/report.h"

typedef struct Table Table;
typedef struct Reduction Reduction;
typedef struct Window Window;

typedef struct Run {
    struct Run *next;
    uint64_t id;
    Connection *owner;
    int references;
    KappaOpen open;
    Instance *instance;
    LaneSet *lanes;
    int next_lane;
    KappaStatus *status;
    KappaChunk *output_header; /* the output's columns, not laid out */
    KappaChunk *uniforms;
    bool uniforms_are_pinned;
    void *device_uniforms;
    Table *table;
    Reduction *reduction;
    Window *window;
    struct Run *parent; /* of a window's step */

    bool is_over; /* failed or closed: what is still queued is skipped */
    Failure failure;
    KappaCounters counters;
    int64_t printed_bytes;
    int64_t pinned_bytes;
    int64_t emitted_bytes; /* less what its input has earned */
    bool is_repeating;     /* its input is being read again */
    int64_t rows_hint;     /* what the last launch needed */
    int64_t heap_hint;

    pthread_mutex_t memory_lock;
    void *allocations; /* a search tree */
    int64_t memory_bytes;
    int64_t block_bytes; /* the share of that in blocks */
    Bytes ranges;        /* the cached ones that it has used */
} Run;

/* A chunk on the device, with its header here. */
typedef struct Block {
    KappaChunk *header;
    char *memory;
    int references;
    int parked_pieces; /* how many of its references are waiting for more rows of their category */
} Block;

/* A request that awaits its DONE. */
typedef struct Ticket {
    Connection *connection;
    int64_t job;
} Ticket;

/* run.c */
void run_open(Connection *owner, Lane *lane, const KappaMessage *message, const char *payload);
Run *run_open_step(Run *parent, Lane *lane, const char **payload);
Run *run_find(uint64_t id);
void run_close(uint64_t id, Lane *lane);
void run_close_all(Connection *owner, Lane *lane);
Run *run_hold(Run *run);
void run_release(Run *run, Lane *lane);
int run_pick_lane(Run *run);
bool run_wait(Run *run, Lane *lane);
void run_start_work(Run *run, Lane *lane);
void run_stop_timer(Run *run, Lane *lane);
bool run_await_work(Run *run, Lane *lane);
void run_note_failure(Run *run, Lane *lane);
void run_answer(Run *run, Ticket ticket, int flags);
void run_send_output(Run *run, int64_t job, const KappaChunk *output, const KappaChunk *keys);

/* memory.c */
void *run_allocate(Run *run, Lane *lane, int64_t bytes);
void run_free(Run *run, Lane *lane, void *memory);
void run_free_all(Run *run, Lane *lane);
Block *block_create(Run *run, Lane *lane, const KappaChunk *header);
void block_release(Run *run, Lane *lane, Block *block);

/* console.c */
void console_open(void);
void console_lock(void);
void console_unlock(void);
void console_discard(void);
void console_open_run(const Run *run);
void console_close_run(const Run *run);
bool console_forward(Run *run);
int64_t console_pending(void);
void console_tail(char *text, size_t size);

/* launch.c */
typedef void (*OutputHandler)(Run *run, KappaChunk *output, const KappaFrame *frame, void *context);
bool launch_program(Run *run, Lane *lane, KappaFrame frame, OutputHandler handle, void *context);

/* host.c */
void host_call(Run *run, Lane *lane, KappaHostCall *call, int64_t job, const KappaChunk *keys);
void host_end_flow(Run *run, Lane *lane, void **state);

/* map.c */
void map_chunk(Run *run, Lane *lane, Block *block, Ticket ticket, bool alone);

/* serve.c */
void *serve_connection(void *fd);

#endif
