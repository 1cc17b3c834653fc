#include "postgres.h"

#include "cache/cache.h"
#include "rows/request.h"
#include "rows/sorter.h"
#include "client/link.h"
#include "pool/pool.h"
#include "settings.h"

#define MAX_REQUEST_BYTES (1 << 20)
#define MAX_COPY_BYTES ((int64)64 << 20)
#define REQUESTS_IN_FLIGHT 2

/* One launch gives each of its slices as many threads, so past this many the small ones get a launch of their own. */
#define FEW_SLICES 16
#define LARGE_SLICE_ROWS 131072

typedef struct Request {
    const ChunkBuilder *builder;
    StringInfoData slices;
    int count;
    int64 copy_bytes;
    bool may_stay; /* every slice could stand for a chunk as it lies */
} Request;

typedef struct Feed {
    Packing *packing;
    PackKind kind;
    int input;
    Request large; /* these two run in place */
    Request small;
    int small_count;
    Request copied;
    bool is_stopped;
} Feed;

static Request create_request(const ChunkBuilder *builder) {
    Request request = {.builder = builder, .may_stay = true};

    initStringInfo(&request.slices);
    return request;
}

static void add_slice(Request *request, const CachedSlice *slice) {
    const KappaChunk *header = request->builder->header;
    int bytes = (int)KAPPA_SLICE_BYTES(header->column_count);
    KappaSlice *description;

    enlargeStringInfo(&request->slices, bytes);
    description = memset(request->slices.data + request->slices.len, 0, bytes);
    slice_describe(slice, request->builder->sources, description);
    request->slices.len += bytes;
    request->count++;
    for (int i = 0; i < header->column_count; i++)
        request->may_stay &= !KAPPA_COLUMNS(header)[i].is_variable || (slice->first == 0 && description->is_last);
}

static bool is_full(const Request *request) {
    return request->count == KAPPA_MAX_SLICES || request->slices.len >= MAX_REQUEST_BYTES;
}

static int64 send_request(Request *request, KappaRun *run, int input, int flags) {
    const KappaChunk *header = request->builder->header;
    Size header_bytes = chunk_header_bytes(header->column_count);
    int64 bytes = kappa_align((int64)header_bytes + request->slices.len);
    KappaChunk *chunk = memcpy(run_reserve(run, bytes), header, header_bytes);

    chunk->bytes = bytes;
    chunk->rows = request->count;
    memcpy(KAPPA_PLANE(chunk, header_bytes), request->slices.data, request->slices.len);
    *request = (Request){.builder = request->builder, .slices = request->slices, .may_stay = true};
    resetStringInfo(&request->slices);
    return run_send(run, input, NULL, KAPPA_CACHED | flags);
}

int64 slice_send(const CachedSlice *slice, const ChunkBuilder *builder, KappaRun *run, int flags) {
    Request request = create_request(builder);
    int64 job;

    add_slice(&request, slice);
    job = send_request(&request, run, 0, flags);
    pfree(request.slices.data);
    return job;
}

void feed_allow(Reader *reader, const PackRequest *request) {
    if (!cache_has_tables())
        return;
    if (request->kind == PACK_PRESORTED || (request->kind == PACK_SEGMENTS && request->key_sources)) {
        reader->cache->refusal = "the device cannot partition or sort this input";
    } else if (request->sort_keys && engines_wanted() > 1) {
        reader->cache->refusal = "the partitions are spread over several engines";
    } else {
        const ChunkBuilder *builder =
            sort_builder(request->name, request->values, request->sources, request->sort_keys);

        reader_allow_cache(reader, builder->values, builder->sources);
    }
}

void feed_forbid(Reader *reader) {
    reader->cache->is_allowed = false;
    reader->cache->absorb = NULL;
}

/* `flags` may have KAPPA_ALONE, which keeps both sides awake until the GPU is done. */
static void flush(Feed *feed, Request *request, int flags) {
    Packing *packing = feed->packing;

    if (request->count == 0 || feed->is_stopped)
        return;
    if (request != &feed->copied || (feed->kind == PACK_UNSORTED && request->count == 1 && request->may_stay))
        flags |= KAPPA_IN_PLACE;
    if (!packing->run)
        packing->run = packing->create_run(packing->context);
    send_request(request, packing->run, feed->input, flags);
    if (flags & KAPPA_ALONE)
        links_expect_reply_within(KAPPA_CACHED_SPIN_NS);
    feed->is_stopped = (run_throttle(packing->run, REQUESTS_IN_FLIGHT) & (KAPPA_STOPPED | KAPPA_TOO_LARGE)) != 0;
}

/* A segment is no longer than a chunk, and its flow's memory must stay what it is without the cache. */
static void copy_slice(Feed *feed, CachedSlice slice) {
    Request *request = &feed->copied;
    int64 most_bytes =
        feed->kind == PACK_SEGMENTS ? request->builder->full_bytes : Min(MAX_COPY_BYTES, device_limit_bytes() / 32);
    int64 row_bytes = slice_row_bytes(&slice);
    int64 most_rows =
        Min(Max(most_bytes / row_bytes, 1), feed->kind == PACK_SEGMENTS ? kappa_chunk_rows : PG_INT64_MAX);

    for (int64 end = slice.first + slice.rows; slice.first < end && !feed->is_stopped; slice.first += slice.rows) {
        bool goes_alone;

        slice.rows = Min(end - slice.first, most_rows);
        goes_alone = feed->kind == PACK_UNSORTED && slice.rows >= LARGE_SLICE_ROWS;
        if (goes_alone || request->copy_bytes + slice.rows * row_bytes > most_bytes)
            flush(feed, request, 0);
        add_slice(request, &slice);
        request->copy_bytes += slice.rows * row_bytes;
        if (goes_alone || is_full(request))
            flush(feed, request, 0);
    }
}

static void keep_slice_in_place(Feed *feed, const CachedSlice *slice) {
    Request *request =
        slice->rows >= LARGE_SLICE_ROWS || feed->small_count++ < FEW_SLICES ? &feed->large : &feed->small;

    add_slice(request, slice);
    if (is_full(request))
        flush(feed, request, 0);
}

static bool absorb(void *context, const CachedSlice *slice, bool is_done) {
    Feed *feed = context;

    if (slice->rows > 0 && feed->kind == PACK_PLAIN && !slice_has_casts(slice))
        keep_slice_in_place(feed, slice);
    else if (slice->rows > 0)
        copy_slice(feed, *slice);
    if (is_done) {
        flush(feed, &feed->copied, 0);
        flush(feed, &feed->small, 0);
        flush(feed, &feed->large,
              feed->large.count > 0 && devices_usable() != DEVICE_BIT(CPU_DEVICE) ? KAPPA_ALONE : 0);
    }
    return !feed->is_stopped;
}

void feed_start(Reader *reader, const PackRequest *request, const ChunkBuilder *builder, Packing *packing) {
    Feed *feed;

    if (!reader->cache->is_allowed)
        return;
    feed = palloc(sizeof(Feed));
    *feed = (Feed){.packing = packing,
                   .kind = request->kind,
                   .input = request->input,
                   .large = create_request(builder),
                   .small = create_request(builder),
                   .copied = create_request(builder)};
    reader->cache->absorb = absorb;
    reader->cache->absorber = feed;
}
