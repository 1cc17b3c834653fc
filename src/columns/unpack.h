/* From an engine's output to SQL values. Nothing in the output is trusted. */
#ifndef KAPPA_UNPACK_H
#define KAPPA_UNPACK_H

#include "access/tupmacs.h"

#include "types/types.h"

typedef struct Unpacker Unpacker;

/* For a list of KappaValue, which are a chunk's first columns. */
Unpacker *unpacker_create(const char *function, List *values);
void unpacker_trust_text(Unpacker *unpacker);
NullableDatum unpack(Unpacker *unpacker, const KappaChunk *chunk, int column, int64 row);
/* The result of a plain function: its one column, or a record of them all. */
NullableDatum unpack_result(Unpacker *unpacker, const KappaChunk *chunk, int64 row);

/* A value that is not in a column: of a fixed-width type, or the contents of an array or a text of this shape. */
Datum unpack_entry(const char *function, const KappaType *type, const KappaArraySpan *shape, const char *data);
Datum unpack_numeric(const char *entry);

bool column_has_valid_text(const KappaChunk *chunk, int index);
bool type_takes_any_bits(const KappaType *type);

static inline NullableDatum unpack_bits(const KappaChunk *chunk, int index, int64 row) {
    const KappaColumn *column = &KAPPA_COLUMNS(chunk)[index];

    return (NullableDatum){fetch_att(KAPPA_PLANE(chunk, column->values + row * column->width), true, column->width),
                           column->nulls && KAPPA_PLANE(chunk, column->nulls)[row]};
}

/* The bytes that a KappaSpan names, after checking that the heap holds them. */
const char *span_contents(const KappaChunk *chunk, const KappaColumn *column, const KappaSpan *span, int element_bytes);
int64 output_origin(const KappaChunk *chunk, int64 row, int64 limit);
void refuse_output(void) pg_attribute_cold;

#endif
