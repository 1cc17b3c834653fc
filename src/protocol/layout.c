#include "protocol/layout.h"

#include <string.h>

/* Places the planes of columns whose width, flags and heap_bytes are filled in. */
void chunk_lay_out(KappaChunk *header, int64_t rows) {
    int64_t end = kappa_align((int64_t)chunk_header_bytes(header->column_count));

    for (int i = 0; i < header->column_count; i++) {
        KappaColumn *column = &KAPPA_COLUMNS(header)[i];

        column->values = end;
        end += kappa_align(rows * column->width);
        column->nulls = column->has_nulls ? end : 0;
        end += column->has_nulls ? kappa_align(rows) : 0;
        column->heap = end;
        end += kappa_align(column->heap_bytes);
    }
    header->bytes = end;
    header->rows = header->capacity = rows;
    header->heap_used = 0;
}

/* The same for a kernel's output, where every column names the one heap at the end. */
void chunk_lay_out_shared_heap(KappaChunk *header, int64_t rows, int64_t heap_bytes) {
    KappaColumn *columns = KAPPA_COLUMNS(header);

    for (int i = 0; i < header->column_count; i++)
        columns[i].heap_bytes = 0;
    chunk_lay_out(header, rows);
    for (int i = 0; i < header->column_count; i++) {
        columns[i].heap = header->bytes;
        columns[i].heap_bytes = heap_bytes;
    }
    header->bytes += kappa_align(heap_bytes);
}

static void zero_padding(KappaChunk *chunk, int64_t offset, int64_t bytes) {
    memset(KAPPA_PLANE(chunk, offset + bytes), 0, (size_t)(kappa_align(bytes) - bytes));
}

/* Starts a chunk in dirty memory: everything but the planes' contents. */
void chunk_write_header(KappaChunk *chunk, const KappaChunk *header) {
    size_t header_bytes = chunk_header_bytes(header->column_count);

    memcpy(chunk, header, header_bytes);
    zero_padding(chunk, 0, (int64_t)header_bytes);
    for (int i = 0; i < header->column_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(header)[i];

        zero_padding(chunk, column->values, header->rows * column->width);
        zero_padding(chunk, column->heap, column->heap_bytes);
        if (column->nulls)
            zero_padding(chunk, column->nulls, header->rows);
    }
}

static bool plane_fits(const KappaChunk *chunk, int64_t offset, int64_t bytes) {
    return offset >= 0 && offset % KAPPA_ALIGNMENT == 0 && offset <= chunk->bytes && bytes >= 0 &&
           bytes <= chunk->bytes - offset;
}

/* Whether a chunk from another process has the expected columns, and all its planes within `available` bytes. */
bool chunk_is_sound(const KappaChunk *chunk, int64_t available, const KappaColumn *expected, int column_count) {
    int64_t header_bytes = (int64_t)chunk_header_bytes(column_count);

    if (available < header_bytes || chunk->bytes < header_bytes || chunk->bytes > available ||
        chunk->bytes % KAPPA_ALIGNMENT != 0 || chunk->column_count != column_count || chunk->rows < 0 ||
        chunk->rows > INT32_MAX)
        return false;
    for (int i = 0; i < column_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(chunk)[i];

        if (column->width != expected[i].width || !plane_fits(chunk, column->values, chunk->rows * column->width) ||
            !plane_fits(chunk, column->heap, column->heap_bytes) ||
            (column->nulls && !plane_fits(chunk, column->nulls, chunk->rows)))
            return false;
    }
    return true;
}
