#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "rows/partitioner.h"
#include "settings.h"

#define RECENT_WORDS 256

/* A chunk is sent at this many rows, however many partitions share them. */
#define MAX_ROWS (1 << 20)

typedef struct Key {
    const char *bytes;
    int size;
} Key;

typedef struct Partition {
    Key key;
    int32 number;
    uint32 hash;
    char status;
} Partition;

#define SH_PREFIX partitions
#define SH_ELEMENT_TYPE Partition
#define SH_KEY_TYPE Key
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_bytes((const unsigned char *)(key).bytes, (key).size)
#define SH_EQUAL(table, a, b) ((a).size == (b).size && memcmp((a).bytes, (b).bytes, (a).size) == 0)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Partitioner {
    ChunkBuilder *builder;
    Keys *keys;
    List *key_sources;
    int word_source; /* the batch column of a lone key that is passed by value; otherwise -1 */
    StringInfoData key;

    /* These describe the chunk being filled. */
    MemoryContext chunk_context;
    partitions_hash *partitions;
    int32 partition_count;
    int64 key_bytes;
    Key *partition_keys;
    int32 *sizes;
    int32 *numbers; /* each row's partition */
    struct {
        Datum word;
        int32 number; /* -1 if unused */
    } recent[RECENT_WORDS];
};

void partitioner_clear(Partitioner *partitioner) {
    MemoryContextReset(partitioner->chunk_context);
    partitioner->partitions = partitions_create(partitioner->chunk_context, 16, NULL);
    partitioner->partition_count = 0;
    partitioner->key_bytes = 0;
    memset(partitioner->recent, -1, sizeof(partitioner->recent));
}

/* The arrays are as large as they can ever need to be; the system gives memory only to the parts in use. */
Partitioner *partitioner_create(ChunkBuilder *builder, Keys *keys, List *key_sources) {
    Partitioner *partitioner = palloc0(sizeof(Partitioner));

    partitioner->builder = builder;
    partitioner->keys = keys;
    partitioner->key_sources = key_sources;
    partitioner->word_source = keys_are_one_word(keys) ? linitial_int(key_sources) : -1;
    partitioner->chunk_context = AllocSetContextCreate(CurrentMemoryContext, "kappa chunk", ALLOCSET_DEFAULT_SIZES);
    partitioner->partition_keys = palloc((MAX_ROWS + BATCH_ROWS) * sizeof(Key));
    partitioner->sizes = palloc((MAX_ROWS + BATCH_ROWS) * sizeof(int32));
    partitioner->numbers = palloc((MAX_ROWS + BATCH_ROWS) * sizeof(int32));
    initStringInfo(&partitioner->key);
    partitioner_clear(partitioner);
    return partitioner;
}

static int32 look_up_partition(Partitioner *partitioner, const Batch *batch, int row) {
    MemoryContext outer = MemoryContextSwitchTo(partitioner->builder->scratch);
    StringInfo key = &partitioner->key;
    Partition *partition;
    bool found;

    keys_encode(partitioner->keys, batch, partitioner->key_sources, row, key);
    MemoryContextSwitchTo(outer);
    partition = partitions_insert(partitioner->partitions, (Key){key->data, key->len}, &found);
    if (!found) {
        partition->key.bytes = memcpy(MemoryContextAlloc(partitioner->chunk_context, key->len), key->data, key->len);
        partition->number = partitioner->partition_count++;
        partitioner->partition_keys[partition->number] = partition->key;
        partitioner->sizes[partition->number] = 0;
        partitioner->key_bytes += key->len;
    }
    return partition->number;
}

static inline int32 partition_of(Partitioner *partitioner, const BatchColumn *words, const Batch *batch, int row) {
    Datum word;
    int slot;

    if (!words || words->nulls[row])
        return look_up_partition(partitioner, batch, row);
    word = words->values[row];
    slot = (int)((word * UINT64CONST(0x9E3779B97F4A7C15)) >> 56);
    if (unlikely(partitioner->recent[slot].word != word || partitioner->recent[slot].number < 0)) {
        partitioner->recent[slot].word = word;
        partitioner->recent[slot].number = look_up_partition(partitioner, batch, row);
    }
    return partitioner->recent[slot].number;
}

/* Counts rows into their partitions until one would outgrow a chunk, and returns how many it took. */
static int assign_rows(Partitioner *partitioner, const Batch *batch, int start, int count) {
    const BatchColumn *words = partitioner->word_source >= 0 ? &batch->columns[partitioner->word_source] : NULL;
    int32 *numbers = partitioner->numbers + partitioner->builder->rows;
    int32 *sizes = partitioner->sizes;
    int32 most = kappa_chunk_rows;

    for (int i = 0; i < count; i++) {
        int32 number = partitioner->key_sources || partitioner->partition_count == 0
                           ? partition_of(partitioner, words, batch, start + i)
                           : 0;

        if (sizes[number] == most)
            return i;
        sizes[number]++;
        numbers[i] = number;
    }
    return count;
}

static KappaChunk *allocate_segments(Partitioner *partitioner) {
    KappaChunk *header = MemoryContextAllocZero(partitioner->chunk_context, chunk_header_bytes(KAPPA_SEGMENT_COLUMNS));
    const KappaChunk *data = partitioner->builder->header;
    KappaColumn *columns = KAPPA_COLUMNS(header);
    KappaChunk *segments;

    header->column_count = KAPPA_SEGMENT_COLUMNS;
    columns[KAPPA_SEGMENT_KEY] =
        (KappaColumn){.width = sizeof(KappaSpan), .is_variable = true, .heap_bytes = partitioner->key_bytes};
    columns[KAPPA_SEGMENT_ROWS].width = sizeof(int64);
    for (int i = 0; i < data->column_count; i++)
        columns[KAPPA_SEGMENT_HEAPS].width += KAPPA_COLUMNS(data)[i].is_variable ? sizeof(KappaHeapPart) : 0;
    chunk_lay_out(header, partitioner->partition_count);
    segments = MemoryContextAllocExtended(partitioner->chunk_context, header->bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
    chunk_write_header(segments, header);
    segments->rows = 0;
    return segments;
}

/* Lists the partitions that have rows, and turns each one's size into its first position. */
static void list_segments(Partitioner *partitioner, KappaChunk *segments) {
    char *heap = KAPPA_PLANE(segments, KAPPA_COLUMNS(segments)[KAPPA_SEGMENT_KEY].heap);
    int64 key_start = 0;
    int32 position = 0;

    for (int32 i = 0; i < partitioner->partition_count; i++) {
        Key key = partitioner->partition_keys[i];
        int32 size = partitioner->sizes[i];

        if (size == 0)
            continue;
        ((KappaSpan *)chunk_values(segments, KAPPA_SEGMENT_KEY))[segments->rows] = (KappaSpan){key_start, key.size};
        ((int64 *)chunk_values(segments, KAPPA_SEGMENT_ROWS))[segments->rows++] = size;
        memcpy(heap + key_start, key.bytes, key.size);
        key_start += key.size;
        partitioner->sizes[i] = position;
        position += size;
    }
}

static void list_heap_ranges(const KappaChunk *chunk, KappaChunk *segments) {
    const int64 *sizes = chunk_values(segments, KAPPA_SEGMENT_ROWS);
    KappaHeapPart *part = chunk_values(segments, KAPPA_SEGMENT_HEAPS);

    for (int64 segment = 0, start = 0; segment < segments->rows; start += sizes[segment++]) {
        int64 end = start + sizes[segment];

        for (int i = 0; i < chunk->column_count; i++) {
            if (KAPPA_COLUMNS(chunk)[i].is_variable)
                *part++ = (KappaHeapPart){chunk_heap_start(chunk, i, start), chunk_heap_start(chunk, i, end - 1),
                                          chunk_heap_start(chunk, i, end)};
        }
    }
}

KappaChunk *partitioner_arrange(Partitioner *partitioner) {
    KappaChunk *segments = allocate_segments(partitioner);
    int32 *positions = partitioner->numbers;
    int32 *next = partitioner->sizes;

    list_segments(partitioner, segments);
    for (int64 row = 0, rows = partitioner->builder->rows; segments->rows > 1 && row < rows; row++)
        positions[row] = next[positions[row]]++;
    return segments;
}

void partitioner_write(const Partitioner *partitioner, KappaChunk *chunk, KappaChunk *segments) {
    builder_write(partitioner->builder, chunk, segments->rows > 1 ? partitioner->numbers : NULL);
    list_heap_ranges(chunk, segments);
}

int partitioner_append(Partitioner *partitioner, const Batch *batch, int start, int count) {
    ChunkBuilder *builder = partitioner->builder;
    int assigned = assign_rows(partitioner, batch, start, count);
    int taken = assigned > 0 ? builder_append(builder, batch, start, assigned) : 0;

    for (int i = 0; i < assigned - taken; i++)
        partitioner->sizes[partitioner->numbers[builder->rows + i]]--;
    return taken;
}

bool partitioner_is_full(const Partitioner *partitioner) {
    const ChunkBuilder *builder = partitioner->builder;

    return builder->rows >= MAX_ROWS || builder->bytes + partitioner->key_bytes >= builder->full_bytes;
}
