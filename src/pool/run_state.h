/* What a run keeps, for the files that open it, file its replies and end it. */
#ifndef KAPPA_RUN_STATE_H
#define KAPPA_RUN_STATE_H

#include "lib/ilist.h"

#include "pool/link.h"
#include "pool/run.h"

/* A message from the engine, in one allocation with its payload. */
typedef struct Reply {
    KappaOutput output; /* first, so that freeing the output frees all of it */
    dlist_node node;
    KappaMessageType type;
    int64 bytes;
    char *payload;
} Reply;

typedef struct Job {
    dlist_node node;
    int64 number;
    bool is_awaited; /* somebody will ask for it, so it stays once it is answered */
    bool is_answered;
    bool is_lost; /* with its engine */
    Reply *output;
    Reply *error;
} Job;

struct KappaRun {
    KappaRunOptions options; /* a joined run has only the stats */
    MemoryContext context;
    MemoryContextCallback *on_reset;
    const char *name;
    bool is_table;
    bool is_host;
    bool is_joined;

    /* While it is open, it is in open_runs, and belongs to a scope and a subtransaction. */
    bool is_open;
    dlist_node node;
    uint64 id;
    int depth;
    SubTransactionId subtransaction;
    bool is_closed_there; /* the engine has sent CLOSED */
    bool may_be_working;  /* a table function's lanes go on after its jobs are answered */

    dlist_head jobs;
    int unanswered;
    dlist_head inbox; /* notices, and a table function's outputs */
    int flags;        /* of the DONE messages */
    Reply *error;     /* a table function's first */
    bool is_lost;     /* a table function's state is gone with its engine */
    KappaStatus why_lost;
    KappaCounters reported;
    KappaCounters uncounted; /* the part of that which is not in the stats yet */

    /* Between run_reserve and run_send: a pinned buffer, or else local memory. */
    int buffer;
    KappaChunk *large_chunk;
};

/* replies.c */
extern dlist_head open_runs;

Job *job_create(KappaRun *run, bool is_awaited);
Job *job_find(KappaRun *run, int64 number);
void job_free(Job *job);
void job_lose(KappaRun *run, Job *job);
void replies_detach(KappaRun *run);
void replies_deliver(KappaRun *run);
KappaOutput *reply_output(KappaRun *run, Reply *reply);
void reply_raise(KappaRun *run, const Reply *error) __attribute__((noreturn));

/* stats.c */
void stats_note(KappaRun *run, const KappaCounters *totals);
void stats_update(KappaRun *run);

/* run.c */
void run_drain(KappaRun *run);
void run_close(KappaRun *run);
void run_abandon(KappaRun *run);

/* scope.c */
void scope_lease(const KappaRun *run, int slot);
void scope_drain_outer_runs(const KappaRun *run);
void scope_release_if_idle(void);

#endif
