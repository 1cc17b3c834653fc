/* KappaPack sends its child's rows to a run and returns none. Below a Gather, it keeps input rows from crossing that.
 */
#ifndef KAPPA_PACK_H
#define KAPPA_PACK_H

#include "nodes/execnodes.h"
#include "nodes/plannodes.h"

#include "columns/keys.h"
#include "client/run.h"

typedef enum PackKind {
    PACK_SEGMENTS,  /* chunks sorted by category. Output may come meanwhile, so the leader must take part */
    PACK_UNSORTED,  /* for the device to sort: plain, but at least one chunk, and only while they fit */
    PACK_PRESORTED, /* through a Sorter, in the leader, which also finishes the run */
    PACK_PLAIN      /* chunks as the rows come, and none for an empty input. Output comes only at the finish */
} PackKind;

/* What the plan records, so that workers know it too. */
typedef struct PackRequest {
    PackKind kind;
    const char *name; /* of the function, for messages */
    int input;
    List *values;          /* KappaValue: the chunk's columns */
    List *sources;         /* the child's column for each, from 0; NIL for the first ones in order */
    List *key_sources;     /* PACK_SEGMENTS: the same for the keys */
    List *key_expressions; /* and their expressions, if workers pack */
    List *sort_keys;       /* PACK_UNSORTED and PACK_PRESORTED */
} PackRequest;

/* The leader's side. */
typedef struct Packing {
    KappaRun *run;
    Keys *keys;
    KappaStats *stats;
    bool passes_rows; /* from the next rescan on, it returns the rows instead: they were too many for the device */
    /* If there is no run yet, this makes one when the first row comes or workers start. */
    KappaRun *(*create_run)(void *context);
    void *context;
} Packing;

/* The node's custom_private. Its target list need not be its child's. */
List *pack_private(const PackRequest *request);
CustomScan *pack_plan(Plan *child, const PackRequest *request, bool is_below_gather, int id);

/* NULL for any other node. */
struct Reader *pack_reader(PlanState *node);

/* These take the KappaPack, or a node above it. */
List *pack_values(const Plan *plan);
void pack_attach(PlanState *node, Packing *packing);

#endif
