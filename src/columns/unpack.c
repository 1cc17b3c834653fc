#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "parser/parse_coerce.h"
#include "common/hashfn.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "columns/batch.h"
#include "columns/numeric.h"
#include "columns/unpack.h"
#include "compat.h"

#define VECTOR_MAX_DIMENSIONS 16000

struct Unpacker {
    const char *function;
    List *values;
    bool has_valid_text;
    TupleDesc record;
    MemoryContext context;
    void **domain_caches; /* one for each column */
};

Unpacker *unpacker_create(const char *function, List *values) {
    Unpacker *unpacker = palloc0(sizeof(Unpacker));

    unpacker->function = function;
    unpacker->values = values;
    unpacker->context = CurrentMemoryContext;
    unpacker->domain_caches = palloc0(list_length(values) * sizeof(void *));
    return unpacker;
}

/* For a caller that asks column_has_valid_text about every chunk. */
void unpacker_trust_text(Unpacker *unpacker) {
    unpacker->has_valid_text = true;
}

void refuse_output(void) {
    ereport(ERROR, (errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION), errmsg("a kernel returned malformed output"),
                    errhint("Look for a write through a raw pointer that goes out of bounds.")));
}

static bool is_in_heap(const KappaColumn *column, const KappaSpan *span, int element_bytes) {
    return span->start >= 0 && span->size >= 0 && span->start <= column->heap_bytes &&
           span->size <= (column->heap_bytes - span->start) / element_bytes;
}

const char *span_contents(const KappaChunk *chunk, const KappaColumn *column, const KappaSpan *span,
                          int element_bytes) {
    if (!is_in_heap(column, span, element_bytes))
        refuse_output();
    return KAPPA_PLANE(chunk, column->heap + span->start);
}

bool column_has_valid_text(const KappaChunk *chunk, int index) {
    const KappaColumn *column = &KAPPA_COLUMNS(chunk)[index];

    for (int64 row = 0; row < chunk->rows; row++) {
        const KappaSpan *span = (const KappaSpan *)KAPPA_PLANE(chunk, column->values + row * column->width);

        if (column->nulls && KAPPA_PLANE(chunk, column->nulls)[row])
            continue;
        if (!is_in_heap(column, span, 1) ||
            !pg_verifymbstr(KAPPA_PLANE(chunk, column->heap + span->start), (int)span->size, true))
            return false;
    }
    return true;
}

/* Whether any bits are a valid Datum of the type, so that its values need no unpacking. */
bool type_takes_any_bits(const KappaType *type) {
    return type->oid == INT2OID || type->oid == INT4OID || type->oid == INT8OID || type->oid == FLOAT4OID ||
           type->oid == FLOAT8OID;
}

/* The last column of a sparse output, which must be below `limit`. */
int64 output_origin(const KappaChunk *chunk, int64 row, int64 limit) {
    int64 origin = ((const int64 *)chunk_values(chunk, chunk->column_count - 1))[row];

    if (origin < 0 || origin >= limit)
        refuse_output();
    return origin;
}

static bool is_in_range(Oid type, Datum value) {
    switch (type) {
    case DATEOID:
        return IS_VALID_DATE(DatumGetDateADT(value)) || DATE_NOT_FINITE(DatumGetDateADT(value));
    case TIMEOID:
        return DatumGetTimeADT(value) >= 0 && DatumGetTimeADT(value) <= USECS_PER_DAY;
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        return IS_VALID_TIMESTAMP(DatumGetTimestamp(value)) || TIMESTAMP_NOT_FINITE(DatumGetTimestamp(value));
    default:
        return true;
    }
}

/* Applies what the declared type adds to its base: a length or precision, and a domain's constraints. */
static Datum constrain(const Unpacker *unpacker, const KappaType *type, Datum value, void **domain_cache) {
    Oid coercion;

    if (type->typmod >= 0 && find_typmod_coercion_function(type->base, &coercion) == COERCION_PATH_FUNC)
        value = OidFunctionCall3(coercion, value, Int32GetDatum(type->typmod), BoolGetDatum(false));
    if (type->oid != type->base)
        domain_check(value, false, type->oid, domain_cache, domain_cache ? unpacker->context : NULL);
    return value;
}

static Datum unpack_fixed(const Unpacker *unpacker, const KappaType *type, const char *entry);

static Datum unpack_composite(const Unpacker *unpacker, const KappaType *type, const char *entry) {
    Datum *values = palloc0(type->descriptor->natts * sizeof(Datum));
    bool *nulls = memset(palloc(type->descriptor->natts), true, type->descriptor->natts);

    for (int i = 0; i < type->field_count; i++) {
        const KappaField *field = &type->fields[i];

        if (type->has_null_flags && !entry[field->offset + field->type->width])
            continue;
        values[field->index] =
            constrain(unpacker, field->type, unpack_fixed(unpacker, field->type, entry + field->offset), NULL);
        nulls[field->index] = false;
    }
    return HeapTupleGetDatum(heap_form_tuple(type->descriptor, values, nulls));
}

Datum unpack_numeric(const char *entry) {
    PackedNumeric value;

    memcpy(&value, entry, sizeof(value));
    if (packed_scale(value) > NUMERIC_MOST_SCALE)
        refuse_output();
    return make_numeric(packed_coefficient(value), packed_scale(value));
}

static Datum unpack_fixed(const Unpacker *unpacker, const KappaType *type, const char *entry) {
    Datum value;

    if (type->kind == TYPE_COMPOSITE)
        return unpack_composite(unpacker, type, entry);
    if (type->kind == TYPE_NUMERIC)
        return unpack_numeric(entry);
    if (type->kind == TYPE_STRUCT)
        return PointerGetDatum(memcpy(palloc(type->width), entry, type->width));
    if (type->base == BOOLOID)
        return BoolGetDatum(*entry != 0);
    value = fetch_att(entry, true, type->width);
    if (!is_in_range(type->base, value))
        ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
                        errmsg("function %s returned a %s that is out of range", unpacker->function,
                               format_type_be(type->base)),
                        errhint("Dates count days, and timestamps microseconds, from 2000-01-01.")));
    return value;
}

static void *allocate_varlena(const Unpacker *unpacker, int64 header_bytes, const char *data, int64 bytes) {
    char *value;

    if (bytes > (int64)MaxAllocSize - header_bytes)
        ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                        errmsg("function %s returned a value larger than 1 GB", unpacker->function),
                        errhint("Return it in several rows, from a table function.")));
    value = memset(palloc(header_bytes + bytes), 0, header_bytes);
    memcpy(value + header_bytes, data, bytes);
    SET_VARSIZE(value, header_bytes + bytes);
    return value;
}

static Datum unpack_array(const Unpacker *unpacker, const KappaType *type, const KappaArraySpan *entry,
                          const char *data) {
    const KappaType *element = type->element;
    int dimensions = 0;
    ArrayType *array;

    if (entry->span.size == 0)
        return PointerGetDatum(construct_empty_array(element->oid));
    while (dimensions < KAPPA_MAX_DIMS && entry->dims[dimensions] > 0)
        dimensions++;
    if (ArrayGetNItems(dimensions, entry->dims) != entry->span.size)
        refuse_output();
    array = allocate_varlena(unpacker, ARR_OVERHEAD_NONULLS(dimensions), data, entry->span.size * element->width);
    array->ndim = dimensions;
    array->elemtype = element->oid;
    for (int i = 0; i < dimensions; i++) {
        ARR_DIMS(array)[i] = entry->dims[i];
        ARR_LBOUND(array)[i] = 1;
    }
    for (int64 i = 0; i < entry->span.size; i++) {
        char *item = ARR_DATA_PTR(array) + i * element->width;
        Datum value = constrain(unpacker, element, unpack_fixed(unpacker, element, item), NULL);

        if (element->kind == TYPE_SCALAR)
            store_att_byval(item, value, element->width);
        else
            memcpy(item, DatumGetPointer(value), element->width);
    }
    return PointerGetDatum(array);
}

static Datum unpack_vector(const Unpacker *unpacker, int64 size, const char *data) {
    PgVector *vector = allocate_varlena(unpacker, offsetof(PgVector, values), data, size * (int64)sizeof(float));
    bool is_valid = size >= 1 && size <= VECTOR_MAX_DIMENSIONS;

    for (int64 i = 0; i < size; i++)
        is_valid = is_valid && isfinite(vector->values[i]);
    if (!is_valid)
        ereport(ERROR,
                (errcode(ERRCODE_DATA_EXCEPTION), errmsg("function %s returned an invalid vector", unpacker->function),
                 errhint("A vector has 1 to %d elements, none of them NaN or infinite.", VECTOR_MAX_DIMENSIONS)));
    vector->dimensions = (int16)size;
    return PointerGetDatum(vector);
}

static Datum unpack_image(int64 size, const char *data) {
    uint32 checksum;

    size -= (int64)sizeof(checksum);
    if (size <= 0 || !AllocSizeIsValid(size))
        refuse_output();
    memcpy(&checksum, data + size, sizeof(checksum));
    if (checksum != hash_bytes((const unsigned char *)data, (int)size))
        refuse_output();
    return PointerGetDatum(memcpy(palloc(size), data, size));
}

static Datum unpack_variable(const Unpacker *unpacker, const KappaType *type, const KappaSpan *span, const char *data) {
    void *bytes;

    if (type->kind == TYPE_ARRAY)
        return unpack_array(unpacker, type, (const KappaArraySpan *)span, data);
    if (type->kind == TYPE_IMAGE)
        return unpack_image(span->size, data);
    if (type->kind == TYPE_VECTOR)
        return unpack_vector(unpacker, span->size, data);
    bytes = allocate_varlena(unpacker, VARHDRSZ, data, span->size);
    if (type->kind == TYPE_TEXT && !unpacker->has_valid_text && !pg_verifymbstr(data, (int)span->size, true))
        ereport(ERROR, (errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
                        errmsg("function %s returned text that is invalid in encoding \"%s\"", unpacker->function,
                               GetDatabaseEncodingName()),
                        errhint("Write whole characters and no zero bytes, or return bytea.")));
    return PointerGetDatum(bytes);
}

Datum unpack_entry(const char *function, const KappaType *type, const KappaArraySpan *shape, const char *data) {
    const Unpacker unpacker = {.function = function};

    return constrain(&unpacker, type,
                     type_is_variable(type) ? unpack_variable(&unpacker, type, &shape->span, data)
                                            : unpack_fixed(&unpacker, type, data),
                     NULL);
}

NullableDatum unpack(Unpacker *unpacker, const KappaChunk *chunk, int index, int64 row) {
    const KappaType *type = ((KappaValue *)list_nth(unpacker->values, index))->type;
    const KappaColumn *column = &KAPPA_COLUMNS(chunk)[index];
    const char *entry = KAPPA_PLANE(chunk, column->values + row * column->width);
    const KappaSpan *span = (const KappaSpan *)entry;
    Datum value;

    if (column->nulls && KAPPA_PLANE(chunk, column->nulls)[row]) {
        if (type->oid != type->base)
            domain_check(0, true, type->oid, &unpacker->domain_caches[index], unpacker->context);
        return (NullableDatum){.isnull = true};
    }
    value = type_is_variable(type)
                ? unpack_variable(unpacker, type, span,
                                  span_contents(chunk, column, span, type->element ? type->element->width : 1))
                : unpack_fixed(unpacker, type, entry);
    return (NullableDatum){.value = constrain(unpacker, type, value, &unpacker->domain_caches[index])};
}

static TupleDesc describe_record(const Unpacker *unpacker) {
    MemoryContext outer = MemoryContextSwitchTo(unpacker->context);
    TupleDesc record = CreateTemplateTupleDesc(list_length(unpacker->values));

    for (int i = 0; i < record->natts; i++) {
        const KappaValue *value = list_nth(unpacker->values, i);

        TupleDescInitEntry(record, (AttrNumber)(i + 1), value->name, value->type->oid, -1, 0);
    }
    record = BlessTupleDesc(record);
    MemoryContextSwitchTo(outer);
    return record;
}

NullableDatum unpack_result(Unpacker *unpacker, const KappaChunk *chunk, int64 row) {
    Datum values[FUNC_MAX_ARGS];
    bool nulls[FUNC_MAX_ARGS];

    if (list_length(unpacker->values) == 1)
        return unpack(unpacker, chunk, 0, row);
    if (!unpacker->record)
        unpacker->record = describe_record(unpacker);
    for (int i = 0; i < unpacker->record->natts; i++) {
        NullableDatum field = unpack(unpacker, chunk, i, row);

        values[i] = field.value;
        nulls[i] = field.isnull;
    }
    return (NullableDatum){.value = HeapTupleGetDatum(heap_form_tuple(unpacker->record, values, nulls))};
}
