/*
 * GROUPS: rows are reduced into one table, which all lanes share. A launch changes the table and so cannot be repeated:
 * it starts only once there is room for each of its rows to be a new group. A table that may not grow any more is
 * written to a file, and starts afresh. Input 1 has groups that were output before, to be merged.
 */
#include "engine/steps/groups/spill.h"
#include "engine/steps/groups/table.h"
#include "engine/steps/schedule.h"

/* Each key of variable length is padded to this in the heap. */
#define HEAP_ALIGNMENT 16

/* Many rows at once are first tried with a table for far fewer groups, which can be thrown away. */
#define FEW_GROUPS 65536
#define ESTIMATE_MARGIN 4
#define LEAST_ROWS_PER_GROUP 16
#define HOPED_KEY_BYTES 64

/* Rows that are too many for one launch begin with this share of them, which shows how many groups to expect. */
#define SAMPLE_SHARE 16

#define SHORT_OUTPUT_BYTES MEGABYTES(1)

typedef struct Groups {
    Step step;
    pthread_mutex_t lock;
    pthread_cond_t launch_ended;
    Table table;
    Amount promised; /* to the launches that are running */
    int launches;
    bool has_lost_hope;
    Spill spill;
} Groups;

static void groups_open(Step *step, Lane *lane, const char **payload) {
    Groups *groups = (Groups *)step;

    (void)lane;
    (void)payload;
    pthread_mutex_init(&groups->lock, NULL);
    pthread_cond_init(&groups->launch_ended, NULL);
    groups->spill.limit = step->run->open.temp_file_limit;
}

static bool has_keys(const Code *code) {
    return code->output_header->column_count > 1;
}

/* The rest of the limit is for chunks, and for the old table while it moves. */
static Amount most_room(const Code *code) {
    int64_t bytes = code->run->open.memory_limit / 8;

    return (Amount){MIN(MAX(bytes / bytes_per_group(code), 2), INT32_MAX / 2), bytes};
}

static Amount most_added(const Code *code, Part part) {
    int variable_keys = variable_columns(code->output_header);
    Amount amount = {has_keys(code) ? part.rows : 0, part.rows * variable_keys * HEAP_ALIGNMENT};

    for (int layer = 0; variable_keys > 0 && layer < part.layers; layer++) {
        const KappaChunk *chunk = part.start.blocks[layer]->header;

        for (int i = 0; i < chunk->column_count; i++)
            amount.heap_bytes += KAPPA_COLUMNS(chunk)[i].heap_bytes;
    }
    return amount;
}

static Amount plus(Amount a, int64_t times, Amount b) {
    return (Amount){a.groups + times * b.groups, a.heap_bytes + times * b.heap_bytes};
}

static bool fits(Amount amount, Amount room) {
    return amount.groups <= room.groups && amount.heap_bytes <= room.heap_bytes;
}

static int64_t grown(int64_t room, int64_t needed, int64_t wanted, int64_t most) {
    return wanted <= room ? room : MAX(needed, MIN(room == 0 ? wanted : MAX(wanted + wanted / 4, 4 * room), most));
}

/* Only a backend can merge the parts of a group, so a step that hands its groups on cannot spill. */
static void spill_if_full(Groups *groups, Lane *lane, Amount added, Amount most) {
    Step *step = &groups->step;
    Amount used = groups->table.used;

    if (used.groups == 0 || fits(plus(used, 1, added), most))
        return;
    if (!step->next) {
        table_download(&step->code, lane, &groups->table, spill_write, &groups->spill);
        ADD(step->run->counters.spills, 1);
    } else if (!fits(used, most)) {
        fail(SQLSTATE_MEMORY, "the groups do not fit kappa.device_memory_limit");
    }
}

/* Needs the lock, and no launch running. Chunks may come on every stream, so each gets room for one. */
static bool make_room(Groups *groups, Lane *lane, Amount added) {
    Code *code = &groups->step.code;
    Table *table = &groups->table;
    Amount most = most_room(code);
    Amount needed;
    Amount wanted;
    Amount room;

    spill_if_full(groups, lane, added, most);
    /* Without a spill, a nearly full table would otherwise move again for every few new groups. */
    if (groups->step.next)
        most = plus(most, 1, added);
    needed = plus(table->used, 1, added);
    wanted = plus(table->used, added.groups > code->run->open.chunk_rows ? 1 : code->run->open.streams, added);
    room = (Amount){MAX(grown(table->room.groups, needed.groups, wanted.groups, most.groups), 1),
                    grown(table->room.heap_bytes, needed.heap_bytes, wanted.heap_bytes, most.heap_bytes)};
    return !failure.status.is_set && (fits(room, table->room) || table_grow(code, lane, table, room));
}

static bool has_room(const Groups *groups, Amount added) {
    const Table *table = &groups->table;

    return table->room.groups > 0 && fits(plus(plus(table->used, 1, groups->promised), 1, added), table->room);
}

/* Other lanes must not go on with a table that a failure has left half made. */
static void note_failure(Groups *groups, Lane *lane) {
    step_claim_failure(&groups->step);
    run_note_failure(groups->step.run, lane);
}

static bool add_rows(Groups *groups, Lane *lane, KappaFrame frame, int layers, Amount added) {
    Table *table = &groups->table;
    Amount used;
    bool ok;

    pthread_mutex_lock(&groups->lock);
    while (!has_room(groups, added) && groups->launches > 0)
        pthread_cond_wait(&groups->launch_ended, &groups->lock);
    ok = run_goes_on(groups->step.run) && (groups->launches > 0 || make_room(groups, lane, added));
    note_failure(groups, lane);
    groups->promised = plus(groups->promised, 1, added);
    groups->launches++;
    pthread_mutex_unlock(&groups->lock);

    ok = ok && table_add(&groups->step.code, lane, table, frame, layers, &used);
    /* Keys that plain SQL computes can be longer than the text that they are made from. */
    if (ok && (groups->step.run->open.is_optional || groups->step.run->open.has_fallback) &&
        used.heap_bytes > table->room.heap_bytes)
        ok = fail(SQLSTATE_MEMORY, "the keys of the groups have outgrown their room");
    else if (ok && !fits(used, table->room))
        ok = fail(SQLSTATE_FAULT, "the table of groups is damaged");
    note_failure(groups, lane);

    pthread_mutex_lock(&groups->lock);
    if (ok) {
        STORE(table->used.groups, MAX(table->used.groups, used.groups));
        table->used.heap_bytes = MAX(table->used.heap_bytes, used.heap_bytes);
    }
    groups->promised = plus(groups->promised, -1, added);
    groups->launches--;
    pthread_cond_broadcast(&groups->launch_ended);
    pthread_mutex_unlock(&groups->lock);
    return ok;
}

/*
 * A launch needs room for a group for each of its rows. So it takes a sample's worth more than the groups that the
 * rows so far foretell for the rest, and the table then grows only once, to little more than its final size.
 */
static int64_t rows_to_take(const Groups *groups, int64_t done, int64_t all) {
    int64_t most = most_room(&groups->step.code).groups / 2 + 1;
    double foretold = (double)LOAD(groups->table.used.groups) / (double)MAX(done, 1) * (double)(all - done);

    if (all <= most || !has_keys(&groups->step.code))
        return INT64_MAX;
    return (int64_t)MIN(foretold + 1 + (double)all / SAMPLE_SHARE, (double)most);
}

/* The keys of several blocks may be too long for one launch. */
static Part next_part(const Code *code, Cursor cursor, int64_t most_rows) {
    Part part = part_at(cursor, most_rows);

    while (part.layers > 1 && most_added(code, part).heap_bytes > most_room(code).heap_bytes / 2)
        part = part_at(cursor, part.rows / 2);
    return part;
}

static void add_in_parts(Groups *groups, Lane *lane, const Relation *relation, int64_t all) {
    Step *step = &groups->step;
    KappaFrame phase = {.reduction.phase = relation->input == 0 ? KAPPA_REDUCE_ROWS : KAPPA_REDUCE_STATES};
    int64_t done = 0;
    bool ok = true;

    for (Cursor cursor = cursor_for(relation); ok && cursor.count > 0;) {
        Part part = next_part(&step->code, cursor, rows_to_take(groups, done, all));
        KappaFrame frame = frame_for_part(step->run, lane, phase, part);

        ok = part.rows == 0 || add_rows(groups, lane, frame, part.layers, most_added(&step->code, part));
        memory_free(step->run, lane, (void *)frame.layers);
        cursor = cursor_after(part);
        done += part.rows;
    }
}

/* The new table becomes the step's if that has none yet, and is otherwise merged into it. */
static void adopt(Groups *groups, Lane *lane, Table *table) {
    KappaFrame frame = {
        .inputs = {table->device.groups}, .count = table->used.groups, .reduction.phase = KAPPA_REDUCE_STATES};
    bool is_first;

    pthread_mutex_lock(&groups->lock);
    if ((is_first = groups->table.room.groups == 0)) {
        groups->table = *table;
        *table = (Table){0};
    }
    pthread_mutex_unlock(&groups->lock);
    if (!is_first && frame.count > 0 && table_fold(&groups->step.code, lane, table))
        add_rows(groups, lane, frame, 1, table->used);
}

/* The groups that the rows are first tried with, or 0. Merging a large table into another would cost too much. */
static int64_t hoped_groups(Groups *groups, const Relation *relation, int64_t rows) {
    int64_t expected = groups->step.open.expected_groups;
    int64_t hoped = expected <= FEW_GROUPS ? FEW_GROUPS : ESTIMATE_MARGIN * expected;
    bool has_many_rows = rows >= LEAST_ROWS_PER_GROUP * hoped && !LOAD(groups->has_lost_hope);

    if (!has_keys(&groups->step.code))
        return relation->count > 1;
    if (expected <= FEW_GROUPS)
        return has_many_rows || relation->count > 1 ? hoped : 0;
    return has_many_rows && LOAD(groups->table.used.groups) == 0 ? hoped : 0;
}

/* One launch for all the blocks, into a small table of their own. Returns whether that held their groups. */
static bool add_at_once(Groups *groups, Lane *lane, const Relation *relation, Part part) {
    Code *code = &groups->step.code;
    Amount most = most_room(code);
    int64_t hoped = hoped_groups(groups, relation, part.rows);
    Amount room = {MIN(hoped, most.groups / 4 + 1),
                   variable_columns(code->output_header) ? MIN(hoped * HOPED_KEY_BYTES, most.heap_bytes / 4) : 0};
    Table table = {0};
    KappaFrame frame;
    bool is_done;

    if (hoped == 0 || relation->input != 0 || code->open.shape.prints || code->open.shape.has_globals)
        return false;
    frame = frame_for_part(code->run, lane, (KappaFrame){.reduction.phase = KAPPA_REDUCE_ROWS}, part);
    is_done = table_create(code, lane, &table, room) &&
              table_add(code, lane, &table, frame, part.layers, &table.used) && fits(table.used, room);
    memory_free(code->run, lane, (void *)frame.layers);
    note_failure(groups, lane);
    if (is_done)
        adopt(groups, lane, &table);
    else
        STORE(groups->has_lost_hope, true);
    table_free(code, lane, &table);
    return is_done;
}

static void groups_push(Step *step, Lane *lane, Relation *relation) {
    Groups *groups = (Groups *)step;
    Part whole = part_at(cursor_for(relation), INT64_MAX);

    if (step_is_fed(step))
        ADD(step->run->counters.chunks, relation->count);
    if (!add_at_once(groups, lane, relation, whole))
        add_in_parts(groups, lane, relation, whole.rows);
}

static void send_output(void *step, KappaChunk *output, const KappaFrame *frame) {
    (void)frame;
    step_send(step, 0, output, NULL);
}

/* Leaves the step as it began. After a spill, a group may have been sent more than once. */
static void output_groups(Step *step, Lane *lane, void *unused) {
    Groups *groups = (Groups *)step;

    (void)unused;
    if (!run_goes_on(step->run))
        return;
    if (step->next) {
        step_hand_on(step, lane, table_to_block(&step->code, lane, &groups->table));
        return;
    }
    table_download(&step->code, lane, &groups->table, send_output, step);
    if (groups->spill.bytes > 0)
        STORE(step->run->wants_again, true);
    spill_read(&groups->spill, step->run, send_output, step);
    spill_drop(&groups->spill);
}

static void groups_finish(Step *step, Lane *lane) {
    const Groups *groups = (Groups *)step;
    Amount used = groups->table.used;

    if (!step_may_send(step->next) ||
        (groups->spill.bytes == 0 &&
         used.groups * bytes_per_group(&step->code) + used.heap_bytes <= SHORT_OUTPUT_BYTES))
        output_groups(step, lane, NULL);
    else
        schedule_task(step, run_pick_lane(step->run), output_groups, NULL);
}

/* The table goes with the run's memory. */
static void groups_free(Step *step, Lane *lane) {
    (void)lane;
    spill_drop(&((Groups *)step)->spill);
}

const StepKind groups_step = {sizeof(Groups), true, groups_open, groups_push, groups_finish, groups_free};
