#include "postgres.h"

#include "utils/fmgroids.h"

#include "columns/casts.h"
#include "columns/numeric.h"

bool cast_is_columnar(Oid function) {
    return function == F_FLOAT8_FLOAT4 || function == F_FLOAT8_INT4 || function == F_FLOAT8_INT8 ||
           function == F_INT8_INT4 || function == F_FLOAT8_NUMERIC;
}

#define CAST_EACH(expression)                                                                                          \
    for (int i = 0; i < rows; i++) {                                                                                   \
        Datum value = column->values[i];                                                                               \
                                                                                                                       \
        column->values[i] = column->nulls[i] ? 0 : (expression);                                                       \
    }

void cast_column(Oid function, BatchColumn *column, int rows) {
    if (function == F_FLOAT8_FLOAT4)
        CAST_EACH(Float8GetDatum(DatumGetFloat4(value)))
    else if (function == F_FLOAT8_INT4)
        CAST_EACH(Float8GetDatum(DatumGetInt32(value)))
    else if (function == F_FLOAT8_INT8)
        CAST_EACH(Float8GetDatum((double)DatumGetInt64(value)))
    else if (function == F_INT8_INT4)
        CAST_EACH(Int64GetDatum(DatumGetInt32(value)))
    else
        CAST_EACH(numeric_to_double(value))
}
