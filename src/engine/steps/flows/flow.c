/* The bookkeeping of flows: finding one by its key, and the lists of pieces that hold its rows. */
#include "engine/steps/flows/flows.h"

static Flow **bucket_of(const Flows *flows, const char *key, size_t key_bytes) {
    return &flows->buckets[hash_bytes(key, key_bytes) % (uint64_t)flows->bucket_count];
}

static void add_to_bucket(Flows *flows, Flow *flow) {
    Flow **bucket = bucket_of(flows, flow->key, flow->key_bytes);

    flow->next_in_bucket = *bucket;
    *bucket = flow;
}

/* Creates the flow, without a lane, if the key is new. */
Flow *flows_find(Flows *flows, const char *key, size_t key_bytes) {
    Flow *flow;

    if (flows->count >= flows->bucket_count) {
        free(flows->buckets);
        flows->bucket_count = 4 * flows->bucket_count + 61;
        flows->buckets = allocate_zeroed((size_t)flows->bucket_count * sizeof(Flow *));
        for (flow = flows->first; flow; flow = flow->next)
            add_to_bucket(flows, flow);
    }
    for (flow = *bucket_of(flows, key, key_bytes); flow; flow = flow->next_in_bucket)
        if (flow->key_bytes == key_bytes && memcmp(flow->key, key, key_bytes) == 0)
            return flow;

    flow = allocate_zeroed(sizeof(Flow) + key_bytes);
    flow->lane = -1;
    flow->key_bytes = key_bytes;
    memcpy(flow->key, key, key_bytes);
    add_to_bucket(flows, flow);
    *(flows->first ? &flows->last->next : &flows->first) = flow;
    flows->last = flow;
    flows->count++;
    return flow;
}

/* The chunk that follows an output, with room for its categories' keys. */
KappaChunk *key_chunk_create(int64_t count, int64_t key_bytes) {
    struct {
        KappaChunk chunk;
        KappaColumn keys;
    } header = {{.column_count = 1}, {.width = sizeof(KappaSpan), .is_variable = true, .heap_bytes = key_bytes}};

    chunk_lay_out(&header.chunk, count);
    return memcpy(allocate_zeroed((size_t)header.chunk.bytes), &header, sizeof(header));
}

KappaChunk *flow_keys(const Flow *flow) {
    KappaChunk *keys = key_chunk_create(1, (int64_t)flow->key_bytes);

    ((KappaSpan *)chunk_values(keys, 0))->size = (int64_t)flow->key_bytes;
    memcpy(KAPPA_PLANE(keys, KAPPA_COLUMNS(keys)->heap), flow->key, flow->key_bytes);
    return keys;
}

/* The last column of a sparse output. */
int64_t *output_origins(KappaChunk *output) {
    return chunk_values(output, output->column_count - 1);
}

int variable_columns(const KappaChunk *header) {
    int count = 0;

    for (int i = 0; i < header->column_count; i++)
        count += KAPPA_COLUMNS(header)[i].is_variable != 0;
    return count;
}

Piece *piece_create(Block *block, int64_t start, int64_t rows, const KappaHeapRange *heaps) {
    size_t heap_bytes = (size_t)variable_columns(block->header) * sizeof(KappaHeapRange);
    Piece *piece = allocate(sizeof(Piece) + heap_bytes);

    *piece = (Piece){.block = block, .start = start, .rows = rows};
    memcpy(piece->heaps, heaps, heap_bytes);
    ADD(block->references, 1);
    return piece;
}

/* Shortens the piece by one row, perhaps to nothing, and returns that row. */
Piece *piece_split_last_row(Piece *piece) {
    Piece *last = piece_create(piece->block, piece->start + piece->rows - 1, 1, piece->heaps);

    piece->rows--;
    for (int i = variable_columns(piece->block->header) - 1; i >= 0; i--)
        piece->heaps[i].end = last->heaps[i].start = piece->heaps[i].last_row_start;
    return last;
}

static int64_t piece_bytes(const Piece *piece) {
    const KappaChunk *header = piece->block->header;

    return header->bytes / MAX(header->rows, 1) * piece->rows;
}

void pieces_add(Pieces *pieces, Piece *piece) {
    piece->next = NULL;
    pieces_join(pieces, &(Pieces){piece, piece, piece->rows, piece_bytes(piece)});
}

/* Leaves `from` empty. */
void pieces_join(Pieces *to, Pieces *from) {
    if (!from->first)
        return;
    *(to->first ? &to->last->next : &to->first) = from->first;
    to->last = from->last;
    to->rows += from->rows;
    to->bytes += from->bytes;
    *from = (Pieces){0};
}

void pieces_free(Run *run, Lane *lane, Pieces *pieces) {
    for (Piece *piece; (piece = pieces->first);) {
        pieces->first = piece->next;
        block_release(run, lane, piece->block);
        free(piece);
    }
    *pieces = (Pieces){0};
}
