/*
 * Scheduling a reduction. A launch changes the table and so cannot be repeated: it starts only once there is room for
 * each of its rows to be a new group. A table that may not grow any more is written to a file, and starts afresh.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "engine/steps/groups/reduce.h"
#include "engine/steps/flows/flows.h"

/* Each key of variable length is padded to this in the heap. */
#define HEAP_ALIGNMENT 16

/* Many blocks at once are first tried with a table of this size, if it can be thrown away. */
#define HOPED_GROUPS 65536
#define HOPED_HEAP_BYTES MEGABYTES(4)

struct Reduction {
    pthread_mutex_t lock;
    pthread_cond_t launch_ended;
    Groups groups;
    Amount promised; /* to the launches that are running */
    int launches;
    int spill_file; /* -1 until it is needed */
    int64_t spill_bytes;
};

typedef struct ReduceTask {
    Task task;
    Run *run;
    Ticket ticket;
    KappaReduceStep step;
    int count;
    Block *blocks[];
} ReduceTask;

Reduction *reduction_create(void) {
    Reduction reduction = {
        .lock = PTHREAD_MUTEX_INITIALIZER, .launch_ended = PTHREAD_COND_INITIALIZER, .spill_file = -1};

    return duplicate(&reduction, sizeof(reduction));
}

void reduction_free(Reduction *reduction) {
    if (reduction->spill_file >= 0)
        close(reduction->spill_file);
    free(reduction);
}

static bool has_keys(const Run *run) {
    return run->output_header->column_count > 1;
}

/* The rest of the limit is for chunks, and for the old table while it moves. */
static Amount most_room(const Run *run) {
    int64_t bytes = run->open.memory_limit / 8;

    return (Amount){MIN(MAX(bytes / bytes_per_group(run), 2), INT32_MAX / 2), bytes};
}

static Amount most_added(const Run *run, const KappaChunk *chunk, int64_t rows) {
    int variable_keys = variable_columns(run->output_header);
    Amount amount = {has_keys(run) ? rows : 0, rows * variable_keys * HEAP_ALIGNMENT};

    for (int i = 0; variable_keys > 0 && i < chunk->column_count; i++)
        amount.heap_bytes += KAPPA_COLUMNS(chunk)[i].heap_bytes;
    return amount;
}

static Amount plus(Amount a, int64_t times, Amount b) {
    return (Amount){a.groups + times * b.groups, a.heap_bytes + times * b.heap_bytes};
}

static bool fits(Amount amount, Amount room) {
    return amount.groups <= room.groups && amount.heap_bytes <= room.heap_bytes;
}

static void spill_output(Run *run, KappaChunk *output, const KappaFrame *frame, void *context) {
    Reduction *reduction = run->reduction;
    int64_t limit = run->open.temp_file_limit;

    (void)frame;
    (void)context;
    reduction->spill_bytes += output->bytes;
    if (reduction->spill_file < 0)
        reduction->spill_file = open(KAPPA_SCRATCH_DIRECTORY, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (limit >= 0 && reduction->spill_bytes > limit)
        fail("53400", "the groups that do not fit kappa.device_memory_limit exceed temp_file_limit (%" PRId64 " kB)",
             limit / 1024);
    else if (reduction->spill_file < 0 || !write_all(reduction->spill_file, output, (size_t)output->bytes))
        fail(errno == ENOSPC ? "53100" : "58030",
             "could not write the groups that do not fit kappa.device_memory_limit: %s", strerror(errno));
}

static int64_t grown(int64_t room, int64_t needed, int64_t wanted, int64_t most) {
    return wanted <= room ? room : MAX(needed, MIN(MAX(wanted + wanted / 4, 4 * room), most));
}

/* Needs the lock, and no launch running. Aims at room for a launch like this one on every stream. */
static bool make_room(Run *run, Lane *lane, Amount added) {
    Groups *groups = &run->reduction->groups;
    Amount most = most_room(run);
    Amount needed;
    Amount wanted;
    Amount room;

    if (groups->used.groups > 0 && !fits(plus(groups->used, 1, added), most)) {
        groups_output(run, lane, groups, spill_output);
        ADD(run->counters.spills, 1);
    }
    needed = plus(groups->used, 1, added);
    wanted = plus(groups->used, run->open.streams, added);
    room = (Amount){MAX(grown(groups->room.groups, needed.groups, wanted.groups, most.groups), 1),
                    grown(groups->room.heap_bytes, needed.heap_bytes, wanted.heap_bytes, most.heap_bytes)};
    return !failure.status.is_set && (fits(room, groups->room) || groups_grow(run, lane, groups, room));
}

static bool has_room(const Reduction *reduction, Amount added) {
    const Groups *groups = &reduction->groups;

    return groups->room.groups > 0 && fits(plus(plus(groups->used, 1, reduction->promised), 1, added), groups->room);
}

static bool add_rows(Run *run, Lane *lane, KappaFrame frame, Amount added) {
    Reduction *reduction = run->reduction;
    Groups *groups = &reduction->groups;
    Amount used;
    bool ok;

    pthread_mutex_lock(&reduction->lock);
    while (!has_room(reduction, added) && reduction->launches > 0)
        pthread_cond_wait(&reduction->launch_ended, &reduction->lock);
    ok = !LOAD(run->is_over) && (reduction->launches > 0 || make_room(run, lane, added));
    run_note_failure(run, lane);
    reduction->promised = plus(reduction->promised, 1, added);
    reduction->launches++;
    pthread_mutex_unlock(&reduction->lock);

    ok = ok && groups_add(run, lane, groups, frame, 1, &used);
    if (ok && !fits(used, groups->room))
        ok = fail(SQLSTATE_FAULT, "the table of groups is damaged");
    run_note_failure(run, lane);

    pthread_mutex_lock(&reduction->lock);
    if (ok) {
        STORE(groups->used.groups, MAX(groups->used.groups, used.groups));
        groups->used.heap_bytes = MAX(groups->used.heap_bytes, used.heap_bytes);
    }
    reduction->promised = plus(reduction->promised, -1, added);
    reduction->launches--;
    pthread_cond_broadcast(&reduction->launch_ended);
    pthread_mutex_unlock(&reduction->lock);
    return ok;
}

static bool add_block(Run *run, Lane *lane, KappaReduceStep step, const Block *block) {
    int64_t rows = block->header->rows;
    int64_t most_rows = has_keys(run) ? most_room(run).groups / 4 + 1 : rows;
    KappaFrame frame = {.inputs = {(KappaChunk *)block->memory}, .reduction.step = step};
    bool ok = true;

    for (; ok && frame.first < rows; frame.first += frame.count) {
        frame.count = MIN(most_rows, rows - frame.first);
        ok = add_rows(run, lane, frame, most_added(run, block->header, frame.count));
    }
    return ok;
}

/* One launch for all the blocks, into a table of their own. Returns whether that held their groups. */
static bool try_at_once(Run *run, Lane *lane, const ReduceTask *task, Groups *groups) {
    Amount most = most_room(run);
    Amount room = {has_keys(run) ? MIN(HOPED_GROUPS, most.groups / 4 + 1) : 1,
                   variable_columns(run->output_header) ? MIN(HOPED_HEAP_BYTES, most.heap_bytes / 4) : 0};
    size_t list_bytes = (size_t)task->count * sizeof(char *);
    char **chunks = allocate(list_bytes);
    void *list = run_allocate(run, lane, (int64_t)list_bytes);
    KappaFrame frame = {.reduction = {.step = KAPPA_REDUCE_ROWS, .chunks = list}};
    bool ok;

    for (int i = 0; i < task->count; i++) {
        chunks[i] = task->blocks[i]->memory;
        frame.count = MAX(frame.count, task->blocks[i]->header->rows);
    }
    ok = list && device->copy(lane->stream, list, chunks, list_bytes) && groups_create(run, lane, groups, room) &&
         groups_add(run, lane, groups, frame, task->count, &groups->used) && fits(groups->used, room);
    run_note_failure(run, lane);
    run_free(run, lane, list);
    free(chunks);
    return ok;
}

static void merge_groups(Run *run, Lane *lane, const Groups *groups) {
    KappaFrame frame = {
        .inputs = {groups->device.groups}, .count = groups->used.groups, .reduction.step = KAPPA_REDUCE_STATES};

    if (frame.count > 0 && groups_fold(run, lane, groups))
        add_rows(run, lane, frame, groups->used);
}

/* The new table becomes the run's if that has none yet, and is otherwise merged into it. */
static bool add_at_once(Run *run, Lane *lane, const ReduceTask *task) {
    Reduction *reduction = run->reduction;
    Groups groups = {0};
    bool is_done;

    if (task->count < 2 || task->count > UINT16_MAX || run->open.shape.prints || run->open.shape.has_globals)
        return false;
    if ((is_done = try_at_once(run, lane, task, &groups))) {
        pthread_mutex_lock(&reduction->lock);
        if (reduction->groups.room.groups == 0) {
            reduction->groups = groups;
            groups = (Groups){0};
        }
        pthread_mutex_unlock(&reduction->lock);
        merge_groups(run, lane, &groups);
    }
    groups_free(run, lane, &groups);
    return is_done;
}

static void send_output(Run *run, KappaChunk *output, const KappaFrame *frame, void *context) {
    KappaChunk *no_keys = key_chunk_create(0, 0);

    (void)frame;
    (void)context;
    run_send_output(run, 0, output, no_keys);
    free(no_keys);
}

static void send_spilled(Run *run) {
    Reduction *reduction = run->reduction;
    KappaChunk header;

    for (int64_t start = 0; start < reduction->spill_bytes && !failure.status.is_set && !LOAD(run->is_over);
         start += header.bytes) {
        bool has_header = pread(reduction->spill_file, &header, sizeof(header), start) == sizeof(header);
        KappaChunk *output = has_header ? allocate((size_t)header.bytes) : NULL;

        if (!output || pread(reduction->spill_file, output, (size_t)header.bytes, start) != header.bytes) {
            fail("58030", "could not read the groups that did not fit kappa.device_memory_limit");
            free(output);
            return;
        }
        send_output(run, output, NULL, NULL);
        free(output);
    }
}

/* Sends all groups, and leaves the run as it began. Returns whether a group may have been sent more than once. */
static bool send_groups(Run *run, Lane *lane) {
    Reduction *reduction = run->reduction;
    bool has_spilled = reduction->spill_file >= 0;

    groups_output(run, lane, &reduction->groups, send_output);
    if (has_spilled) {
        send_spilled(run);
        close(reduction->spill_file);
    }
    reduction->spill_file = -1;
    reduction->spill_bytes = 0;
    return has_spilled;
}

static void perform(Task *base, Lane *lane) {
    ReduceTask *task = (ReduceTask *)base;
    Run *run = task->run;
    int flags = 0;

    if (task->step == KAPPA_REDUCE_OUTPUT)
        flags = send_groups(run, lane) ? KAPPA_AGAIN : 0;
    else if (!add_at_once(run, lane, task))
        for (int i = 0; i < task->count && add_block(run, lane, task->step, task->blocks[i]);)
            i++;
    run_note_failure(run, lane);
    ADD(run->counters.chunks, task->count);
    for (int i = 0; i < task->count; i++)
        block_release(run, lane, task->blocks[i]);
    run_answer(run, task->ticket, flags);
    run_release(run, lane);
    free(task);
}

/* Without a lane to run it on at once, it goes to the run's next. */
static void submit(Run *run, Lane *lane, KappaReduceStep step, Block **blocks, int count, Ticket ticket) {
    ReduceTask *task = allocate(sizeof(ReduceTask) + (size_t)count * sizeof(Block *));

    *task = (ReduceTask){.task.perform = perform, .run = run_hold(run), .ticket = ticket, .step = step, .count = count};
    for (int i = 0; i < count; i++)
        task->blocks[i] = blocks[i];
    if (lane)
        perform(&task->task, lane);
    else
        lanes_submit(run->lanes, run_pick_lane(run), &task->task);
}

void reduce_chunk(Run *run, Lane *lane, const KappaMessage *message, Block *block, Ticket ticket) {
    submit(run, message->flags & KAPPA_ALONE ? lane : NULL,
           message->input == 0 ? KAPPA_REDUCE_ROWS : KAPPA_REDUCE_STATES, &block, 1, ticket);
}

void reduce_blocks(Run *run, Lane *lane, Block **blocks, int count, Ticket ticket) {
    submit(run, count > 1 ? lane : NULL, KAPPA_REDUCE_ROWS, blocks, count, ticket);
}

/* Every chunk has been answered by now. A long output must wait for the backend, which this thread cannot. */
void reduce_finish(Run *run, Lane *lane, Ticket ticket) {
    const Reduction *reduction = run->reduction;
    Amount used = reduction->groups.used;
    bool is_short = reduction->spill_file < 0 && used.groups * bytes_per_group(run) + used.heap_bytes <= MEGABYTES(1);

    submit(run, is_short ? lane : NULL, KAPPA_REDUCE_OUTPUT, NULL, 0, ticket);
}
