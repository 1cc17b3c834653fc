/* From the states of kappa/sql/aggregates.cuh and its kin to SQL values. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "columns/numeric.h"
#include "columns/unpack.h"
#include "functions/aggregate.h"

/* The words of a sum, or of the moments of integers or numerics. */
enum { WORD_ROWS, WORD_SUM, WORD_SQUARES = WORD_SUM + 2 };
enum { INTEGER_SQUARES_WORDS = 3, NUMERIC_SQUARES_WORDS = 5 };

/* PostgreSQL's own state for a covariance is an array of the same numbers. */
#define COVARIANCE_NUMBERS 6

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

static NullableDatum exact_variance(Oid final, const int64 *words, Datum sum, Datum squares) {
    bool is_sample = is_of_sample(final);
    Datum rows = numeric_of(words[WORD_ROWS]);
    Datum spread = NUMERIC(sub, NUMERIC(mul, rows, squares), NUMERIC(mul, sum, sum));
    Datum variance;
    Datum scale;

    if (is_sample && words[WORD_ROWS] == 1)
        return null_value;
    if (DatumGetBool(NUMERIC(le, spread, numeric_of(0))))
        return (NullableDatum){numeric_of(0)};
    variance = NUMERIC(div, spread, NUMERIC(mul, rows, numeric_of(words[WORD_ROWS] - is_sample)));
    if (!is_deviation(final))
        return (NullableDatum){variance};
    scale = DirectFunctionCall1(numeric_scale, variance);
    variance = NUMERIC(round, variance, Int32GetDatum(DatumGetInt32(scale) + GUARD_DIGITS));
    return (NullableDatum){NUMERIC(round, DirectFunctionCall1(numeric_sqrt, variance), scale)};
}

/* For the sums and the moments of integers and numerics, of one row or more. */
static NullableDatum exact_value(const KappaAggregate *aggregate, const int64 *words) {
    bool is_whole = aggregate->kind == STATE_INTEGER_SUM || aggregate->kind == STATE_INTEGER_MOMENTS;
    Datum sum = is_whole ? numeric_of_words(words + WORD_SUM, 2) : unpack_numeric((const char *)(words + WORD_SUM));
    Oid final = aggregate->builtin_final;
    Datum squares;
    Datum unit;

    if (aggregate->kind == STATE_INTEGER_SUM || aggregate->kind == STATE_NUMERIC_SUM)
        return (NullableDatum){is_numeric_mean(final) ? NUMERIC(div, sum, numeric_of(words[WORD_ROWS])) : sum};
    squares = numeric_of_words(words + WORD_SQUARES, is_whole ? INTEGER_SQUARES_WORDS : NUMERIC_SQUARES_WORDS);
    unit = make_numeric(1, DatumGetInt32(DirectFunctionCall1(numeric_scale, sum)));
    return exact_variance(final, words, sum, NUMERIC(mul, NUMERIC(mul, squares, unit), unit));
}

static NullableDatum covariance_value(Oid final, const Datum *numbers) {
    LOCAL_FCINFO(call, 1);
    FmgrInfo function;
    Datum result;

    fmgr_info(final, &function);
    InitFunctionCallInfoData(*call, &function, 1, InvalidOid, NULL, NULL);
    call->args[0] = (NullableDatum){PointerGetDatum(construct_array(unconstify(Datum *, numbers), COVARIANCE_NUMBERS,
                                                                    FLOAT8OID, sizeof(float8), true, TYPALIGN_DOUBLE))};
    result = FunctionCallInvoke(call);
    return (NullableDatum){result, call->isnull};
}

static NullableDatum interval_sum_value(Oid final, const int64 *words) {
    Datum sum = PointerGetDatum(memcpy(palloc(sizeof(Interval)), words + WORD_SUM, sizeof(Interval)));

    if (final != F_INTERVAL_AVG)
        return (NullableDatum){sum};
    return (NullableDatum){DirectFunctionCall2(interval_div, sum, Float8GetDatum((float8)words[WORD_ROWS]))};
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
    KappaArraySpan text = {{0, (uint8)kept[0]}};

    if (aggregate->type->kind != TYPE_TEXT && aggregate->type->kind != TYPE_BYTEA)
        return unpack_entry(aggregate->name, aggregate->type, &aggregate->shape, kept);
    if (text.span.size >= KEPT_TEXT_BYTES)
        refuse_output();
    return unpack_entry(aggregate->name, aggregate->type, &text, kept + 1);
}

static NullableDatum kept_if(bool is_present, const KappaAggregate *aggregate, const void *kept) {
    return is_present ? (NullableDatum){kept_value(aggregate, kept)} : null_value;
}

/* Only here is a group known to be whole, after any spills and whichever engines had its rows. */
static NullableDatum after_initial_value(const KappaAggregate *aggregate, Datum value) {
    LOCAL_FCINFO(call, 2);
    Datum result;

    InitFunctionCallInfoData(*call, aggregate->combine_call, 2, aggregate->collation, NULL, NULL);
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
    case STATE_PAIR_COUNT:
        return (NullableDatum){Int64GetDatum(words[WORD_ROWS])};
    case STATE_INTEGER_SUM:
    case STATE_INTEGER_MOMENTS:
    case STATE_NUMERIC_SUM:
    case STATE_NUMERIC_MOMENTS:
        if (words[WORD_ROWS] == 0)
            return null_value;
        return aggregate->value_type == INT8OID ? (NullableDatum){Int64GetDatum(words[WORD_SUM])}
                                                : exact_value(aggregate, words);
    case STATE_INTERVAL_SUM:
        return words[WORD_ROWS] == 0 ? null_value : interval_sum_value(aggregate->builtin_final, words);
    case STATE_COVARIANCE:
        return covariance_value(aggregate->builtin_final, (const Datum *)state);
    case STATE_BIT_AND:
    case STATE_BIT_OR:
    case STATE_BIT_XOR:
        return kept_if(words[1], aggregate, &(int64){aggregate->kind == STATE_BIT_AND ? ~words[0] : words[0]});
    case STATE_LEAST_TEXT:
    case STATE_GREATEST_TEXT:
        if (words[0] == TEXT_IS_CUT)
            refuse_output();
        return kept_if(words[0], aggregate, words + 1);
    case STATE_FIRST:
    case STATE_LAST:
        return kept_if(((const uint32 *)state)[1], aggregate, words + 2);
    case STATE_FLOAT_SUM:
        return state[sizeof(double)] ? float_sum_value(aggregate->value_type, *(const double *)state) : null_value;
    case STATE_FLOAT_MOMENTS:
        return float_moments_value(aggregate->builtin_final, (const double *)state);
    case STATE_USER:
        return users_value(aggregate, state);
    default:
        return kept_if(state[aggregate->type->width], aggregate, state);
    }
}
