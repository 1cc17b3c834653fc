#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "storage/ipc.h"
#include "tcop/utility.h"

#include "client/run_state.h"
#include "client/scope.h"
#include "compat.h"

const Scope *innermost_scope;
int scope_depth;

static int lease_depth; /* of the outermost scope that has used the lease */

static ExecutorStart_hook_type next_executor_start;
static ExecutorRun_hook_type next_executor_run;
static ExecutorFinish_hook_type next_executor_finish;
static ProcessUtility_hook_type next_process_utility;

/* Waiting can close any run, so loops over them start afresh each time. */
static KappaRun *find_run(bool (*matches)(const KappaRun *run, uint32 argument), uint32 argument) {
    dlist_iter iter;

    dlist_foreach (iter, &open_runs)
        if (matches(dlist_container(KappaRun, node, iter.cur), argument))
            return dlist_container(KappaRun, node, iter.cur);
    return NULL;
}

static bool is_within(const KappaRun *run, uint32 depth) {
    return run->depth >= (int)depth;
}

static bool is_plain(const KappaRun *run, uint32 unused) {
    return !run->is_table;
}

/* An engine that has had no chunk may not have answered the opening yet, and nobody waits for that. */
static bool is_idle(const KappaRun *run, uint32 unused) {
    dlist_iter iter;

    dlist_foreach (iter, unconstify(dlist_head *, &run->jobs)) {
        const Job *job = dlist_container(Job, node, iter.cur);

        if (job->is_awaited && !job->is_answered)
            return false;
    }
    return !run->is_table && run->buffer == KAPPA_NO_BUFFER && !run->local_chunk;
}

static bool is_outer_and_busy(const KappaRun *run, uint32 subtransaction) {
    return !run->is_table && run->unanswered > 0 && !slot_is_shared(lease.slots[run->section.first]) &&
           (run->depth < scope_depth || run->subtransaction != subtransaction);
}

static bool is_aborted(const KappaRun *run, uint32 subtransaction) {
    return run->depth > scope_depth || run->subtransaction >= subtransaction;
}

static void close_runs(bool (*matches)(const KappaRun *run, uint32 argument), uint32 argument) {
    for (KappaRun *run; (run = find_run(matches, argument));) {
        run_drain(run);
        run_close(run);
    }
}

/* Gives up the engines past the last that an open run has; all of them, if none is open. */
void scope_release_unused(void) {
    int count = 0;
    dlist_iter iter;

    dlist_foreach (iter, &open_runs) {
        Section section = dlist_container(KappaRun, node, iter.cur)->section;

        count = Max(count, section.first + section.count);
    }
    links_check();
    lease_shrink(count);
    parking_begin();
}

static void end_activity_if_idle(void) {
    if (scope_depth == 0 && dlist_is_empty(&open_runs))
        activity_end();
}

/* With InvalidSubTransactionId, abandons everything. Never throws. */
static void abandon_runs(SubTransactionId subtransaction) {
    for (KappaRun *run; (run = find_run(is_aborted, subtransaction));)
        run_abandon(run);
    scope_release_unused();
    activity_note_abort();
    end_activity_if_idle();
}

static void abandon_at_exit(int code, Datum argument) {
    scope_depth = 0;
    abandon_runs(InvalidSubTransactionId);
}

/* Keeps only the engines that hold a table function's state. Plain runs reopen when they are next used. */
void scope_shed_engines(void) {
    close_runs(is_plain, 0);
    scope_release_unused();
}

/* A process that waits holds as little as it can, or two could each wait for what the other has. */
static Section lease_for(const KappaRun *run) {
    Demand demand = run->options.only_device ? (Demand){1, {run->options.only_device}, run->owner}
                                             : devices_require(run->owner, activity_wait_event());
    Section section = lease_find(&demand);

    if (section.count > 0 && parking_end(section))
        return section;
    if (lease_has_lost_slots())
        scope_shed_engines();
    if ((section = lease_try(&demand)).count > 0)
        return section;
    if (lease.count > 0)
        scope_shed_engines();
    activity_enter(PHASE_QUEUED, NULL);
    section = lease_acquire(&demand, activity_wait_event());
    activity_enter(PHASE_STARTING, NULL);
    return section;
}

/* Before engines are leased for the scope at this depth. */
void scope_expect_lease(int depth) {
    static bool has_exit_callback;

    if (!has_exit_callback)
        on_shmem_exit(abandon_at_exit, 0);
    has_exit_callback = true;
    lease_depth = lease.count == 0 ? depth : Min(lease_depth, depth);
}

/* Sees to engines for a run that is about to open: the leader's for a joined one, and else those of kappa.device. */
void scope_lease(KappaRun *run) {
    scope_expect_lease(run->depth);
    if (run->is_open)
        return;
    if (!run->is_joined)
        run->owner = run_owner_now(run);
    run->section = run->is_joined ? lease_join(&run->invited_to, run->owner) : lease_for(run);
    parking_end(run->section);
}

/* An inner error may be caught, and yet cost the engine. The outer runs then must have nothing left on it. */
void scope_drain_outer_runs(const KappaRun *run) {
    for (KappaRun *outer; !run->is_joined && (outer = find_run(is_outer_and_busy, GetCurrentSubTransactionId()));)
        run_drain(outer);
}

/* Outside any scope, as in the planner, nothing would end the lease later. */
void scope_release_if_idle(void) {
    if (lease.count == 0 || (scope_depth > 0 && lease_depth > 0))
        return;
    if (scope_depth == 0)
        close_runs(is_idle, 0);
    if (dlist_is_empty(&open_runs))
        scope_release_unused();
    end_activity_if_idle();
}

static inline void end_scope(void) {
    if (lease.count == 0)
        return;
    close_runs(is_within, scope_depth);
    if (dlist_is_empty(&open_runs) && (lease_depth >= scope_depth || lease_depth == 0))
        scope_release_unused();
}

/* After an error only the scope and the role are put back; the abort that follows does the rest. */
#define IN_SCOPE(query, count, role, call)                                                                             \
    do {                                                                                                               \
        const Scope scope = {query, count, innermost_scope};                                                           \
        Oid outer_role = executor_role;                                                                                \
                                                                                                                       \
        executor_role = (role);                                                                                        \
        innermost_scope = &scope;                                                                                      \
        scope_depth++;                                                                                                 \
        PG_TRY();                                                                                                      \
        {                                                                                                              \
            call;                                                                                                      \
            end_scope();                                                                                               \
        }                                                                                                              \
        PG_FINALLY();                                                                                                  \
        {                                                                                                              \
            innermost_scope = scope.outer;                                                                             \
            scope_depth--;                                                                                             \
            executor_role = outer_role;                                                                                \
        }                                                                                                              \
        PG_END_TRY();                                                                                                  \
        end_activity_if_idle();                                                                                        \
    } while (0)

pg_attribute_hot static void executor_start(QueryDesc *query, int flags) {
    next_executor_start(query, flags);
    owner_note_executor(query);
}

pg_attribute_hot static void executor_run(EXECUTOR_RUN_PARAMETERS) {
    IN_SCOPE(query, count, owner_of_executor(query), next_executor_run(EXECUTOR_RUN_ARGUMENTS));
}

static void finish_in_scope(QueryDesc *query) {
    IN_SCOPE(query, 0, owner_of_executor(query), next_executor_finish(query));
}

pg_attribute_hot static void executor_finish(QueryDesc *query) {
    if (has_work_to_finish(query) || lease.count > 0)
        finish_in_scope(query);
    else
        next_executor_finish(query);
}

static void process_utility(PlannedStmt *statement, const char *text, bool is_read_only, ProcessUtilityContext context,
                            ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
                            QueryCompletion *completion) {
    if (IsA(statement->utilityStmt, CreateExtensionStmt))
        devices_note_message_level();
    IN_SCOPE(
        NULL, 0, executor_role,
        next_process_utility(statement, text, is_read_only, context, parameters, environment, destination, completion));
}

pg_attribute_hot static void end_transaction(XactEvent event, void *argument) {
    bool is_abort = event == XACT_EVENT_ABORT || event == XACT_EVENT_PARALLEL_ABORT;
    bool is_commit = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PARALLEL_PRE_COMMIT;

    if (is_abort)
        abandon_runs(InvalidSubTransactionId);
    else if (is_commit || event == XACT_EVENT_PRE_PREPARE)
        end_scope();
    end_activity_if_idle();
}

static void end_subtransaction(SubXactEvent event, SubTransactionId own, SubTransactionId parent, void *argument) {
    if (event == SUBXACT_EVENT_ABORT_SUB)
        abandon_runs(own);
}

void scope_init(void) {
    next_executor_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
    ExecutorStart_hook = executor_start;
    next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
    ExecutorRun_hook = executor_run;
    next_executor_finish = ExecutorFinish_hook ? ExecutorFinish_hook : standard_ExecutorFinish;
    ExecutorFinish_hook = executor_finish;
    next_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = process_utility;
    RegisterXactCallback(end_transaction, NULL);
    RegisterSubXactCallback(end_subtransaction, NULL);
}
