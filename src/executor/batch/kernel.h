/* The device's side of one pass of a KappaScan: its program, and what goes into and comes out of it. */
#ifndef KAPPA_KERNEL_H
#define KAPPA_KERNEL_H

#include "columns/builder.h"
#include "rows/reader.h"
#include "columns/unpack.h"
#include "executor/nodes.h"

typedef struct Kernel {
    KappaProgram *program;
    KappaChunk *uniforms;
    ChunkBuilder *builder;
    Unpacker *unpacker;
    bool returns_plain_numbers;

    /* A lone call that is not fused gets only the rows that it must run for. */
    bool selects_rows;
    bool skips_all;
    int guard_column; /* -1 without a guard */
    List *strict_columns;
} Kernel;

Kernel *kernel_create(CustomScanState *node, List *expressions);
/* Tells the reader which columns the kernel will want, before there is a row to make it for. */
void kernel_allow_cache(const CustomScan *plan, List *expressions, Reader *reader);
bool kernel_wants_row(const Kernel *kernel, const Batch *batch, int row);

#endif
