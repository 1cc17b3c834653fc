#include "postgres.h"

#include "fmgr.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"

#include "columns/casts.h"
#include "compat.h"

/* The header word of a numeric in its short on-disk form, which pg_upgrade keeps stable. */
#define NUMERIC_FORM_MASK 0xC000
#define NUMERIC_SHORT_FORM 0x8000
#define NUMERIC_NEGATIVE 0x2000
#define NUMERIC_WEIGHT_SIGN 0x0040
#define NUMERIC_WEIGHT 0x003F
#define NUMERIC_BASE 10000
#define NUMERIC_MOST_DIGITS 4

/* Where the digits and the power of ten are both exact doubles, one operation rounds as strtod does. */
static Datum numeric_to_double(Datum datum) {
    static const double powers[] = {1, 1e4, 1e8, 1e12, 1e16, 1e20};
    struct varlena *value = PG_DETOAST_DATUM_PACKED(datum);
    int digits = (int)(VARSIZE_ANY_EXHDR(value) / sizeof(uint16)) - 1;
    uint16 words[1 + NUMERIC_MOST_DIGITS] = {0};
    uint64 mantissa = 0;
    double magnitude;
    int exponent;

    if (digits < 0 || digits > NUMERIC_MOST_DIGITS)
        return DirectFunctionCall1(numeric_float8, datum);
    for (int i = 0; i <= digits; i++)
        memcpy(&words[i], VARDATA_ANY(value) + i * sizeof(uint16), sizeof(uint16));
    for (int i = 1; i <= digits; i++)
        mantissa = mantissa * NUMERIC_BASE + words[i];
    exponent = (words[0] & NUMERIC_WEIGHT) - (words[0] & NUMERIC_WEIGHT_SIGN) + 1 - digits;
    if ((words[0] & NUMERIC_FORM_MASK) != NUMERIC_SHORT_FORM || mantissa > UINT64CONST(1) << 53 ||
        abs(exponent) >= (int)lengthof(powers))
        return DirectFunctionCall1(numeric_float8, datum);
    magnitude = exponent < 0 ? (double)mantissa / powers[-exponent] : (double)mantissa * powers[exponent];
    return Float8GetDatum(words[0] & NUMERIC_NEGATIVE ? -magnitude : magnitude);
}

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
