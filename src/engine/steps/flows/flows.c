/* A table function's tasks, side tables and rows to be sorted, and when a backend may send more. */
#include "engine/steps/sort/radix.h"
#include "engine/steps/sort/sort.h"
#include "engine/steps/flows/state.h"

/* Past this much waiting for a lane, backends wait too; past this much parked, flows run what they have. */
#define BACKLOG_BYTES MEGABYTES(64)

Table *table_create(Run *run) {
    Table *table = allocate_zeroed(sizeof(Table));

    pthread_mutex_init(&table->lock, NULL);
    table->backlog_limit = MIN(BACKLOG_BYTES, run->open.memory_limit / 8);
    gather_prepare(run->open.compile_cache_bytes);
    if (run->open.sort.key_count > 0)
        radix_prepare(run->open.compile_cache_bytes);
    return table;
}

/* Answers the backends that need wait no longer. Needs the lock. */
static void answer_tickets(Run *run) {
    Table *table = run->table;
    const Flow *only = run->open.is_partitioned ? NULL : table->flows.first;
    int flags = table->is_too_large ? KAPPA_TOO_LARGE : 0;

    if (table->queued_tasks == 0 ||
        LOAD(run->block_bytes) - table->parked_bytes - table->side_bytes <= table->backlog_limit) {
        for (size_t i = 0; i < table->held_tickets.size / sizeof(Ticket); i++)
            run_answer(run, ((Ticket *)table->held_tickets.data)[i],
                       only && LOAD(only->is_done) ? KAPPA_STOPPED : flags);
        table->held_tickets.size = 0;
    }
    if (table->queued_tasks == 0 && table->finish.connection) {
        run_answer(run, table->finish, table->again ? KAPPA_AGAIN : flags);
        table->finish.connection = NULL;
        table->again = false;
    }
}

static void perform(Task *base, Lane *lane) {
    TableTask *task = (TableTask *)base;
    Run *run = task->run;
    Table *table = run->table;

    if (!LOAD(run->is_over))
        task->work(task, lane);
    run_note_failure(run, lane);
    pieces_free(run, lane, &task->pieces);
    pthread_mutex_lock(&table->lock);
    if (--table->queued_tasks == 0) {
        for (size_t i = 0; i < table->afterwards.size / sizeof(Job); i++)
            ((Job *)table->afterwards.data)[i].work(run, lane, ((Job *)table->afterwards.data)[i].context);
        table->afterwards.size = 0;
    }
    answer_tickets(run);
    pthread_mutex_unlock(&table->lock);
    free(task->segments);
    free(task);
    run_release(run, lane);
}

void table_queue(Run *run, int lane, TableTask task) {
    task.task.perform = perform;
    task.run = run_hold(run);
    run->table->queued_tasks++;
    lanes_submit(run->lanes, lane, duplicate(&task, sizeof(task)));
}

static void run_job(TableTask *task, Lane *lane) {
    task->job.work(task->run, lane, task->job.context);
}

void table_submit(Run *run, int lane, TableWork work, void *context) {
    pthread_mutex_lock(&run->table->lock);
    table_queue(run, lane, (TableTask){.work = run_job, .job = {work, context}});
    pthread_mutex_unlock(&run->table->lock);
}

void table_after_tasks(Run *run, TableWork work, void *context) {
    pthread_mutex_lock(&run->table->lock);
    bytes_add(&run->table->afterwards, &(Job){work, context}, sizeof(Job));
    pthread_mutex_unlock(&run->table->lock);
}

KappaFrame table_frame(const Run *run, const Block *block, int64_t first, int64_t count) {
    const Table *table = run->table;
    KappaFrame frame = {.inputs = {(KappaChunk *)block->memory}, .first = first, .count = count};

    for (int i = 1; i < KAPPA_MAX_INPUTS && table->sides[i]; i++)
        frame.inputs[i] = (KappaChunk *)table->sides[i]->memory;
    return frame;
}

void table_call_body(Run *run, Lane *lane, Flow *flow, const Block *block, const KappaChunk *keys, bool is_last) {
    const Table *table = run->table;
    KappaHostCall call = {.flow = &flow->state,
                          .chunk_offset = flow->offset,
                          .pass = flow->pass,
                          .first_chunk = flow->offset == 0,
                          .last_chunk = is_last};

    for (int i = 0; i < KAPPA_MAX_INPUTS && (i == 0 || table->sides[i]); i++) {
        call.headers[i] = (i == 0 ? block : table->sides[i])->header;
        call.inputs[i] = (i == 0 ? block : table->sides[i])->memory;
    }
    ADD(run->counters.chunks, 1);
    host_call(run, lane, &call, 0, keys);
    flow->offset = is_last ? 0 : flow->offset + block->header->rows;
    flow->wants_again |= call.again;
    if (call.stop || (is_last && !flow->wants_again)) {
        STORE(flow->is_done, true);
        host_end_flow(run, lane, &flow->state);
        report_categories_done(run, 1);
    } else if (is_last) {
        flow->pass++;
        flow->wants_again = false;
    }
}

static void run_sorted(TableTask *task, Lane *lane) {
    Run *run = task->run;
    Sorted *sorted;

    run_start_work(run, lane);
    sorted = sort_pieces(run, lane, run->table->shapes[0], &task->pieces);
    run_stop_timer(run, lane);
    run_await_work(run, lane);
    if (!sorted)
        return;
    ADD(run->counters.categories, sorted->partition_count);
    sizes_send(run, sorted->starts, sorted->partition_count);
    partitions_run(run, lane, sorted);
}

/* Keeps a chunk for the sort, unless that would no longer fit beside the side tables. */
static void collect(Run *run, Lane *lane, Block *block) {
    Table *table = run->table;
    const KappaChunk *header = block->header;
    KappaHeapRange *heaps = allocate_zeroed((size_t)variable_columns(header) * sizeof(KappaHeapRange));

    for (int i = 0, heap_index = 0; i < header->column_count; i++)
        if (KAPPA_COLUMNS(header)[i].is_variable)
            heaps[heap_index++].end = KAPPA_COLUMNS(header)[i].heap_bytes;
    pieces_add(&table->collected, piece_create(block, 0, header->rows, heaps));
    table->collected_bytes += header->bytes;
    table->is_too_large |= !sort_fits(&run->open.sort, (double)table->collected_bytes, (double)table->collected.rows,
                                      run->open.memory_limit - table->side_bytes);
    if (table->is_too_large)
        pieces_free(run, lane, &table->collected);
    free(heaps);
}

/* Side tables come first, so they are complete when the first input starts. */
static void gather_sides(Run *run, Lane *lane) {
    Table *table = run->table;

    for (int i = 1; i < KAPPA_MAX_INPUTS && table->shapes[i]; i++) {
        table->sides[i] = gather(run, lane, table->shapes[i], &table->side_pieces[i]);
        table->side_bytes += table->sides[i] ? table->sides[i]->header->bytes : 0;
        pieces_free(run, lane, &table->side_pieces[i]);
    }
    run_note_failure(run, lane);
}

/* Takes over the block and the ticket. Every input brings at least one chunk, if only an empty one. */
void table_chunk(Run *run, Lane *lane, int input, Block *block, const KappaChunk *segments, Ticket ticket) {
    Table *table = run->table;

    limits_note_input(run, block->header);
    pthread_mutex_lock(&table->lock);
    if (!table->shapes[input]) {
        table->shapes[input] = header_copy(block->header);
        if (input == 0)
            gather_sides(run, lane);
    }
    if (input == 0 && run->open.sort.is_wanted)
        collect(run, lane, block);
    else
        segments_add(run, input, block, segments);
    if (table->parked_bytes > table->backlog_limit + 2 * table->parked_floor)
        segments_compact(run, lane);
    run_note_failure(run, lane);
    bytes_add(&table->held_tickets, &ticket, sizeof(ticket));
    answer_tickets(run);
    pthread_mutex_unlock(&table->lock);
    block_release(run, lane, block);
}

/* The input, a pass or a batch has ended: runs the rows that wait, and answers when every lane is done. */
void table_finish(Run *run, Ticket ticket, int flags) {
    Table *table = run->table;

    pthread_mutex_lock(&table->lock);
    if (!run->open.sort.is_wanted) {
        segments_finish(run);
    } else if (!(flags & KAPPA_ONLY_ASKING) && !table->is_too_large && table->shapes[0]) {
        table_queue(run, 0, (TableTask){.work = run_sorted, .pieces = table->collected});
        table->collected = (Pieces){0};
        table->collected_bytes = 0;
    }
    table->finish = ticket;
    answer_tickets(run);
    pthread_mutex_unlock(&table->lock);
}

void table_free(Run *run, Lane *lane) {
    Table *table = run->table;

    for (Flow *flow; (flow = table->flows.first);) {
        table->flows.first = flow->next;
        host_end_flow(run, lane, &flow->state);
        pieces_free(run, lane, &flow->parked);
        free(flow);
    }
    for (int i = 0; i < KAPPA_MAX_INPUTS; i++) {
        pieces_free(run, lane, &table->side_pieces[i]);
        block_release(run, lane, table->sides[i]);
        free(table->shapes[i]);
    }
    pieces_free(run, lane, &table->collected);
    bytes_free(&table->afterwards);
    bytes_free(&table->held_tickets);
    free(table->flows.buckets);
    free(table);
}
