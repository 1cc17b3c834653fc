/* Rows that run as they come: each chunk's segments join their flows, which park rows until their lane is due. */
#include "engine/steps/flows/state.h"

/* A row body's output names input rows; the backend wants to know their segments. */
static void send_row_output(Run *run, KappaChunk *output, const KappaFrame *frame, void *context) {
    KappaChunk *segments = context;
    const int64_t *sizes = chunk_values(segments, KAPPA_SEGMENT_ROWS);
    int64_t *origins = output_origins(output);
    int32_t *segment_of = allocate_zeroed((size_t)frame->count * sizeof(int32_t));

    for (int64_t segment = 0, row = -frame->first; segment < segments->rows; segment++)
        for (int64_t end = row + sizes[segment]; row < end; row++)
            if (row >= 0 && row < frame->count)
                segment_of[row] = (int32_t)segment;
    for (int64_t i = 0; i < output->rows; i++)
        origins[i] = (uint64_t)origins[i] < (uint64_t)frame->count ? segment_of[origins[i]] : -1;
    if (output->rows > 0)
        run_send_output(run, 0, output, segments);
    free(segment_of);
}

static void run_rows(TableTask *task, Lane *lane) {
    Run *run = task->run;
    Block *block = task->pieces.first->block;

    ADD(run->counters.chunks, 1);
    task->segments->column_count = 1; /* only the keys go back */
    launch_program(run, lane, table_frame(run, block, 0, block->header->rows), send_row_output, task->segments);
}

static void run_chunk(TableTask *task, Lane *lane) {
    Run *run = task->run;
    Block *block = LOAD(task->flow->is_done) ? NULL : gather(run, lane, run->table->shapes[0], &task->pieces);
    KappaChunk *keys;

    if (!block)
        return;
    keys = flow_keys(task->flow);
    table_call_body(run, lane, task->flow, block, keys, task->is_last);
    if (task->is_last && !task->flow->is_done)
        STORE(run->table->again, true);
    block_release(run, lane, block);
    free(keys);
}

static void park(Table *table, Flow *flow, Piece *piece) {
    if (piece->block->parked_pieces++ == 0)
        table->parked_bytes += piece->block->header->bytes;
    pieces_add(&flow->parked, piece);
}

static Pieces unpark(Table *table, Flow *flow) {
    Pieces pieces = {0};

    for (const Piece *piece = flow->parked.first; piece; piece = piece->next)
        if (--piece->block->parked_pieces == 0)
            table->parked_bytes -= piece->block->header->bytes;
    pieces_join(&pieces, &flow->parked);
    return pieces;
}

/* Runs all but each flow's last row, and moves those rows into one block, so that memory does not follow the input. */
void segments_compact(Run *run, Lane *lane) {
    Table *table = run->table;
    KappaHeapRange *heaps = allocate_zeroed((size_t)variable_columns(table->shapes[0]) * sizeof(KappaHeapRange));
    Pieces last_rows = {0};
    Bytes owners = {0};
    Block *block;
    int64_t row = 0;

    for (Flow *flow = table->flows.first; flow; flow = flow->next) {
        Pieces pieces = unpark(table, flow);

        if (pieces.first) {
            pieces_add(&last_rows, piece_split_last_row(pieces.last));
            bytes_add(&owners, &flow, sizeof(Flow *));
        }
        if (--pieces.rows > 0)
            table_queue(run, flow->lane, (TableTask){.work = run_chunk, .flow = flow, .pieces = pieces});
        else
            pieces_free(run, lane, &pieces);
    }
    block = gather(run, lane, table->shapes[0], &last_rows);
    for (const Piece *piece = last_rows.first; block && owners.data && piece; piece = piece->next, row++) {
        for (int i = variable_columns(block->header) - 1; i >= 0; i--)
            heaps[i] = (KappaHeapRange){heaps[i].end, heaps[i].end,
                                        heaps[i].end + piece->heaps[i].end - piece->heaps[i].start};
        park(table, ((Flow **)owners.data)[row], piece_create(block, row, 1, heaps));
    }
    table->parked_floor = table->parked_bytes;
    block_release(run, lane, block);
    pieces_free(run, lane, &last_rows);
    bytes_free(&owners);
    free(heaps);
}

static Flow *find_flow(Run *run, const char *key, size_t key_bytes) {
    Flow *flow = flows_find(&run->table->flows, key, key_bytes);

    if (flow->lane < 0)
        flow->lane = run_pick_lane(run);
    run->counters.categories = run->table->flows.count;
    return flow;
}

static void add_to_flow(Run *run, Flow *flow, Piece *piece) {
    Table *table = run->table;

    if (flow->parked.first &&
        (flow->parked.rows + piece->rows > run->open.chunk_rows || flow->parked.bytes > MAX_CHUNK_BYTES))
        table_queue(run, flow->lane, (TableTask){.work = run_chunk, .flow = flow, .pieces = unpark(table, flow)});
    park(table, flow, piece);
}

void segments_add(Run *run, int input, Block *block, const KappaChunk *segments) {
    const KappaSpan *keys = chunk_values(segments, KAPPA_SEGMENT_KEY);
    const int64_t *sizes = chunk_values(segments, KAPPA_SEGMENT_ROWS);
    const KappaHeapRange *heaps = chunk_values(segments, KAPPA_SEGMENT_HEAPS);
    const char *key_heap = KAPPA_PLANE(segments, KAPPA_COLUMNS(segments)[KAPPA_SEGMENT_KEY].heap);
    TableTask rows = {.work = run_rows};
    int heap_count = variable_columns(block->header);

    for (int64_t i = 0, start = 0; i < segments->rows; start += sizes[i++]) {
        Flow *flow = input == 0 ? find_flow(run, key_heap + keys[i].start, (size_t)keys[i].size) : NULL;

        if (flow)
            flow->rows += sizes[i];
        if (!flow)
            pieces_add(&run->table->side_pieces[input], piece_create(block, start, sizes[i], heaps + i * heap_count));
        else if (run->open.shape.body != KAPPA_ROW && !LOAD(flow->is_done))
            add_to_flow(run, flow, piece_create(block, start, sizes[i], heaps + i * heap_count));
    }
    if (input == 0 && run->open.shape.body == KAPPA_ROW && segments->rows > 0) {
        pieces_add(&rows.pieces, piece_create(block, 0, block->header->rows, heaps));
        rows.segments = duplicate(segments, (size_t)segments->bytes);
        table_queue(run, run_pick_lane(run), rows);
    }
}

static void send_flow_sizes(Run *run) {
    int64_t *starts = allocate_zeroed((size_t)(run->table->flows.count + 1) * sizeof(int64_t));
    int64_t count = 0;

    for (const Flow *flow = run->table->flows.first; flow; flow = flow->next, count++)
        starts[count + 1] = starts[count] + flow->rows;
    sizes_send(run, starts, count);
    free(starts);
}

void segments_finish(Run *run) {
    Table *table = run->table;

    if (!run->open.is_partitioned)
        find_flow(run, "", 0);
    if (!table->has_sent_sizes)
        send_flow_sizes(run);
    table->has_sent_sizes = true;
    for (Flow *flow = table->flows.first; flow && run->open.shape.body == KAPPA_HOST; flow = flow->next)
        table_queue(run, flow->lane,
                    (TableTask){.work = run_chunk, .flow = flow, .pieces = unpark(table, flow), .is_last = true});
}
