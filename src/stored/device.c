/*
 * PostgreSQL does not tell a function whether it is computing an index entry. So kappa.stored_device is the rule, and
 * kappa.device the exception: it holds inside a statement that is known to have nothing to do with stored expressions.
 * Autovacuum, logical replication and the checks at COMMIT run in no such statement.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/plancache.h"

#include "client/scope.h"
#include "compat.h"
#include "settings.h"
#include "stored/catalog.h"
#include "stored/device.h"
#include "stored/reach.h"
#include "stored/uses.h"
#include "types/builtins.h"

/* A call of the planner, the executor or a utility command that has not returned yet. */
typedef struct Frame {
    Reach reach;
    bool is_utility;
    bool is_planning;
    bool is_exact;
    List *functions; /* while planning: those that the query may call */
    /* As things stood when it began. */
    const ErrorContextCallback *error_context;
    bool is_restricted;
    int trigger_depth; /* only for a utility command */
} Frame;

static const Frame *innermost;
static bool has_session_plans; /* a function's cached plan may be batched, or hold a constant from another device */

static planner_hook_type next_planner;
static ExecutorStart_hook_type next_executor_start;
static ExecutorRun_hook_type next_executor_run;
static ExecutorFinish_hook_type next_executor_finish;
static ProcessUtility_hook_type next_process_utility;

/* Every procedural language, and whatever reads a value from text, adds to an error's context. So does Bind. */
static bool is_inside_function(const ErrorContextCallback *since) {
    for (const ErrorContextCallback *context = error_context_stack; context && context != since;
         context = context->previous)
        if (context->callback != ParamsErrorCallback)
            return true;
    return false;
}

static int trigger_depth(void) {
    LOCAL_FCINFO(no_arguments, 0);

    return DatumGetInt32(pg_trigger_depth(no_arguments));
}

/*
 * Whether a stored expression may have led here. Functions such as brin_summarize_new_values evaluate an index's in a
 * restricted operation, and a COMMIT in a procedure checks deferred constraints in a trigger.
 */
static inline bool may_serve_stored_expression(void) {
    if (kappa_is_storing)
        return true;
    if (!innermost)
        return is_inside_function(NULL);
    return (innermost->reach == REACH_WRAPPERS && is_inside_function(innermost->error_context)) ||
           (InSecurityRestrictedOperation() && !innermost->is_restricted) ||
           (innermost->is_utility && trigger_depth() > innermost->trigger_depth);
}

static inline void enter(Frame *frame) {
    kappa_is_storing = frame->reach == REACH_ALL || may_serve_stored_expression();
    plan_must_be_exact = frame->is_planning && (kappa_is_storing || frame->is_exact);
    frame->error_context = error_context_stack;
    frame->is_restricted |= InSecurityRestrictedOperation();
    innermost = frame;
    if (has_session_plans && (kappa_is_storing || frame->reach != REACH_NOTHING)) {
        has_session_plans = false;
        ResetPlanCache();
    }
}

#define IN_FRAME(frame, call)                                                                                          \
    do {                                                                                                               \
        const Frame *outer = innermost;                                                                                \
        bool was_storing = kappa_is_storing;                                                                           \
        bool was_exact = plan_must_be_exact;                                                                           \
                                                                                                                       \
        PG_TRY();                                                                                                      \
        {                                                                                                              \
            enter(frame);                                                                                              \
            call;                                                                                                      \
        }                                                                                                              \
        PG_FINALLY();                                                                                                  \
        {                                                                                                              \
            innermost = outer;                                                                                         \
            kappa_is_storing = was_storing;                                                                            \
            plan_must_be_exact = was_exact;                                                                            \
        }                                                                                                              \
        PG_END_TRY();                                                                                                  \
    } while (0)

/* The device adds floats in an order that depends on kappa.chunk_rows and on chance. PostgreSQL adds them in turn. */
static PlannedStmt *plan_unbatched(Query *query, const char *text, int options, ParamListInfo parameters) {
    int level = NewGUCNestLevel();
    PlannedStmt *statement;

    set_config_option("kappa.enable_batching", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    statement = next_planner(query, text, options, parameters);
    AtEOXact_GUC(true, level);
    return statement;
}

pg_attribute_hot static PlannedStmt *plan_in_frame(Frame *frame, planner_hook_type plan, Query *query, const char *text,
                                                   int options, ParamListInfo parameters) {
    PlannedStmt *volatile statement = NULL;

    IN_FRAME(frame, statement = plan(query, text, options, parameters));
    return statement;
}

pg_attribute_hot static PlannedStmt *plan_query(Query *query, const char *text, int options, ParamListInfo parameters) {
    bool has_stored = has_stored_functions();
    QueryUse use = has_stored ? query_use(query) : (QueryUse){0};
    Frame frame = {.reach = use.reach, .is_planning = true, .functions = use.functions};
    planner_hook_type plan = next_planner;
    PlannedStmt *statement;

    /* A function's query is planned once, perhaps for an ordinary caller, and may later serve a stored expression. */
    if (has_stored && is_inside_function(NULL) && have_common_oid(use.functions, all_stored_functions())) {
        frame.is_exact = true;
        if (have_common_oid(use.functions, domain_functions()))
            frame.reach = REACH_ALL;
        if (frame.reach != REACH_ALL && !may_serve_stored_expression())
            has_session_plans |= use.aggregates_values || strcmp(kappa_device, kappa_stored_device) != 0;
        else if (use.aggregates_values)
            plan = plan_unbatched;
    }
    statement = plan_in_frame(&frame, plan, query, text, options, parameters);
    if (has_stored)
        plan_note_reach(statement, frame.reach);
    return statement;
}

pg_attribute_hot static void executor_start(QueryDesc *query, int flags) {
    Frame frame = {reach_of_plan(query->plannedstmt)};

    IN_FRAME(&frame, next_executor_start(query, flags));
}

pg_attribute_hot static void executor_run(EXECUTOR_RUN_PARAMETERS) {
    Frame frame = {reach_of_plan(query->plannedstmt)};

    IN_FRAME(&frame, next_executor_run(EXECUTOR_RUN_ARGUMENTS));
}

static void finish_in_frame(QueryDesc *query) {
    Frame frame = {reach_of_plan(query->plannedstmt)};

    IN_FRAME(&frame, next_executor_finish(query));
}

pg_attribute_hot static void executor_finish(QueryDesc *query) {
    if (has_work_to_finish(query))
        finish_in_frame(query);
    else
        next_executor_finish(query);
}

/* The commands that are named here evaluate no stored expression, unless through a statement that is judged in turn. */
static Reach reach_of_command(const Node *command) {
    switch (nodeTag(command)) {
    case T_CallStmt:
    case T_CreateExtensionStmt:
    case T_CreateFunctionStmt:
    case T_CreateTableAsStmt:
    case T_DeclareCursorStmt:
    case T_DefineStmt:
    case T_DoStmt:
    case T_ExecuteStmt:
    case T_ExplainStmt:
    case T_FetchStmt:
    case T_TransactionStmt:
        return REACH_NOTHING;
    case T_CopyStmt:
        return ((const CopyStmt *)command)->is_from ? REACH_ALL : REACH_NOTHING;
    case T_RefreshMatViewStmt:
        return reach_of_writing(
            list_make1_oid(RangeVarGetRelid(((const RefreshMatViewStmt *)command)->relation, NoLock, true)));
    default:
        return REACH_ALL;
    }
}

static void process_utility(PlannedStmt *statement, const char *text, bool is_read_only, ProcessUtilityContext context,
                            ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
                            QueryCompletion *completion) {
    const Node *command = statement->utilityStmt;
    /* A materialized view's own query runs in a restricted operation too. */
    Frame frame = {.reach = reach_of_command(command),
                   .is_utility = true,
                   .is_restricted =
                       IsA(command, RefreshMatViewStmt) || IsA(command, CreateTableAsStmt) || IsA(command, ExplainStmt),
                   .trigger_depth = trigger_depth()};

    IN_FRAME(&frame, next_process_utility(statement, text, is_read_only, context, parameters, environment, destination,
                                          completion));
}

static bool find_domain_value(Node *node, void *unused) {
    return node && (IsA(node, CoerceToDomainValue) || expression_tree_walker(node, find_domain_value, NULL));
}

static bool has_only_constants(const Node *call) {
    List *arguments = call && IsA(call, FuncExpr) ? ((const FuncExpr *)call)->args : NIL;

    for (int i = 0; i < list_length(arguments); i++)
        if (!IsA(list_nth(arguments, i), Const))
            return false;
    return call && IsA(call, FuncExpr);
}

/*
 * Any statement can be the first to load a stored expression, whose constant calls are then folded for the rest of the
 * session. Any can also check a domain, as json_populate_record does.
 */
static bool serves_catalog(Oid function, Node *call) {
    if (!list_member_oid(all_stored_functions(), function))
        return false;
    if (innermost->is_planning ? !list_member_oid(innermost->functions, function) : has_only_constants(call))
        return true;
    return list_member_oid(domain_functions(), function) && (is_inside_function(NULL) || find_domain_value(call, NULL));
}

bool call_is_stored(FunctionCallInfo fcinfo) {
    return !innermost || may_serve_stored_expression() ||
           serves_catalog(fcinfo->flinfo->fn_oid, fcinfo->flinfo->fn_expr);
}

/* These hooks must be outside kappa's others, so that a plan is rewritten and a lease is taken within a frame. */
void stored_device_init(void) {
    next_planner = planner_hook ? planner_hook : standard_planner;
    planner_hook = plan_query;
    next_executor_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
    ExecutorStart_hook = executor_start;
    next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
    ExecutorRun_hook = executor_run;
    next_executor_finish = ExecutorFinish_hook ? ExecutorFinish_hook : standard_ExecutorFinish;
    ExecutorFinish_hook = executor_finish;
    next_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = process_utility;
}
