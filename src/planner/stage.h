/* A stage is one KappaScan in the making: one program, and what it needs from the plan below it. */
#ifndef KAPPA_STAGE_H
#define KAPPA_STAGE_H

#include "planner/batch/rewrite.h"

typedef struct Stage {
    Rewrite *rewrite;
    List *functions;    /* KappaFunction, fused so far */
    Node *lone_call;    /* instead of fused functions: one call of any kind, as it was written */
    List *below;        /* expressions for the child to compute, in the terms of the original node */
    List *scan_columns; /* Vars of the child, and expressions for the device */
    List *filters;
    bool is_reduction;        /* for KappaAgg, whose kernel has no heap, and needs no call */
    bool reads_cache;         /* a condition left to PostgreSQL would make it read the heap */
    bool needs_filtered_rows; /* something below might fail on a row that a filter would remove */
    bool is_trial;            /* which only asks for masks_with_call */
    bool masks_with_call;     /* something below is under a guard that holds a call */
    bool compares_text;       /* the text below is known to be short enough to send for that */
} Stage;

/* Takes what it can of an expression into the stage, and returns the rest, over the stage's scan columns. */
Node *stage_lift(Stage *stage, Node *expression);
/* The whole expression for the device, under the guard, with columns from below for what that cannot do. */
Node *stage_fuse(Stage *stage, Node *expression, Expr *guard);

/* Adds KappaFunctions to those of a kernel, unless they cannot share one. */
bool add_to_kernel(List **functions, List *added);

/* Adds a condition before the stage's other work, if all of it can run on the device. */
bool stage_add_filter(Stage *stage, Node *condition);
/* Adds all the source's remaining conditions, if that lets the cache stand in for it; otherwise none. */
bool stage_add_cached_filters(Stage *stage, const Plan *source, List *conditions);

static inline bool stage_is_empty(const Stage *stage) {
    return !stage->functions && !stage->lone_call;
}

#endif
