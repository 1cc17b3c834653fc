/* numeric as kernels hold it: kappa::numeric of kappa/sql/numeric_type.cuh. */
#ifndef KAPPA_NUMERIC_H
#define KAPPA_NUMERIC_H

#define NUMERIC_MOST_SCALE 63

typedef struct PackedNumeric {
    uint64 low;
    int64 high_and_scale;
} PackedNumeric;

/* NaN, an infinity or a value that does not fit gets a scale above the most, which fails the kernel that reads it. */
PackedNumeric pack_numeric(Datum datum);
void pack_numerics(PackedNumeric *to, const Datum *values, int count);

/* coefficient / 10^scale, for any coefficient and a scale up to the most. */
Datum make_numeric(int128 coefficient, int scale);

static inline int packed_scale(PackedNumeric value) {
    return (int)(value.high_and_scale & 0xFF);
}

static inline int128 packed_coefficient(PackedNumeric value) {
    return (int128)((uint128)(value.high_and_scale >> 8) << 64 | value.low);
}

/* The same bits as PostgreSQL's cast. */
Datum numeric_to_double(Datum datum);

#endif
