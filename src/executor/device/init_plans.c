/* A KappaPlan needs its parameters before the first row, while PostgreSQL runs a subquery only if a row needs it. */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/nodeSubplan.h"

#include "executor/attempt.h"
#include "executor/device/state.h"
#include "executor/hazards.h"

typedef struct InitPlanRun {
    SubPlanState *subquery;
    ExprContext *context;
} InitPlanRun;

static void run_init_plan(void *run) {
    ExecSetParamPlan(((InitPlanRun *)run)->subquery, ((InitPlanRun *)run)->context);
}

static bool may_run_ahead(PlanState *plan, bool must_start_again) {
    const char *reason;

    return plan_hazard(&(Lookout){plan, .is_rescanned = must_start_again, .minds_lookups = true}, &reason) !=
           HAZARD_UNSAFE;
}

/* Its fallback may read a CTE, which must not be left half done. So it tries the device alone first. */
static bool may_try_device(PlanState *plan) {
    ListCell *cell;

    if (!is_custom(plan->plan, &kappa_plan_methods) || plan->chgParam || ((DevicePlanState *)plan)->has_run)
        return false;
    foreach (cell, ((DevicePlanState *)plan)->sources)
        if (!may_run_ahead(lfirst(cell), true))
            return false;
    return ((DevicePlanState *)plan)->is_plain;
}

static void try_device(void *plan) {
    run_pass(plan);
}

/* A parameter has no value while its subquery is pending, so the error waits in that place. */
static TupleTableSlot *fail_again(PlanState *plan) {
    const ParamExecData *parameter = plan->state->es_param_exec_vals;

    while (!parameter->execPlan || ((SubPlanState *)parameter->execPlan)->planstate != plan)
        parameter++;
    raise_deferred((ErrorData *)DatumGetPointer(parameter->value));
    pg_unreachable();
}

/* A Sort or a hash table cannot start again after an error. Without parameters it would only repeat that error. */
static const char *leave_to_fallback(SubPlanState *subquery, ParamExecData *values, ErrorData *certain_error) {
    ListCell *cell;

    if (certain_error)
        ExecSetExecProcNode(subquery->planstate, fail_again);
    else
        ExecReScan(subquery->planstate);
    foreach (cell, subquery->subplan->setParam)
        values[lfirst_int(cell)] = (ParamExecData){subquery, PointerGetDatum(certain_error)};
    return "a subquery has failed";
}

static const char *run_ahead(SubPlanState *subquery, const PlanState *reader) {
    PlanState *plan = subquery->planstate;
    ParamExecData *values = reader->state->es_param_exec_vals;
    bool is_correlated = !bms_is_empty(plan->plan->extParam);
    MemoryContext outer;
    ErrorData *error;

    if (plan->ExecProcNodeReal == fail_again)
        return "a subquery has failed";
    if (may_try_device(plan) && attempt_work(try_device, plan, plan))
        return leave_to_fallback(subquery, values, NULL);
    if (!may_run_ahead(plan, is_correlated))
        return "a subquery must not run before a row needs it";
    outer = MemoryContextSwitchTo(reader->state->es_query_cxt);
    error = attempt_work(run_init_plan, &(InitPlanRun){subquery, reader->ps_ExprContext}, plan);
    MemoryContextSwitchTo(outer);
    return error ? leave_to_fallback(subquery, values, is_correlated ? NULL : error) : NULL;
}

const char *run_init_plans(DevicePlanState *state) {
    ParamExecData *values = state->node.ss.ps.state->es_param_exec_vals;
    ListCell *cell;

    foreach (cell, plan_of(state)->custom_exprs) {
        const Param *parameter = lfirst(cell);
        SubPlanState *subquery = parameter->paramkind == PARAM_EXEC ? values[parameter->paramid].execPlan : NULL;
        const char *reason = subquery ? run_ahead(subquery, &state->node.ss.ps) : NULL;

        if (reason)
            return reason;
    }
    return NULL;
}
