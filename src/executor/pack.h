/*
 * KappaPack sends its child's rows to a run and returns none. Below a Gather, it keeps input rows from crossing that.
 * The leader must take part if outputs can come before the finish, since it alone takes them.
 */
#ifndef KAPPA_PACK_H
#define KAPPA_PACK_H

#include "nodes/execnodes.h"
#include "nodes/plannodes.h"

#include "rows/feed.h"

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
    bool reads_codes;      /* as in a Feed */
} PackRequest;

/* The node's custom_private. Its target list need not be its child's. */
List *pack_private(const PackRequest *request);
CustomScan *pack_plan(Plan *child, const PackRequest *request, bool is_below_gather, int id);

/* NULL for any other node. */
struct Reader *pack_reader(PlanState *node);

/* These take the KappaPack, or a node above it. */
const Plan *pack_below(const Plan *plan);
List *pack_values(const Plan *plan);
/* An estimate of the device memory that sorting its rows takes. */
int64 pack_sorting_bytes(const Plan *plan);
void pack_attach(PlanState *node, Packing *packing);
/* For the next pass, in this process. Workers send all the rows that they take. */
void pack_bound(PlanState *node, List *bounds);
/* Reads one row in this process alone, and does not send it. */
bool pack_has_row(PlanState *node);
/* Once the workers have finished: whether one of them has given up. */
bool pack_has_lost_rows(const PlanState *node);

#endif
