#include "engine/runs/emit.h"

/* What the backend adds to each row that it keeps. */
#define ROW_OVERHEAD 16
/* Output in proportion to the input is no sign of a runaway. */
#define FREE_OUTPUT_FACTOR 4

static int64_t row_bytes(const KappaChunk *header) {
    int64_t bytes = ROW_OVERHEAD;

    for (int i = 0; i < header->column_count; i++)
        bytes += KAPPA_COLUMNS(header)[i].width;
    return bytes;
}

/* Columns that follow each other with one heap share it. */
static int64_t stored_bytes(const KappaChunk *header) {
    const KappaColumn *columns = KAPPA_COLUMNS(header);
    int64_t bytes = header->rows * row_bytes(header);

    for (int i = 0; i < header->column_count; i++)
        bytes += i > 0 && columns[i].heap == columns[i - 1].heap ? 0 : columns[i].heap_bytes;
    return bytes;
}

void emit_note_input(Code *code, const KappaChunk *header) {
    ADD(code->emitted_bytes, -FREE_OUTPUT_FACTOR * stored_bytes(header));
}

int64_t emit_rows_left(const Code *code) {
    return MAX((code->run->open.emit_limit - LOAD(code->emitted_bytes)) / row_bytes(code->output_header), 1);
}

bool emit_allow(Code *code, const KappaChunk *output) {
    return ADD(code->emitted_bytes, stored_bytes(output)) <= code->run->open.emit_limit ||
           fail(SQLSTATE_LIMIT, KAPPA_EMIT_LIMIT_MESSAGE);
}
