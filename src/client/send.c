/* Sending chunks: which engine gets each, and how it travels through that engine's pinned buffers. */
#include "postgres.h"

#include "utils/memutils.h"

#include "client/run.h"
#include "client/run_state.h"
#include "client/split.h"
#include "pool/leasing/mappings.h"
#include "protocol/cache.h"

/* Other statements may keep all of the shared engine's buffers, so after a moment a chunk takes the socket instead. */
#define SHARED_BUFFER_NAPS 3
#define SMALL_CHUNK_BYTES ((int64)64 << 10)

/* Returns KAPPA_NO_BUFFER then, or if the run has lost the engine. */
static int take_buffer(KappaRun *run, int engine, int64 bytes) {
    for (int naps = 0; run->branches[engine].is_open; naps++) {
        int buffer = arena_take_buffer(engine, bytes);

        if (buffer != KAPPA_NO_BUFFER) {
            activity_enter(PHASE_PACKING, run->name);
            return buffer;
        }
        if (slot_is_shared(lease.slots[engine]) && (naps == SHARED_BUFFER_NAPS || bytes <= SMALL_CHUNK_BYTES))
            break;
        run_nap(run, PHASE_COMPUTING);
    }
    return KAPPA_NO_BUFFER;
}

void run_drop_reservation(KappaRun *run) {
    if (run->buffer != KAPPA_NO_BUFFER)
        arena_free_buffer(run->engine, run->buffer);
    if (run->local_chunk)
        pfree(run->local_chunk);
    run->buffer = KAPPA_NO_BUFFER;
    run->local_chunk = NULL;
}

static KappaChunk *reserved_chunk(const KappaRun *run) {
    return run->local_chunk ? run->local_chunk : (KappaChunk *)arena_buffer(run->engine, run->buffer);
}

static KappaChunk *reserve_on(KappaRun *run, int engine, int64 bytes) {
    run->engine = engine;
    /* Local also if the engine has just gone, so that the loss is reported in its turn, as this job's. */
    if (bytes > KAPPA_BUFFER_BYTES || (run->buffer = take_buffer(run, engine, bytes)) == KAPPA_NO_BUFFER)
        run->local_chunk = MemoryContextAllocHuge(run->context, bytes);
    return reserved_chunk(run);
}

static int least_loaded(const KappaRun *run) {
    int best = run->section.first + run->next_engine % run->engine_count;

    for (int i = 1; i < run->engine_count; i++) {
        int engine = run->section.first + (run->next_engine + i) % run->engine_count;

        if (run->branches[engine].chunks_in_flight < run->branches[best].chunks_in_flight)
            best = engine;
    }
    return best;
}

static bool splits_chunks(const KappaRun *run) {
    return run->engine_count > 1 && run->spread == SPREAD_PARTITIONS;
}

KappaChunk *run_reserve(KappaRun *run, int64 bytes) {
    run_drop_reservation(run);
    /* Until an engine's answers are read, it looks loaded. */
    if (run->is_open && run->engine_count > 1)
        links_catch_up();
    run_prepare(run);
    activity_enter(PHASE_PACKING, run->name);
    if (splits_chunks(run) || run->why_given_up)
        return run->local_chunk = MemoryContextAllocHuge(run->context, bytes);
    return reserve_on(run, least_loaded(run), bytes);
}

static void send_without_buffer(KappaRun *run, KappaMessage message, const char *part, const KappaChunk *segments) {
    char *payload = MemoryContextAllocHuge(run->context, message.bytes + message.payload_bytes);

    memcpy(payload, part, message.bytes);
    if (message.payload_bytes > 0)
        memcpy(payload + message.bytes, segments, message.payload_bytes);
    message.payload_bytes += message.bytes;
    link_send(run->engine, &message, payload, INTERRUPTIBLY);
    pfree(payload);
}

static void send_in_parts(KappaRun *run, KappaMessage message, const KappaChunk *segments) {
    int64 segment_bytes = message.payload_bytes;

    link_set_sending(run->engine, true);
    for (; message.offset < message.chunk_bytes && run->branches[run->engine].is_open;
         message.offset += message.bytes) {
        const char *part = (char *)run->local_chunk + message.offset;

        message.bytes = Min(message.chunk_bytes - message.offset, KAPPA_BUFFER_BYTES);
        message.payload_bytes = message.offset + message.bytes == message.chunk_bytes ? segment_bytes : 0;
        if ((message.buffer = take_buffer(run, run->engine, message.bytes)) == KAPPA_NO_BUFFER) {
            send_without_buffer(run, message, part, segments);
        } else {
            memcpy(arena_buffer(run->engine, message.buffer), part, message.bytes);
            link_send(run->engine, &message, segments, INTERRUPTIBLY);
        }
    }
    link_set_sending(run->engine, false);
}

static int64 count_rows(const KappaChunk *chunk, int flags) {
    int64 rows = 0;

    if (!(flags & KAPPA_CACHED))
        return chunk->rows;
    for (int64 i = 0; i < chunk->rows; i++)
        rows += slice_at(chunk, i)->rows;
    return rows;
}

/* kappa's own code reads only what it is sent, so its engine keeps every range mapped. */
static void note_mappings(const KappaRun *run, KappaChunk *request) {
    for (int64 i = 0; i < request->rows; i++) {
        KappaSource *sources = KAPPA_SOURCES(slice_at(request, i));

        for (int column = 0; column < request->column_count; column++) {
            if (owner_is_kappa(run->owner))
                sources[column].is_borrowed = false;
            else if (!sources[column].is_borrowed)
                mappings_note(lease.slots[run->engine], sources[column].range);
        }
    }
}

static int64 send_reserved(KappaRun *run, int input, const KappaChunk *segments, int flags) {
    Job *job = job_create(run, run->engine, KAPPA_CHUNK, !run->is_table);
    KappaMessage message = {.type = KAPPA_CHUNK,
                            .flags = flags,
                            .run = run->id,
                            .job = job->number,
                            .payload_bytes = segments ? segments->bytes : 0,
                            .input = input,
                            .buffer = run->buffer};

    /* Every engine gets a side table, and the states of groups are no rows of the user's. */
    if (input == 0 || (run->engine == run->section.first && run->spread != SPREAD_GROUPS))
        job->rows = count_rows(reserved_chunk(run), flags);
    if ((flags & KAPPA_CACHED) && run->branches[run->engine].is_open)
        note_mappings(run, reserved_chunk(run));
    run->branches[run->engine].has_rows |= input == 0;
    run->may_be_working = run->is_table;
    if (!run->branches[run->engine].is_open) {
        job_lose(run, job);
    } else if (run->local_chunk) {
        message.chunk_bytes = run->local_chunk->bytes;
        send_in_parts(run, message, segments);
    } else {
        message.bytes = message.chunk_bytes = reserved_chunk(run)->bytes;
        run->buffer = KAPPA_NO_BUFFER;
        link_send(run->engine, &message, segments, INTERRUPTIBLY);
    }
    run_drop_reservation(run);
    return message.job;
}

/* Ends the reservation, and returns its chunk in local memory. */
static KappaChunk *take_reserved(KappaRun *run) {
    KappaChunk *chunk = run->local_chunk;

    if (!chunk) {
        const KappaChunk *pinned = reserved_chunk(run);

        chunk = memcpy(MemoryContextAllocHuge(run->context, pinned->bytes), pinned, pinned->bytes);
    }
    run->local_chunk = NULL;
    run_drop_reservation(run);
    return chunk;
}

static int64 send_copies(KappaRun *run, int engine_count, int input, const KappaChunk *segments, int flags) {
    KappaChunk *chunk = take_reserved(run);
    int64 job = 0;

    for (int engine = run->section.first; engine < run->section.first + engine_count; engine++) {
        memcpy(reserve_on(run, engine, chunk->bytes), chunk, chunk->bytes);
        job = send_reserved(run, input, segments, flags);
    }
    pfree(chunk);
    return job;
}

/* An engine learns the input's columns from a chunk, so its first share is sent even if it is empty. */
static int64 send_shares(KappaRun *run, const KappaChunk *segments) {
    MemoryContext context = AllocSetContextCreate(run->context, "kappa split", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    Placement *placement = &tenant_of(run->is_joined ? group_leader() : MyProc)->placement;
    KappaChunk *chunk = take_reserved(run);
    Split *split = segments ? split_by_segment(chunk, segments) : split_by_row(chunk, &run->sort);
    int64 job = 0;

    split_place(split, placement, run->engine_count);
    FOR_EACH_ENGINE (engine, run) {
        const KappaChunk *header = split_select(split, engine - run->section.first);

        if (header->rows > 0 || !run->branches[engine].has_rows) {
            KappaChunk *share = reserve_on(run, engine, header->bytes);

            job = send_reserved(run, 0, split_write(split, share), 0);
        }
    }
    pfree(chunk);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
    return job;
}

int64 run_send(KappaRun *run, int input, const KappaChunk *segments, int flags) {
    int64 job;

    if (run->why_given_up) {
        run_drop_reservation(run);
        return 0;
    }
    stats_note_call(run);
    if (run->engine_count > 1 && input > 0)
        job = send_copies(run, run->spread == SPREAD_GROUPS ? 1 : run->engine_count, input, segments, flags);
    else if (splits_chunks(run))
        job = send_shares(run, segments);
    else
        job = send_reserved(run, input, segments, flags);
    /* Lone calls keep to one engine, where the body's globals are. */
    if (flags & KAPPA_ALONE)
        links_expect_reply();
    else
        run->next_engine = run->engine - run->section.first + 1;
    run_resume_caller(run);
    return job;
}
