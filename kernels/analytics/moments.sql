-- The mean is counted from origin, one of the values, as a large mean would round its small steps away. m2, m3 and m4
-- are sums of powers of the distance from the mean. All four are in units of a power of two near the values' range, so
-- that the powers neither overflow nor vanish.
CREATE TYPE kappa.moments_state AS (n int8, origin float8, mean float8, m2 float8, m3 float8, m4 float8, unit float8);
CREATE TYPE kappa.moments AS (n int8, mean float8, stddev float8, skewness float8, kurtosis float8);
COMMENT ON TYPE kappa.moments_state IS 'the state of the aggregate moments';
COMMENT ON TYPE kappa.moments IS 'the result of the aggregate moments';

CREATE FUNCTION kappa.moments_math() RETURNS kappa.module LANGUAGE cuda AS $$
  constexpr double SMALLEST_UNIT = 0x1p-900;

  __device__ moments_state in_unit(moments_state s, double unit) {
    if (s.n == 1 || s.unit == unit) return s;
    double ratio = s.unit / unit, square = ratio * ratio;
    return {s.n, s.origin, s.mean * ratio, s.m2 * square, s.m3 * square * ratio, s.m4 * square * square, unit};
  }

  __device__ moments_state merged(moments_state a, moments_state b) {
    if (a.n == 0 || b.n == 0) return a.n == 0 ? b : a;
    double apart = b.origin - a.origin, unit = fmax(a.unit, b.unit);
    if (fabs(apart) > 2 * unit) unit = ldexp(1.0, ilogb(apart));
    a = in_unit(a, unit), b = in_unit(b, unit);
    double share = 1.0 / (a.n + b.n), p = a.n * share, q = b.n * share;
    double d = apart / unit + (b.mean - a.mean), gap = d * d * a.n * q;
    return {a.n + b.n, a.origin, a.mean + q * d, a.m2 + b.m2 + gap,
            a.m3 + b.m3 + d * (gap * (p - q) + 3 * (p * b.m2 - q * a.m2)),
            a.m4 + b.m4 + d * d * (gap * (p * p - p * q + q * q) + 6 * (p * p * b.m2 + q * q * a.m2)) +
                4 * d * (p * b.m3 - q * a.m3),
            unit};
  }
$$;
COMMENT ON FUNCTION kappa.moments_math IS 'module: the moments of two sets of values taken together';

CREATE FUNCTION kappa.moments_add(s kappa.moments_state, x float8) RETURNS kappa.moments_state
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "moments_math"
  #pragma kappa row
  kappa::require(fabs(x) < 1e307, "x is NaN, infinite or above 1e307", "Leave such rows out with FILTER.");
  return merged(s, {1, x, 0, 0, 0, 0, SMALLEST_UNIT});
$$;
COMMENT ON FUNCTION kappa.moments_add IS 'the transition function of moments';

CREATE FUNCTION kappa.moments_merge(a kappa.moments_state, b kappa.moments_state) RETURNS kappa.moments_state
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "moments_math"
  #pragma kappa row
  return merged(a, b);
$$;
COMMENT ON FUNCTION kappa.moments_merge IS 'the combine function of moments';

-- A mean or a skewness that is all but 0 could underflow, which is an error in SQL.
CREATE FUNCTION kappa.moments_final(s kappa.moments_state) RETURNS kappa.moments IMMUTABLE STRICT PARALLEL SAFE
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT ROW(s.n,
             CASE WHEN s.n = 0 THEN NULL
                  WHEN abs(s.mean) < 5e-324::float8 / least(s.unit, 1) THEN s.origin
                  ELSE s.origin + s.mean * s.unit END,
             CASE WHEN s.n > 1 THEN sqrt(s.m2 / (s.n - 1)) * s.unit END,
             CASE WHEN s.m2 = 0 THEN NULL WHEN abs(s.m3) < 1e-200::float8 THEN 0
                  ELSE s.m3 / s.m2 / sqrt(s.m2 / s.n) END,
             CASE WHEN s.m2 > 0 THEN s.m4 / s.m2 / (s.m2 / s.n) - 3 END)::kappa.moments
$$;
COMMENT ON FUNCTION kappa.moments_final IS 'the final function of moments';

CREATE AGGREGATE kappa.moments(x float8) (
  STYPE = kappa.moments_state, INITCOND = '(0,0,0,0,0,0,0)', SFUNC = kappa.moments_add,
  COMBINEFUNC = kappa.moments_merge, FINALFUNC = kappa.moments_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE kappa.moments(float8) IS 'n, mean, sample standard deviation, skewness and excess kurtosis';
