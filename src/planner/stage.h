/* A stage is one fused program in the making, and what it needs from below. */
#ifndef KAPPA_STAGE_H
#define KAPPA_STAGE_H

#include "nodes/plannodes.h"

#include "functions/routine.h"

typedef struct Stage {
    const PlannedStmt *statement; /* for its subplans */
    struct Rewrite *rewrite;      /* in the batcher, as are the next two */
    Node *lone_call;              /* instead of fused functions: one call of any kind, as it was written */
    List *scan_columns;           /* Vars of the child, and expressions for the device */
    List *functions;              /* KappaFunction, fused so far */
    List *below;                  /* expressions for the input to compute, in their original terms */
    List *computed;               /* expressions that the input has anyway */
    List *filters;
    bool has_fallback;        /* if the kernel fails, PostgreSQL's own plan gives the answer */
    bool is_reduction;        /* so the kernel has no heap */
    bool takes_built_ins;     /* a condition is worth fusing even without a call */
    bool takes_routines;      /* so is one with a PL/pgSQL or SQL function, whatever it needs from below */
    bool compares_text;       /* the text below is short, or on the device already */
    bool reads_cache;         /* so even a wide column costs nothing to send */
    bool is_exact;            /* built-ins whose last bits may differ stay below */
    bool keeps_math;          /* and some did */
    bool uses_device_math;    /* or some were fused */
    bool needs_filtered_rows; /* something below might fail on a row that a filter would remove */
    bool has_unsafe_uniform;  /* whose error cannot be set aside until a row comes */
    bool is_trial;            /* which only asks for masks_with_call */
    bool masks_with_call;     /* something below is under a guard that holds a call */
} Stage;

/* For a mutator that passes one guard to all operands. */
typedef struct Visit {
    Stage *stage;
    Expr *guard;
} Visit;

/* One that can change without touching the original. */
Stage stage_copy(const Stage *stage);

/* The whole expression for the device, under the guard, with columns from below for what that cannot do. */
Node *stage_fuse(Stage *stage, Node *expression, Expr *guard);
/* Takes the expression's outermost calls into the kernel, if all of them can join it. */
bool stage_admit(Stage *stage, Node *expression);
Node *stage_fuse_admitted(Stage *stage, Node *expression, Expr *guard);
/* A cuda call, with its varying arguments fused or else as columns. */
Node *stage_call(Stage *stage, Node *call, Expr *guard, bool is_fused);
Node *stage_from_below(Stage *stage, Node *expression);

/* Adds a condition before the stage's other work, if all of it can run on the device. */
bool stage_add_filter(Stage *stage, Node *condition);

/* Whether a test of such a column of the heap costs less than sending it. */
bool is_wide_type(Oid type);

/* Adds KappaFunctions to those of a kernel, unless they cannot share one. */
bool add_to_kernel(List **functions, List *added);
bool add_routine_to_kernel(List **functions, const Routine *routine);
/* Returns the position, from 1. An equal expression is shared if that changes nothing. */
int add_once(List **list, Node *expression);

static inline bool stage_is_empty(const Stage *stage) {
    return !stage->functions && !stage->lone_call;
}

#endif
