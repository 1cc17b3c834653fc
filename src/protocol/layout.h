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

void chunk_lay_out(KappaChunk *header, int64_t rows);
void chunk_lay_out_shared_heap(KappaChunk *header, int64_t rows, int64_t heap_bytes);
void chunk_write_header(KappaChunk *chunk, const KappaChunk *header);
bool chunk_is_sound(const KappaChunk *chunk, int64_t available, const KappaColumn *expected, int column_count);

#endif
