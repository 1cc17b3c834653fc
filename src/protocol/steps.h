/*
 * A run is a list of steps. Its input goes to the first, each pushes its output into the next, and the last one's
 * returns. A BUILD or an ARM ends a pipeline: once that has finished, the input goes to the step after it.
 */
#ifndef KAPPA_PROTOCOL_STEPS_H
#define KAPPA_PROTOCOL_STEPS_H

#include <stdbool.h>
#include <stdint.h>

#define KAPPA_MAX_STEPS 256
#define KAPPA_MAX_FIRST_ROWS 4096
#define KAPPA_MAX_SETS 64

typedef enum KappaStepKind {
    KAPPA_STEP_MAP,    /* a program that works on each row by itself */
    KAPPA_STEP_GROUPS, /* reduces all rows to groups: the keys' columns, and then a cell of states */
    KAPPA_STEP_SORT,   /* collects all rows, and puts them in partitions and in order for a WINDOW or FLOWS */
    KAPPA_STEP_WINDOW, /* passes on some of the sorted columns, and then a result for each call */
    KAPPA_STEP_FLOWS,  /* a table function, on sorted rows or on segments as they come; always last */
    KAPPA_STEP_LOAD,   /* turns a chunk into a range of the table cache; always alone */
    KAPPA_STEP_BUILD,  /* collects all rows, as the build side of a later JOIN */
    KAPPA_STEP_JOIN,   /* a program that pairs each row with those of its build side */
    KAPPA_STEP_ARM,    /* of a union: passes its rows to a step of a later pipeline */
    KAPPA_STEP_EXPAND, /* passes its rows on once for each grouping set, with a last column that has the set's bit */
    KAPPA_STEP_AS_OF,  /* passes on each row, with columns of one row of its build side */
    KAPPA_STEP_MARK,   /* collects all rows, and passes them on with columns that mark some among equal rows */
    KAPPA_STEP_PAGES,  /* reads heap pages from shared buffers, for another run; always alone */
    KAPPA_STEP_KINDS
} KappaStepKind;

typedef struct KappaJoinShape {
    double expected_share; /* rows of output for each of the probe side's */
    int32_t build_step;
    bool keeps_probe_rows; /* that have no partner */
    bool keeps_build_rows;
} KappaJoinShape;

typedef struct KappaSetShape {
    int32_t next_step; /* ARM */
    int32_t count;     /* EXPAND: of the sets. MARK: of the marks */
    bool has_sides;    /* MARK: it counts the rows of one side before it marks those of the other */
    bool needs_rows;   /* EXPAND: without any, the run gives up */
} KappaSetShape;

typedef struct KappaStepCounters {
    int64_t rows; /* of its output */
    int64_t ns;   /* that the device has worked for it, added up over the lanes */
} KappaStepCounters;

#endif
