#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/parsenodes.h"
#include "utils/lsyscache.h"

#include "planner/paths/windows/frames.h"
#include "functions/function.h"

#define FRAME_MODES (FRAMEOPTION_RANGE | FRAMEOPTION_ROWS | FRAMEOPTION_GROUPS)

static void check_frame(Oid function, int options) {
    /* A ready-made function's result depends on the rows up to its own, and a user's may depend on all. */
    bool is_ready_made = get_func_namespace(function) == get_namespace_oid("kappa", false);
    int end = is_ready_made ? FRAMEOPTION_END_CURRENT_ROW : FRAMEOPTION_END_UNBOUNDED_FOLLOWING;
    int frame = options & ~(FRAMEOPTION_NONDEFAULT | FRAMEOPTION_BETWEEN);

    if (frame == FRAMEOPTION_DEFAULTS || (frame & ~FRAME_MODES) == (FRAMEOPTION_START_UNBOUNDED_PRECEDING | end))
        return;
    ereport(
        ERROR, errcode(ERRCODE_WINDOWING_ERROR),
        errmsg("WINDOW function %s cannot be given this frame", get_func_name(function)),
        is_ready_made ? errdetail("It always works from the start of the partition to the current row.")
                      : errdetail("Its body always sees the whole partition."),
        errhint("Give it a window without a frame clause. Only aggregates, such as kappa.moments, follow a frame."));
}

void check_window_frame(const WindowFunc *call, List *windows) {
    ListCell *cell;

    if (call->winagg || !function_is_cuda(call->winfnoid))
        return;
    foreach (cell, windows)
        if (lfirst_node(WindowClause, cell)->winref == call->winref)
            check_frame(call->winfnoid, lfirst_node(WindowClause, cell)->frameOptions);
}
