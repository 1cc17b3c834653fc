/* An aggregate as the device runs it: a state of fixed size, which rows are added to and other states merged into. */
#ifndef KAPPA_AGGREGATE_DEFINITION_H
#define KAPPA_AGGREGATE_DEFINITION_H

#include "fmgr.h"

#include "functions/function.h"

/* States live in each thread's registers or stack, so those of one kernel have at most this many bytes together. */
#define MAX_STATE_BYTES 4096

/* Text in a state: a byte for its size, and room for the longest. */
#define KEPT_TEXT_BYTES 64
/* The first word of the state of a text's min or max, if it has only the start of the value. */
#define TEXT_IS_CUT 2

/* The structs in kappa/sql/ that src/codegen/aggregate.c names. Calls with one kind and equal arguments share one. */
typedef enum StateKind {
    STATE_COUNT,
    STATE_PAIR_COUNT,
    STATE_INTEGER_SUM,
    STATE_INTEGER_MOMENTS,
    STATE_FLOAT_SUM,
    STATE_FLOAT_MOMENTS,
    STATE_COVARIANCE,
    STATE_NUMERIC_SUM,
    STATE_NUMERIC_MOMENTS,
    STATE_INTERVAL_SUM,
    STATE_BIT_AND,
    STATE_BIT_OR,
    STATE_BIT_XOR,
    STATE_LEAST,
    STATE_GREATEST,
    STATE_LEAST_TEXT,
    STATE_GREATEST_TEXT,
    STATE_FIRST,
    STATE_LAST,
    STATE_USER
} StateKind;

typedef struct KappaAggregate {
    Oid oid;
    const char *name;
    StateKind kind;
    int state_bytes; /* a multiple of 8 */
    int cell_offset; /* of the state in a group's cell, which aggregates may share; program_for_reduction sets it */

    /* A state gives a value of this type, and a user's final function, if there is one, makes the result from that. */
    Oid value_type;
    Oid final_function;
    bool final_takes_arguments;
    Oid builtin_final;    /* the final function of a built-in aggregate, which kappa stands in for */
    bool needs_fallback;  /* it fails for some values that PostgreSQL takes */
    bool has_tally;       /* its states can be merged without a lock */
    bool depends_on_call; /* on its types or its collation, so that only a call describes it fully */
    KappaType *type;      /* of the value, where the state keeps one */
    bool has_float_time;  /* for kappa.first and kappa.last */

    /* Users' aggregates */
    Oid step;
    Oid combine;        /* InvalidOid if one thread must add all the rows of a group */
    bool is_translated; /* its SFUNC is a routine */
    Oid collation;      /* in which that is called */
    FmgrInfo *combine_call;
    List *functions;      /* KappaFunction: those of the two that are written in cuda */
    const char *initial;  /* INITCOND as the state holds it, or NULL */
    int value_bytes;      /* of that */
    KappaArraySpan shape; /* if it is an array */
} KappaAggregate;

#endif
