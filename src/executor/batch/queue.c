#include "postgres.h"

#include "executor/executor.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "rows/fetch.h"
#include "rows/feed.h"
#include "executor/attempt.h"
#include "executor/batch/kernel.h"
#include "executor/batch/queue.h"
#include "settings.h"

#define NO_JOB (-1)

/* A column of the child that stays here while its rows are on the device. */
typedef struct Held {
    Datum *values;
    bool *nulls;
} Held;

typedef struct Chunk {
    MemoryContext context; /* of the held values that are passed by reference */
    int64 rows;
    int64 capacity;
    int64 held_bytes;
    Held *held;         /* by scan column */
    int32 *output_rows; /* for each row, if some were skipped or filtered out; then -1 */
    ItemPointerData *tids;
    CachedSlice cached; /* if it has rows, nothing is held */
    int64 job;
    KappaOutput *output;
} Chunk;

struct ChunkQueue {
    CustomScanState *node;
    MemoryContext context;
    KappaStats *stats;
    TupleDesc descriptor;
    int *sources; /* for each scan column, the child's column, or -1 for the device's next */
    Bitmapset *passed_columns;
    bool is_filtered;
    int chunk_rows;

    Reader *reader;
    Backlog *backlog; /* if set, rows come from here, and one chunk runs at a time */
    const Batch *batch;
    int batch_row;
    CachedSlice slice; /* what is left of the one that the batch stands for */
    int64 rows_left;

    Kernel *kernel;
    KappaRun *run;
    Feed *feed;
    Chunk *chunks; /* a ring */
    int depth;
    int64 sent;
    int64 finished;
    Chunk *current;
    int64 row;

    /* For the passed columns of cached rows. */
    Fetcher *fetcher;
    const Batch *fetched;
    int fetched_row;
};

List *device_expressions(const CustomScan *plan) {
    List *expressions = NIL;

    for (int i = 0; i < list_length(plan->custom_scan_tlist); i++) {
        Expr *expression = list_nth_node(TargetEntry, plan->custom_scan_tlist, i)->expr;

        if (!IsA(expression, Var))
            expressions = lappend(expressions, expression);
    }
    return expressions;
}

ChunkQueue *queue_create(CustomScanState *node, Reader *reader, int64 most_rows, Foresight *foresight,
                         KappaStats *stats) {
    CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    ChunkQueue *queue = palloc0(sizeof(ChunkQueue));

    queue->node = node;
    queue->context = CurrentMemoryContext;
    queue->stats = stats;
    queue->descriptor = node->ss.ss_ScanTupleSlot->tts_tupleDescriptor;
    queue->sources = palloc(queue->descriptor->natts * sizeof(int));
    for (int i = 0; i < queue->descriptor->natts; i++) {
        Expr *expression = list_nth_node(TargetEntry, plan->custom_scan_tlist, i)->expr;

        queue->sources[i] = IsA(expression, Var) ? ((Var *)expression)->varattno - 1 : -1;
        if (queue->sources[i] >= 0)
            queue->passed_columns = bms_add_member(queue->passed_columns, queue->sources[i]);
    }
    queue->is_filtered = list_nth(plan->custom_exprs, SCAN_FILTERS) != NULL;
    queue->chunk_rows = kappa_chunk_rows;
    queue->reader = reader;
    queue->rows_left = most_rows;
    queue->backlog = foresight ? backlog_create(reader, foresight, most_rows) : NULL;
    queue->depth = foresight ? 1 : kappa_streams * engines_wanted() + 1;
    queue->chunks = palloc0(queue->depth * sizeof(Chunk));
    reader_restart(reader);
    return queue;
}

/* Waits for the first row, so that an empty input evaluates nothing and needs no engine. */
static void start_kernel(ChunkQueue *queue) {
    Instrumentation *instrument = queue->node->ss.ps.instrument;
    Kernel *kernel = kernel_create(queue->node, device_expressions((CustomScan *)queue->node->ss.ps.plan));
    KappaRunOptions options = {.steps = list_make1(step_for_program(KAPPA_STEP_MAP, kernel->program, kernel->uniforms)),
                               .is_timed = instrument && instrument->need_timer,
                               .stats = queue->stats};

    queue->kernel = kernel;
    queue->run = kernel->program ? run_create(&options) : NULL;
    queue->feed = feed_create_for_jobs(queue->run, 0, kernel->builder);
}

static void *resize(void *memory, Size bytes) {
    return memory ? repalloc_huge(memory, bytes) : palloc(bytes);
}

static void make_room(ChunkQueue *queue, Chunk *chunk, int rows) {
    if (chunk->rows + rows <= chunk->capacity)
        return;
    if (!chunk->context) {
        chunk->context = AllocSetContextCreate(queue->context, "kappa held rows", ALLOCSET_DEFAULT_SIZES);
        chunk->held = palloc0(queue->descriptor->natts * sizeof(Held));
    }
    chunk->capacity = Min(Max(8 * chunk->capacity, chunk->rows + rows), queue->chunk_rows);
    chunk->output_rows = resize(chunk->output_rows, chunk->capacity * sizeof(int32));
    if (queue->reader->table_scan)
        chunk->tids = resize(chunk->tids, chunk->capacity * sizeof(ItemPointerData));
    for (int i = 0; i < queue->descriptor->natts; i++) {
        if (queue->sources[i] >= 0) {
            chunk->held[i].values = resize(chunk->held[i].values, chunk->capacity * sizeof(Datum));
            chunk->held[i].nulls = resize(chunk->held[i].nulls, chunk->capacity * sizeof(bool));
        }
    }
}

static void hold_rows(ChunkQueue *queue, Chunk *chunk, int count) {
    MemoryContext outer = MemoryContextSwitchTo(chunk->context);

    if (chunk->tids)
        memcpy(chunk->tids + chunk->rows, queue->batch->tids + queue->batch_row, count * sizeof(ItemPointerData));
    for (int i = 0; i < queue->descriptor->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(queue->descriptor, i);
        const BatchColumn *source;
        Datum *values;

        if (queue->sources[i] < 0)
            continue;
        source = &queue->batch->columns[queue->sources[i]];
        values = memcpy(chunk->held[i].values + chunk->rows, source->values + queue->batch_row, count * sizeof(Datum));
        memcpy(chunk->held[i].nulls + chunk->rows, source->nulls + queue->batch_row, count * sizeof(bool));
        chunk->held_bytes += count * (int64)sizeof(Datum);
        for (int row = 0; !attribute->attbyval && row < count; row++) {
            if (!source->nulls[queue->batch_row + row]) {
                values[row] = datumCopy(values[row], false, attribute->attlen);
                chunk->held_bytes += (int64)datumGetSize(values[row], false, attribute->attlen);
            }
        }
    }
    MemoryContextSwitchTo(outer);
}

/* Packs a run of rows that the kernel wants, or passes over a run that it does not. Returns its length. */
static int pack_rows(ChunkQueue *queue, Chunk *chunk, int most) {
    const Kernel *kernel = queue->kernel;
    int64 first_output = kernel->builder->rows;
    bool wanted;
    int count = 1;

    if (!kernel->selects_rows)
        return feed_stage_rows(queue->feed, queue->batch, queue->batch_row, most);
    wanted = kernel_wants_row(kernel, queue->batch, queue->batch_row);
    while (count < most && kernel_wants_row(kernel, queue->batch, queue->batch_row + count) == wanted)
        count++;
    if (wanted)
        count = feed_stage_rows(queue->feed, queue->batch, queue->batch_row, count);
    for (int i = 0; i < count; i++)
        chunk->output_rows[chunk->rows + i] = wanted ? (int32)first_output + i : -1;
    return count;
}

static void read_batch(ChunkQueue *queue) {
    if (queue->backlog) {
        queue->batch = backlog_next(queue->backlog, &queue->batch_row, &queue->slice);
        return;
    }
    queue->batch = reader_next(queue->reader, queue->rows_left);
    queue->slice = queue->batch ? queue->reader->cache->slice : (CachedSlice){0};
    queue->batch_row = 0;
}

static bool has_input(ChunkQueue *queue) {
    if (queue->rows_left > 0 && queue->slice.rows == 0 && (!queue->batch || queue->batch_row == queue->batch->rows))
        read_batch(queue);
    return queue->rows_left > 0 && queue->batch;
}

static void fill_chunk(ChunkQueue *queue, Chunk *chunk) {
    do {
        int count =
            (int)Min(Min(queue->batch->rows - queue->batch_row, queue->chunk_rows - chunk->rows), queue->rows_left);

        make_room(queue, chunk, count);
        count = pack_rows(queue, chunk, count);
        hold_rows(queue, chunk, count);
        chunk->rows += count;
        queue->batch_row += count;
        queue->rows_left -= count;
    } while (has_input(queue) && queue->slice.rows == 0 && chunk->rows < queue->chunk_rows &&
             Max(queue->kernel->builder->bytes, chunk->held_bytes) < queue->kernel->builder->full_bytes);
}

static int send_flags(ChunkQueue *queue) {
    return queue->backlog || (queue->sent == 1 && !has_input(queue)) ? KAPPA_ALONE : 0;
}

static void send_packed(ChunkQueue *queue, Chunk *chunk) {
    fill_chunk(queue, chunk);
    if (queue->feed->builder->rows > 0)
        chunk->job = feed_send(queue->feed, send_flags(queue));
}

/* A host body needs its columns aligned and writable, so it gets a copy. */
static void send_cached(ChunkQueue *queue, Chunk *chunk) {
    const Kernel *kernel = queue->kernel;
    int64 rows = Min(feed_job_rows(queue->feed, &queue->slice), Min(queue->chunk_rows, queue->rows_left));

    if (queue->passed_columns && !queue->fetcher)
        queue->fetcher = fetcher_create(queue->batch->column_count, queue->passed_columns);
    make_room(queue, chunk, (int)rows);
    chunk->cached = queue->slice;
    chunk->cached.rows = chunk->rows = rows;
    queue->slice.first += rows;
    queue->slice.rows -= rows;
    queue->rows_left -= rows;
    for (int32 row = 0; kernel->selects_rows && row < rows; row++)
        chunk->output_rows[row] = kernel->skips_all ? -1 : row;
    if (!kernel->skips_all)
        chunk->job =
            feed_send_slice(queue->feed, &chunk->cached,
                            send_flags(queue) | (kernel->program->shape.body == KAPPA_HOST ? 0 : KAPPA_IN_PLACE));
}

static void send_chunk(ChunkQueue *queue, Chunk *chunk) {
    chunk->rows = chunk->held_bytes = chunk->cached.rows = 0;
    chunk->job = NO_JOB;
    (queue->slice.rows > 0 ? send_cached : send_packed)(queue, chunk);
}

/* A filter's output comes in any order. Only the rows from its first survivor to its last are looked at again. */
static void place_survivors(ChunkQueue *queue, Chunk *chunk, const KappaChunk *output) {
    int64 first = chunk->rows;
    int64 end = 0;

    InstrCountFiltered2(queue->node, chunk->rows - output->rows);
    for (int64 row = 0; row < output->rows; row++) {
        int64 origin = output_origin(output, row, chunk->rows);

        first = Min(first, origin);
        end = Max(end, origin + 1);
    }
    if (end > 0)
        memset(chunk->output_rows + first, -1, (end - first) * sizeof(int32));
    for (int64 row = 0; row < output->rows; row++)
        chunk->output_rows[output_origin(output, row, chunk->rows)] = (int32)row;
    queue->row = first;
    chunk->rows = end;
    chunk->cached.rows = Min(chunk->cached.rows, end);
}

static void receive_chunk(ChunkQueue *queue, Chunk *chunk) {
    if (chunk->job == NO_JOB)
        return;
    chunk->output = run_take_output(queue->run, chunk->job);
    if (queue->is_filtered)
        place_survivors(queue, chunk, chunk->output->chunk);
}

static Chunk *take_from_ring(ChunkQueue *queue) {
    Chunk *chunk = &queue->chunks[queue->finished % queue->depth];

    while (queue->sent - queue->finished < queue->depth && has_input(queue)) {
        if (!queue->kernel)
            start_kernel(queue);
        send_chunk(queue, &queue->chunks[queue->sent++ % queue->depth]);
    }
    if (queue->finished == queue->sent)
        return NULL;
    receive_chunk(queue, chunk);
    return chunk;
}

static void run_portion(void *argument) {
    ChunkQueue *queue = argument;

    read_batch(queue);
    send_chunk(queue, queue->chunks);
    receive_chunk(queue, queue->chunks);
}

/* A row that comes alone has been asked for, so its error is the statement's. A failed run cannot be used again. */
static Chunk *take_from_backlog(ChunkQueue *queue) {
    int64 portion;

    while ((queue->rows_left = portion = backlog_offer(queue->backlog)) > 0) {
        if (!queue->kernel)
            start_kernel(queue);
        if (portion == 1)
            run_portion(queue);
        if (portion == 1 || !attempt_work(run_portion, queue, NULL)) {
            backlog_take(queue->backlog, portion - queue->rows_left);
            return queue->chunks;
        }
        backlog_narrow(queue->backlog);
        queue_end(queue);
        queue->kernel = NULL;
    }
    return NULL;
}

static bool next_chunk(ChunkQueue *queue) {
    MemoryContext outer = MemoryContextSwitchTo(queue->context);
    int64 started = clock_ns() - queue->stats->wait_ns;

    if (queue->current) {
        if (queue->current->output)
            pfree(queue->current->output);
        queue->current->output = NULL;
        MemoryContextReset(queue->current->context);
        queue->finished++;
    }
    queue->row = 0;
    queue->current = (queue->backlog ? take_from_backlog : take_from_ring)(queue);
    reader_report(queue->reader, queue->stats);
    queue->stats->scan_ns += Max(clock_ns() - queue->stats->wait_ns - started, 0);
    MemoryContextSwitchTo(outer);
    return queue->current != NULL;
}

static NullableDatum device_value(const ChunkQueue *queue, int column, int64 row) {
    const Kernel *kernel = queue->kernel;
    const KappaChunk *output;

    if (row < 0)
        return (NullableDatum){.isnull = true};
    output = queue->current->output->chunk;
    if (row >= output->rows)
        refuse_output();
    if (kernel->returns_plain_numbers)
        return unpack_bits(output, column, row);
    return kernel->selects_rows ? unpack_result(kernel->unpacker, output, row)
                                : unpack(kernel->unpacker, output, column, row);
}

static void fetch_next_row(ChunkQueue *queue, int64 row) {
    const Chunk *chunk = queue->current;

    if (queue->fetched && ++queue->fetched_row < queue->fetched->rows)
        return;
    queue->fetched = fetch_rows(queue->fetcher, &chunk->cached, row, queue->is_filtered ? chunk->output_rows : NULL);
    queue->fetched_row = 0;
}

static NullableDatum passed_value(const ChunkQueue *queue, int column, int64 row) {
    const Chunk *chunk = queue->current;
    const BatchColumn *fetched;

    if (chunk->cached.rows == 0)
        return (NullableDatum){chunk->held[column].values[row], chunk->held[column].nulls[row]};
    fetched = &queue->fetched->columns[queue->sources[column]];
    return (NullableDatum){fetched->values[queue->fetched_row], fetched->nulls[queue->fetched_row]};
}

bool queue_next(ChunkQueue *queue, TupleTableSlot *slot) {
    const Chunk *chunk;
    int64 output_row;
    int64 row;

    for (;;) {
        chunk = queue->current;
        row = queue->row;
        while (chunk && queue->is_filtered && row < chunk->rows && chunk->output_rows[row] < 0)
            row++;
        if (chunk && row < chunk->rows)
            break;
        if (!next_chunk(queue))
            return false;
    }
    queue->row = row + 1;
    output_row = queue->is_filtered || queue->kernel->selects_rows ? chunk->output_rows[row] : row;
    if (chunk->tids)
        slot->tts_tid = chunk->tids[row];
    if (chunk->cached.rows > 0 && queue->fetcher)
        fetch_next_row(queue, row);
    for (int i = 0, device_column = 0; i < queue->descriptor->natts; i++) {
        NullableDatum value =
            queue->sources[i] >= 0 ? passed_value(queue, i, row) : device_value(queue, device_column++, output_row);

        slot->tts_values[i] = value.value;
        slot->tts_isnull[i] = value.isnull;
    }
    return true;
}

void queue_end(ChunkQueue *queue) {
    if (queue->run)
        run_destroy(queue->run);
    queue->run = NULL;
}
