#include "postgres.h"

#include "utils/guc.h"

#include "functions/cuda/modules.h"
#include "functions/cuda/slips.h"

/* A restore turns check_function_bodies off, and calls functions to fill indexes and materialized views. */
void refuse_certain_slips(const ScanResult *scanned) {
    for (const ScanSlip *slip = scanned->slips; slip; slip = slip->next)
        if (slip->level == SLIP_CERTAIN)
            report_in_source(check_function_bodies ? ERROR : WARNING, &slip->error);
}

/* A module's slips are reported when the module is created. */
void report_slips(Oid function, const ScanResult *scanned) {
    for (const ScanSlip *slip = scanned->slips; slip; slip = slip->next)
        if (slip->error.source->id == function)
            report_in_source(slip->level == SLIP_POSSIBLE ? NOTICE : ERROR, &slip->error);
}

static bool is_also_result(const KappaFunction *function, const KappaValue *argument) {
    ListCell *cell;

    foreach (cell, function->has_out_variables ? function->results : NIL)
        if (strcmp(((const KappaValue *)lfirst(cell))->name, argument->name) == 0)
            return true;
    return false;
}

/* A window function gets its NULLs even if it is STRICT. */
void report_unreachable_nulls(const KappaFunction *function) {
    ListCell *cell;

    foreach (cell, function->is_strict && !function->is_window ? function->arguments : NIL) {
        const KappaValue *argument = lfirst(cell);

        if (argument->is_nullable && !is_also_result(function, argument))
            ereport(NOTICE,
                    errmsg("function \"%s\" is STRICT, so its nullable argument \"%s\" is never NULL", function->name,
                           argument->name),
                    errdetail("PostgreSQL does not run a STRICT function if an argument is NULL."),
                    errhint("Remove STRICT to let the body see the NULL."));
    }
}
