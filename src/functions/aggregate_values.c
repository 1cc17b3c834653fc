/* From the states of kappa/sql/aggregates.cuh to SQL values. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/numeric.h"

#include "columns/unpack.h"
#include "functions/aggregate.h"

/* The words of a sum of integers or numerics, or of integer moments. */
enum { WORD_ROWS, WORD_SUM, WORD_SQUARES = WORD_SUM + 2 };

/* What a user's state started from. */
enum { FROM_NO_ROWS, FROM_INITCOND, FROM_IDENTITY };

/* Digits past those that are kept, so that a square root is in effect rounded only once. */
#define GUARD_DIGITS 40

static const NullableDatum null_value = {.isnull = true};

#define NUMERIC(operation, a, b) DirectFunctionCall2(numeric_##operation, a, b)

static Datum numeric_of(int64 value) {
    return NumericGetDatum(int64_to_numeric(value));
}

static Datum numeric_of_words(const int64 *words, int count) {
    Datum total;

    while (count > 1 && words[count - 1] == words[count - 2] >> 63)
        count--;
    total = numeric_of(words[count - 1]);
    for (int half = 2 * (count - 1) - 1; half >= 0; half--)
        total = NUMERIC(add, NUMERIC(mul, total, numeric_of(INT64CONST(1) << 32)),
                        numeric_of((uint32)(words[half / 2] >> (half % 2 * 32))));
    return total;
}

static NullableDatum integer_variance(const int64 *words, bool is_sample, bool takes_root) {
    Datum rows = numeric_of(words[WORD_ROWS]);
    Datum sum = numeric_of_words(words + WORD_SUM, 2);
    Datum spread = NUMERIC(sub, NUMERIC(mul, rows, numeric_of_words(words + WORD_SQUARES, 3)), NUMERIC(mul, sum, sum));
    Datum variance;
    Datum scale;

    if (is_sample && words[WORD_ROWS] == 1)
        return null_value;
    if (DatumGetBool(NUMERIC(le, spread, numeric_of(0))))
        return (NullableDatum){numeric_of(0)};
    variance = NUMERIC(div, spread, NUMERIC(mul, rows, numeric_of(words[WORD_ROWS] - is_sample)));
    if (!takes_root)
        return (NullableDatum){variance};
    scale = DirectFunctionCall1(numeric_scale, variance);
    variance = NUMERIC(round, variance, Int32GetDatum(DatumGetInt32(scale) + GUARD_DIGITS));
    return (NullableDatum){NUMERIC(round, DirectFunctionCall1(numeric_sqrt, variance), scale)};
}

static NullableDatum numeric_value(Oid final, const int64 *words) {
    switch (final) {
    case F_NUMERIC_POLY_SUM:
        return (NullableDatum){numeric_of_words(words + WORD_SUM, 2)};
    case F_INT8_AVG:
    case F_NUMERIC_POLY_AVG:
        return (NullableDatum){NUMERIC(div, numeric_of_words(words + WORD_SUM, 2), numeric_of(words[WORD_ROWS]))};
    case F_NUMERIC_POLY_VAR_POP:
    case F_NUMERIC_VAR_POP:
        return integer_variance(words, false, false);
    case F_NUMERIC_POLY_VAR_SAMP:
    case F_NUMERIC_VAR_SAMP:
        return integer_variance(words, true, false);
    case F_NUMERIC_POLY_STDDEV_POP:
    case F_NUMERIC_STDDEV_POP:
        return integer_variance(words, false, true);
    default:
        return integer_variance(words, true, true);
    }
}

static NullableDatum numeric_sum_value(Oid final, const int64 *words) {
    Datum sum = unpack_numeric((const char *)(words + WORD_SUM));

    return (NullableDatum){is_numeric_mean(final) ? NUMERIC(div, sum, numeric_of(words[WORD_ROWS])) : sum};
}

static NullableDatum float_moments_value(Oid final, const double *state) {
    double rows = state[0] - is_of_sample(final);
    double mean = state[final == F_FLOAT8_AVG ? 1 : 2] / rows;

    return rows > 0 ? (NullableDatum){Float8GetDatum(is_deviation(final) ? sqrt(mean) : mean)} : null_value;
}

static NullableDatum float_sum_value(Oid type, double sum) {
    if (type == FLOAT8OID)
        return (NullableDatum){Float8GetDatum(sum)};
    if (isinf((float)sum) && !isinf(sum))
        float_overflow_error();
    return (NullableDatum){Float4GetDatum((float)sum)};
}

static Datum kept_value(const KappaAggregate *aggregate, const char *kept) {
    return unpack_entry(aggregate->name, aggregate->type, &aggregate->shape, kept);
}

/* Only here is a group known to be whole, after any spills and whichever engines had its rows. */
static NullableDatum after_initial_value(const KappaAggregate *aggregate, Datum value) {
    LOCAL_FCINFO(call, 2);
    Datum result;

    InitFunctionCallInfoData(*call, aggregate->combine_call, 2, InvalidOid, NULL, NULL);
    call->args[0] = (NullableDatum){kept_value(aggregate, aggregate->initial)};
    call->args[1] = (NullableDatum){value};
    result = FunctionCallInvoke(call);
    return (NullableDatum){result, call->isnull};
}

static NullableDatum users_value(const KappaAggregate *aggregate, const char *state) {
    bool is_present = state[aggregate->value_bytes] != 0;
    char origin = state[aggregate->value_bytes + 1];

    if (origin == FROM_NO_ROWS ? !aggregate->initial : !is_present)
        return null_value;
    if (origin == FROM_IDENTITY && aggregate->initial)
        return after_initial_value(aggregate, kept_value(aggregate, state));
    return (NullableDatum){kept_value(aggregate, origin == FROM_NO_ROWS ? aggregate->initial : state)};
}

NullableDatum aggregate_value(const KappaAggregate *aggregate, const char *state) {
    const int64 *words = (const int64 *)state;

    switch (aggregate->kind) {
    case STATE_COUNT:
        return (NullableDatum){Int64GetDatum(words[WORD_ROWS])};
    case STATE_INTEGER_SUM:
    case STATE_INTEGER_MOMENTS:
        if (words[WORD_ROWS] == 0)
            return null_value;
        return aggregate->value_type == INT8OID ? (NullableDatum){Int64GetDatum(words[WORD_SUM])}
                                                : numeric_value(aggregate->builtin_final, words);
    case STATE_NUMERIC_SUM:
        return words[WORD_ROWS] == 0 ? null_value : numeric_sum_value(aggregate->builtin_final, words);
    case STATE_FLOAT_SUM:
        return state[sizeof(double)] ? float_sum_value(aggregate->value_type, *(const double *)state) : null_value;
    case STATE_FLOAT_MOMENTS:
        return float_moments_value(aggregate->builtin_final, (const double *)state);
    case STATE_USER:
        return users_value(aggregate, state);
    default:
        return state[aggregate->type->width]
                   ? (NullableDatum){unpack_entry(aggregate->name, aggregate->type, NULL, state)}
                   : null_value;
    }
}
