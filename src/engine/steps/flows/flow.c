#include "engine/steps/flows/flow.h"

static Flow **bucket_of(const FlowList *flows, const char *key, size_t key_bytes) {
    return &flows->buckets[hash_bytes(key, key_bytes) % (uint64_t)flows->bucket_count];
}

static void add_to_bucket(FlowList *flows, Flow *flow) {
    Flow **bucket = bucket_of(flows, flow->key, flow->key_bytes);

    flow->next_in_bucket = *bucket;
    *bucket = flow;
}

Flow *flow_find(FlowList *flows, const char *key, size_t key_bytes) {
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
