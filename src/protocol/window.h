/* A window's input is sorted once. Each function over the window is a call, with a program of its own. */
#ifndef KAPPA_WINDOW_H
#define KAPPA_WINDOW_H

#include <stdbool.h>

#include "protocol/sort.h"

#define KAPPA_MAX_CALL_COLUMNS 100

/* The rows, or the totals of the level below, that one thread of a scan takes in turn. */
#define KAPPA_SCAN_TILE 16
#define KAPPA_SCAN_THREADS 128

typedef enum KappaBoundKind { KAPPA_UNBOUNDED, KAPPA_BY_OFFSET, KAPPA_BY_PEERS } KappaBoundKind;

/* One end of an aggregate's frame. */
typedef struct KappaBound {
    int32_t kind;   /* KappaBoundKind */
    int32_t offset; /* in rows; negative for PRECEDING */
} KappaBound;

/* A call's output has one column, and a row for each sorted row. */
typedef struct KappaCall {
    int32_t element_bytes; /* of a result of variable length */
    int32_t state_bytes;   /* of an aggregate; 0 for a WINDOW function */
    KappaBound start;
    KappaBound end;
    int32_t column_count;
    int16_t columns[KAPPA_MAX_CALL_COLUMNS]; /* of the sorted input, which become the call's input */
} KappaCall;

typedef enum KappaScanPhase {
    KAPPA_SCAN_REDUCE, /* each tile gives its total to the level above */
    KAPPA_SCAN_SWEEP,  /* each tile is scanned, starting from what the level above now says */
    KAPPA_SCAN_PICK    /* each row's result is put together from the scans */
} KappaScanPhase;

/* The states of one level of a scan. At the lowest level the items are rows, and there are no flags. */
typedef struct KappaScanLevel {
    void *states;
    bool *has_head; /* whether a segment starts within the item */
    int64_t count;
} KappaScanLevel;

/* The argument of an aggregate's kernel. */
typedef struct KappaScanPass {
    const KappaChunk *input;
    KappaChunk *output;
    const KappaPlace *places;
    const int64_t *partition_starts;
    const int64_t *peer_starts;
    KappaBound start;
    KappaBound end;
    uint32_t segment_rows; /* partitions are cut into segments this long, which are scanned apart */
    int32_t phase;         /* KappaScanPhase */
    bool is_backward;
    bool collapses; /* the output has a row for each partition */
    KappaScanLevel level;
    KappaScanLevel above;
    void *prefixes; /* for each row, the state from its segment's start */
    void *suffixes; /* and to its segment's end */
} KappaScanPass;

#endif
