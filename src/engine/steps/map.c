/* MAP: a program that works on each row by itself. It keeps no row, so each push goes straight through. */
#include "engine/runs/host.h"
#include "engine/steps/launch.h"
#include "engine/steps/ranking.h"

/* The output of one launch in a table-like run, if it stays on the device and if it is downloaded. */
#define HANDED_ON_BYTES MEGABYTES(64)
#define DOWNLOADED_BYTES MEGABYTES(16)
/* Each value of variable length is padded to this in the heap. */
#define HEAP_ALIGNMENT 16

typedef struct Map {
    Step step;
    KappaRanking ranking;
} Map;

typedef struct Recipient {
    Step *step;
    int64_t job;
} Recipient;

static void send_output(void *context, KappaChunk *output, const KappaFrame *frame) {
    const Recipient *recipient = context;

    (void)frame;
    if (output->rows > 0 || !recipient->step->run->open.is_table)
        step_send(recipient->step, recipient->job, output, NULL);
}

static void call_host_body(Step *step, Lane *lane, const Block *block, Recipient *recipient) {
    void *state = NULL;
    KappaHostCall call = {
        .headers = {block->header}, .inputs = {block->memory}, .flow = &state, .first_chunk = true, .last_chunk = true};

    host_call(&step->code, lane, &call, send_output, recipient);
    host_end_flow(&step->code, lane, &state);
}

/* Guesses that each row's text, if the output has any, is passed on. */
static int64_t heap_per_row(const Step *step, const KappaChunk *input) {
    int variable_count = variable_columns(step->code.output_header);
    int64_t bytes = 0;

    for (int i = 0; variable_count > 0 && i < input->column_count; i++)
        bytes += KAPPA_COLUMNS(input)[i].heap_bytes;
    return bytes / MAX(input->rows, 1) + (int64_t)variable_count * HEAP_ALIGNMENT;
}

/* Each lane may be in each step at once. */
static int64_t rows_per_launch(const Step *step, int64_t row_heap_bytes) {
    const KappaOpen *open = &step->run->open;
    int64_t bytes = MIN(step->next ? HANDED_ON_BYTES : DOWNLOADED_BYTES, open->memory_limit / 8 / open->streams);

    return MAX(bytes / MAX(entry_bytes(step->code.output_header) + row_heap_bytes, 1), 1);
}

static void hand_on(Step *step, Lane *lane, KappaFrame frame, int64_t heap_bytes) {
    Block *output = launch_to_block(&step->code, lane, frame, heap_bytes);

    /* The origin is the last column. */
    if (output && step->code.open.shape.is_sparse)
        output->header->column_count--;
    step_hand_on(step, lane, output);
}

static void map_in_parts(Step *step, Lane *lane, const Block *block, Recipient *recipient) {
    int64_t rows = block->header->rows;
    int64_t row_heap_bytes = heap_per_row(step, block->header);
    int64_t most = rows_per_launch(step, row_heap_bytes);
    KappaFrame frame = {.inputs = {(KappaChunk *)block->memory}, .count = rows};

    if (step->open.first_rows > 0 && rows > 0)
        frame.ranking.threshold = ranking_add(step, lane, ((Map *)step)->ranking, frame);
    for (; frame.first < rows && run_goes_on(step->run); frame.first += most) {
        frame.count = MIN(most, rows - frame.first);

        if (step->next)
            hand_on(step, lane, frame, frame.count * row_heap_bytes);
        else
            launch_and_download(&step->code, lane, frame, frame.count * row_heap_bytes, send_output, recipient);
    }
}

static void map_push(Step *step, Lane *lane, Relation *relation) {
    Recipient recipient = {step, relation->ticket.job};

    if (step_is_fed(step))
        ADD(step->run->counters.chunks, relation->count);
    for (int i = 0; i < relation->count; i++) {
        const Block *block = relation->blocks[i];
        KappaFrame frame = {.inputs = {(KappaChunk *)block->memory}, .count = block->header->rows};

        if (step->code.open.shape.body == KAPPA_HOST)
            call_host_body(step, lane, block, &recipient);
        else if (step->run->open.is_table)
            map_in_parts(step, lane, block, &recipient);
        else
            launch_and_download(&step->code, lane, frame, 0, send_output, &recipient);
    }
}

static void map_open(Step *step, Lane *lane, const char **payload) {
    (void)payload;
    if (step->open.first_rows > 0)
        ((Map *)step)->ranking = ranking_create(step, lane);
}

const StepKind map_step = {.bytes = sizeof(Map), .push_is_slow = true, .open = map_open, .push = map_push};
