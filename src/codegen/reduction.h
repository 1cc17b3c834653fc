/* The programs of an aggregation. */
#ifndef KAPPA_REDUCTION_H
#define KAPPA_REDUCTION_H

#include "codegen/program.h"
#include "functions/aggregate.h"

/* A group's states follow a lock of this size, in the output's last column. */
#define CELL_HEADER_BYTES 8

/* Expressions are as for program_for_projection. */
typedef struct ReductionRequest {
    List *inputs; /* KappaValue */
    List *filters;
    List *keys;        /* Expr */
    int compared_keys; /* the others are only carried along, from any one row of the group */
    List *calls;       /* Aggref */
    List *aggregates;  /* KappaAggregate, for each call */
} ReductionRequest;

/* The output has a row for each group: its keys, and then its cell. Sets each aggregate's cell_offset. */
KappaProgram *program_for_reduction(const ReductionRequest *request, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                    void *context);

/*
 * A map from the reduction's output to the keys, and then each aggregate's value. It reads no uniforms. Each group must
 * be whole, and aggregate_finishes_on_device must hold for each aggregate.
 */
KappaProgram *program_for_finishing(const ReductionRequest *request, const KappaProgram *reduction);

#endif
