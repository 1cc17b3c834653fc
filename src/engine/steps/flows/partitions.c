#include "engine/steps/flows/partitions.h"

#include "engine/runs/host.h"
#include "engine/runs/report.h"
#include "engine/steps/launch.h"
#include "engine/steps/sort/spread.h"

#define TEAMS_PER_LAUNCH 65536

/* Writes a partition's keys as keys_encode does, if there is somewhere to, and returns their size. */
static int64_t encode_keys(const KappaChunk *keys, int64_t partition, char *to) {
    int64_t used = 0;

    for (int i = 0; keys && i < keys->column_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(keys)[i];
        const char *data = KAPPA_PLANE(keys, column->values + partition * column->width);
        int32_t size = column->width;

        if (column->nulls && *KAPPA_PLANE(keys, column->nulls + partition)) {
            size = -1;
        } else if (column->is_variable) {
            size = (int32_t)((const KappaSpan *)data)->size;
            data = KAPPA_PLANE(keys, column->heap + ((const KappaSpan *)data)->start);
        }
        if (to) {
            memcpy(to + used, &size, sizeof(size));
            memcpy(to + used + sizeof(size), data, (size_t)MAX(size, 0));
        }
        used += (int64_t)sizeof(size) + MAX(size, 0);
    }
    return used;
}

static KappaChunk *keys_of(const Sorted *sorted, int64_t first, int64_t count) {
    int64_t bytes = 0;
    KappaChunk *keys;

    for (int64_t i = 0; i < count; i++)
        bytes += encode_keys(sorted->keys, first + i, NULL);
    keys = key_chunk_create(count, bytes);
    for (int64_t i = 0, start = 0; i < count; i++, start += bytes) {
        bytes = encode_keys(sorted->keys, first + i, KAPPA_PLANE(keys, KAPPA_COLUMNS(keys)->heap + start));
        ((KappaSpan *)chunk_values(keys, 0))[i] = (KappaSpan){start, bytes};
    }
    return keys;
}

static void send_output(Body *body, const KappaChunk *output, int64_t first, int64_t count) {
    KappaChunk *keys = keys_of(body->sorted, first, count);

    body_send(body, output, keys);
    free(keys);
}

static void send_team_output(void *context, KappaChunk *output, const KappaFrame *frame) {
    Body *body = context;

    if (output->rows > 0)
        send_output(body, output, frame->first, frame->count);
    report_partitions_done(body->step.run, frame->count);
}

static void run_teams(Step *step, Lane *lane, int64_t first, int64_t count) {
    Body *body = (Body *)step;
    KappaFrame frame = body_frame(body, body->sorted->block, first, count);

    frame.partition_starts = body->sorted->partition_starts;
    ADD(step->run->counters.chunks, 1);
    launch_and_download(&step->code, lane, frame, send_team_output, body);
}

static int64_t partition_of(const Sorted *sorted, int64_t low, int64_t high, int64_t row) {
    while (low < high) {
        int64_t middle = (low + high + 1) / 2;

        if (sorted->starts[middle] <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* A row body's output names input rows; the backend wants to know their partitions. */
static void send_row_output(void *context, KappaChunk *output, const KappaFrame *frame) {
    const Sorted *sorted = ((Body *)context)->sorted;
    int64_t first = partition_of(sorted, 0, sorted->partition_count - 1, frame->first);
    int64_t last = partition_of(sorted, first, sorted->partition_count - 1, frame->first + frame->count - 1);
    int64_t *origins = output_origins(output);

    if (output->rows == 0)
        return;
    for (int64_t i = 0; i < output->rows; i++)
        origins[i] = (uint64_t)origins[i] < (uint64_t)frame->count
                         ? partition_of(sorted, first, last, frame->first + origins[i]) - first
                         : -1;
    send_output(context, output, first, last - first + 1);
}

static void run_rows(Step *step, Lane *lane, int64_t first, int64_t count) {
    Body *body = (Body *)step;

    ADD(step->run->counters.chunks, 1);
    launch_and_download(&step->code, lane, body_frame(body, body->sorted->block, first, count), send_row_output, body);
}

static int64_t rows_per_call(const Step *step, const KappaChunk *header) {
    int64_t row_bytes = header->bytes / MAX(header->rows, 1) + 1;

    return step->code.open.shape.per_chunk ? MIN(step->run->open.chunk_rows, MAX_CHUNK_BYTES / row_bytes + 1)
                                           : INT64_MAX;
}

/* A body may write to its rows. Unless it can ask for them again, it gets an input without keys as that lies. */
static Block *rows_for_call(const Step *step, Lane *lane, int64_t start, int64_t rows) {
    const Sorted *sorted = ((const Body *)step)->sorted;

    if (!step->code.open.shape.per_chunk && sorted->sort->key_count == 0)
        return block_hold(sorted->block);
    return sorted_slice(step->run, lane, sorted, start, rows);
}

/* A flow that has all its rows on the device makes its passes over those. */
static void run_flow(Step *step, Lane *lane, int64_t partition, int64_t count) {
    Body *body = (Body *)step;
    const Sorted *sorted = body->sorted;
    int64_t start = sorted->starts[partition];
    int64_t rows = sorted->starts[partition + 1] - start;
    KappaChunk *keys = keys_of(sorted, partition, count);
    Flow flow = {0};

    while (!flow.is_done && run_goes_on(step->run)) {
        int64_t taken = MIN(rows - flow.offset, rows_per_call(step, sorted->block->header));
        Block *block = rows_for_call(step, lane, start + flow.offset, taken);

        if (block)
            body_call(body, lane, &flow, block, keys, flow.offset + taken == rows);
        block_release(step->run, lane, block);
    }
    host_end_flow(&step->code, lane, &flow.state);
    free(keys);
}

void partitions_run(Body *body) {
    Step *step = &body->step;

    if (step->code.open.shape.body == KAPPA_ROW)
        spread_rows(step, body->sorted, step->run->open.chunk_rows, run_rows);
    else if (step->code.open.shape.body == KAPPA_TEAM)
        spread_partitions(step, body->sorted, TEAMS_PER_LAUNCH, run_teams);
    else
        spread_partitions(step, body->sorted, 1, run_flow);
}
