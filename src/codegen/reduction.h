/* The program of a KappaAgg. */
#ifndef KAPPA_REDUCTION_H
#define KAPPA_REDUCTION_H

#include "functions/aggregate.h"

/* A group's states follow a lock of this size, in the output's last column. */
#define CELL_HEADER_BYTES 8

/* Expressions are as for program_for_expressions, and a Var's number is its column in the input, from 1. */
typedef struct ReductionRequest {
    List *inputs; /* KappaValue */
    List *filters;
    List *keys;        /* Expr */
    int compared_keys; /* the others are only carried along, from any one row of the group */
    List *calls;       /* Aggref */
    List *aggregates;  /* KappaAggregate, for each call */
} ReductionRequest;

/* The output has a row for each group: its keys, and then its cell. */
KappaProgram *program_for_reduction(const ReductionRequest *request, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                    void *context);

#endif
