/*
 * Files what the engine sends with the run that it is for. Any run's wait may do that, even during an abort, so
 * filing never throws. What may throw is left for the run's own calls.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "pool/run_state.h"

#define PAYLOAD_ALIGNMENT 64

dlist_head open_runs = DLIST_STATIC_INIT(open_runs);

static KappaRun *receiver; /* of the arriving message */
static Reply *arriving;
static KappaStatus refusal; /* why this process, and not the engine, broke off */

/* Numbers are unique in the process, so that a leader may join its own run. */
Job *job_create(KappaRun *run, bool is_awaited) {
    static int64 last_number;
    Job *job = MemoryContextAlloc(run->context, sizeof(Job));

    *job = (Job){.number = ++last_number, .is_awaited = is_awaited};
    dlist_push_tail(&run->jobs, &job->node);
    run->unanswered++;
    return job;
}

Job *job_find(KappaRun *run, int64 number) {
    dlist_iter iter;

    dlist_foreach (iter, &run->jobs)
        if (dlist_container(Job, node, iter.cur)->number == number)
            return dlist_container(Job, node, iter.cur);
    return NULL;
}

void job_free(Job *job) {
    dlist_delete(&job->node);
    if (job->output)
        pfree(job->output);
    if (job->error)
        pfree(job->error);
    pfree(job);
}

static void job_settle(KappaRun *run, Job *job) {
    job->is_answered = true;
    run->unanswered--;
    if (!job->is_awaited)
        job_free(job);
}

void job_lose(KappaRun *run, Job *job) {
    job->is_lost = true;
    job_settle(run, job);
}

static KappaRun *find_receiver(const KappaMessage *message) {
    bool is_answer = message->type == KAPPA_DONE || message->type == KAPPA_ERROR;
    dlist_iter iter;

    dlist_foreach (iter, &open_runs) {
        KappaRun *run = dlist_container(KappaRun, node, iter.cur);

        if (run->id == message->run && (is_answer ? job_find(run, message->job) != NULL : !run->is_joined))
            return run;
    }
    return NULL;
}

/* Users' code runs in the engine and may have damaged it, so nothing that it says is taken on trust. */
static bool has_sound_length(const KappaMessage *message) {
    int64 bytes = message->payload_bytes;

    if (bytes < 0 || bytes > (int64)(MaxAllocHugeSize / 2))
        return false;
    switch (message->type) {
    case KAPPA_OUTPUT:
    case KAPPA_NOTICE:
        return true;
    case KAPPA_DONE:
        return bytes == sizeof(KappaCounters);
    case KAPPA_ERROR:
        return bytes >= (int64)sizeof(KappaStatus);
    case KAPPA_CLOSED:
        return bytes == 0;
    default:
        return false;
    }
}

/* Returns false if the link cannot go on. */
bool replies_make_room(const KappaMessage *message, char **place) {
    *place = NULL;
    if (!has_sound_length(message)) {
        refusal = (KappaStatus){.is_set = 1, .sqlstate = "38000", .message = "the engine sent a damaged message"};
        return false;
    }
    if (!(receiver = find_receiver(message)))
        return true;
    arriving = MemoryContextAllocExtended(receiver->context, sizeof(Reply) + PAYLOAD_ALIGNMENT + message->payload_bytes,
                                          MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);
    if (!arriving) {
        refusal = (KappaStatus){.is_set = 1, .sqlstate = "53200", .message = "out of memory for the engine's output"};
        return false;
    }
    *place = (char *)TYPEALIGN(PAYLOAD_ALIGNMENT, arriving + 1);
    *arriving = (Reply){.type = message->type, .bytes = message->payload_bytes, .payload = *place};
    return true;
}

/* Returns whether the reply was kept. The engine may answer a failed job more than once. */
static bool file_with_job(KappaRun *run, const KappaMessage *message, Reply *reply) {
    Job *job = job_find(run, message->job);
    Reply **place;
    bool is_kept;

    if (!job || job->is_answered)
        return false;
    if (reply->type == KAPPA_DONE) {
        stats_note(run, (const KappaCounters *)reply->payload);
        run->flags |= message->flags;
        job_settle(run, job);
        return false;
    }
    place = reply->type == KAPPA_OUTPUT ? &job->output : run->is_table ? &run->error : &job->error;
    is_kept = *place == NULL;
    if (is_kept)
        *place = reply;
    if (reply->type == KAPPA_ERROR)
        job_settle(run, job);
    return is_kept;
}

void replies_accept(const KappaMessage *message) {
    KappaRun *run = receiver;
    Reply *reply = arriving;

    receiver = NULL;
    arriving = NULL;
    if (!run)
        return;
    run->is_closed_there |= reply->type == KAPPA_CLOSED;
    if (reply->type == KAPPA_NOTICE || (reply->type == KAPPA_OUTPUT && run->is_table))
        dlist_push_tail(&run->inbox, &reply->node);
    else if (reply->type == KAPPA_CLOSED || !file_with_job(run, message, reply))
        pfree(reply);
}

/* Takes the run out of open_runs. Its unanswered jobs are lost, and replies for it are dropped from now on. */
void replies_detach(KappaRun *run) {
    dlist_mutable_iter iter;

    if (!run->is_open)
        return;
    if (run == receiver) {
        link_skip_payload();
        if (arriving)
            pfree(arriving);
        receiver = NULL;
        arriving = NULL;
    }
    dlist_foreach_modify (iter, &run->jobs) {
        Job *job = dlist_container(Job, node, iter.cur);

        if (!job->is_answered)
            job_lose(run, job);
    }
    run->buffer = NO_BUFFER;
    run->is_open = false;
    dlist_delete(&run->node);
}

/* The engine has gone. A plain run with nothing unanswered loses nothing: it reopens on the next one. */
void replies_lost(const KappaStatus *why) {
    dlist_mutable_iter iter;

    dlist_foreach_modify (iter, &open_runs) {
        KappaRun *run = dlist_container(KappaRun, node, iter.cur);

        run->why_lost = refusal.is_set ? refusal : *why;
        run->is_lost = run->is_table;
        replies_detach(run);
    }
    refusal.is_set = 0;
}

/* Raises an error that the engine sent, or without one, the reason that the engine has gone. */
void reply_raise(KappaRun *run, const Reply *error) {
    /* A shutdown, or the error of the worker that had the engine ended, says more. */
    CHECK_FOR_INTERRUPTS();
    if (!error)
        report_failure(run->name, &run->why_lost, NULL, 0);
    report_failure(run->name, (const KappaStatus *)error->payload, error->payload + sizeof(KappaStatus),
                   error->bytes - (int64)sizeof(KappaStatus));
}

KappaOutput *reply_output(KappaRun *run, Reply *reply) {
    static const KappaColumn key_column = {.width = sizeof(KappaSpan), .is_variable = true};
    const KappaProgram *program = run->options.program;
    KappaChunk *chunk = reply ? (KappaChunk *)reply->payload : NULL;

    if (chunk && chunk_is_sound(chunk, reply->bytes, program->output_columns, program->shape.output_count)) {
        reply->output.chunk = chunk;
        if (!run->is_table)
            return &reply->output;
        reply->output.keys = (KappaChunk *)(reply->payload + chunk->bytes);
        if (chunk_is_sound(reply->output.keys, reply->bytes - chunk->bytes, &key_column, 1))
            return &reply->output;
    }
    link_retire();
    report_failure(run->name, &(KappaStatus){.sqlstate = "38000", .message = "the engine sent a damaged output"}, NULL,
                   0);
}

/* Hands on what has come for the run, and raises a table function's error. Only for the run's own calls. */
void replies_deliver(KappaRun *run) {
    stats_update(run);
    while (!dlist_is_empty(&run->inbox)) {
        Reply *reply = dlist_container(Reply, node, dlist_pop_head_node(&run->inbox));

        if (reply->type == KAPPA_OUTPUT && !run->error) {
            run->options.consume(reply_output(run, reply), run->options.context);
            continue;
        }
        if (reply->type == KAPPA_NOTICE)
            report_printed(reply->payload, reply->bytes);
        pfree(reply);
    }
    if (run->error || run->is_lost)
        reply_raise(run, run->error);
}
