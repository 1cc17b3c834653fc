/*
 * Compilers take more than linear time over one long function. So once enough statements have been written, they
 * become a part: a lambda that is not inlined. The kernels of ordinary queries are too short to have one.
 */
#include "postgres.h"

#include "codegen/fusion.h"

#define PART_OPERATIONS 48

FusionPart fusion_start_part(const Fusion *fusion) {
    return (FusionPart){fusion->step->len, fusion->operations};
}

void fusion_end_part_if_long(Fusion *fusion, FusionPart *part) {
    char *statements;

    if (++fusion->operations - part->earlier_operations < PART_OPERATIONS)
        return;
    statements = pstrdup(fusion->step->data + part->start);
    fusion->step->len = part->start;
    fusion_add(fusion, "kappa::detail::run_apart([&] {");
    appendStringInfoString(fusion->step, statements);
    fusion_add(fusion, "});");
    pfree(statements);
    fusion->operations = part->earlier_operations;
    *part = fusion_start_part(fusion);
}
