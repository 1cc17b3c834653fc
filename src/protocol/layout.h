/* Arithmetic on chunk headers. */
#ifndef KAPPA_LAYOUT_H
#define KAPPA_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>

#include "protocol/chunk.h"

static inline int64_t kappa_align(int64_t bytes) {
    return (bytes + KAPPA_ALIGNMENT - 1) / KAPPA_ALIGNMENT * KAPPA_ALIGNMENT;
}

static inline size_t chunk_header_bytes(int64_t column_count) {
    return sizeof(KappaChunk) + (size_t)column_count * sizeof(KappaColumn);
}

static inline void *chunk_values(const KappaChunk *chunk, int column) {
    return KAPPA_PLANE(chunk, KAPPA_COLUMNS(chunk)[column].values);
}

static inline KappaSpan *chunk_span(const KappaChunk *chunk, int column, int64_t row) {
    return (KappaSpan *)((char *)chunk_values(chunk, column) + row * KAPPA_COLUMNS(chunk)[column].width);
}

/* A heap is in the order of its rows. */
static inline int64_t chunk_heap_start(const KappaChunk *chunk, int column, int64_t row) {
    return row == chunk->rows ? KAPPA_COLUMNS(chunk)[column].heap_bytes : chunk_span(chunk, column, row)->start;
}

void chunk_lay_out(KappaChunk *header, int64_t rows);
void chunk_lay_out_shared_heap(KappaChunk *header, int64_t rows, int64_t heap_bytes);
void chunk_write_header(KappaChunk *chunk, const KappaChunk *header);
bool chunk_is_sound(const KappaChunk *chunk, int64_t available, const KappaColumn *expected, int column_count);

/* The header of a chunk whose rows are plain records. */
typedef struct RecordsHeader {
    KappaChunk chunk;
    KappaColumn column;
} RecordsHeader;

static inline RecordsHeader records_header(int32_t width, int64_t count) {
    RecordsHeader header = {{.column_count = 1}, {.width = width}};

    chunk_lay_out(&header.chunk, count);
    return header;
}

#endif
