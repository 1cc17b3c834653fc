CREATE FUNCTION kappa.histogram(input kappa.input, bins int4 DEFAULT 10, lowest float8 DEFAULT NULL,
                                highest float8 DEFAULT NULL)
RETURNS TABLE (category text, bin int4, low float8, high float8, count int8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(x float8)
  #pragma kappa nullable(lowest, highest, input.x)
  #pragma kappa options(--fmad=false)
  #include "pacing"

  constexpr int MOST_BINS = 10000;  // what fits in shared memory
  struct Range { double low, high; };

  #pragma kappa team
  kappa::require(bins >= 1 && bins <= MOST_BINS, "bins must be from 1 to 10000", "For more, group by width_bucket().");
  kappa::require(input.rows <= UINT32_MAX, "a category has too many rows", "Group by width_bucket().");
  kappa::require(lowest.has_value() == highest.has_value(), "lowest and highest must be given together",
                 "Leave both out to span each category's values.");
  __shared__ unsigned counts[MOST_BINS + 2];
  for (int bin = threadIdx.x; bin < bins + 2; bin += team_size) counts[bin] = 0;

  Pace pace;
  const double *values = input.x.data();
  Range range = {lowest.value_or(INFINITY), highest.value_or(-INFINITY)};
  if (!lowest.has_value()) {
    for (int64_t i = threadIdx.x; i < input.rows; i += team_size, pace.add(4))
      if (!input.x.is_null(i)) range = {fmin(range.low, values[i]), fmax(range.high, values[i])};
    range = kappa::team_reduce(range, [](Range a, Range b) { return Range{fmin(a.low, b.low), fmax(a.high, b.high)}; });
    if (range.low > range.high) range = {0, 1};
    // Values that are equal, or all but, still get bins with distinct edges.
    double least = 2 * bins * DBL_EPSILON * fmax(fabs(range.low), fabs(range.high));
    double margin = range.low == range.high ? fmax(least, 0.5) : range.high - range.low < least ? least : 0;
    range = {range.low - margin, range.high + margin};
  }
  double width = (range.high - range.low) / bins;
  kappa::require(isfinite(width) && width > fmax(DBL_EPSILON * fmax(fabs(range.low), fabs(range.high)), DBL_MIN),
                 "the range is empty, infinite or too narrow for so many bins",
                 "Give a finite lowest below highest, or use fewer bins.");
  auto low_edge = [&](int bin) { return bin > bins ? range.high : range.low + (bin - 1) * width; };

  __syncthreads();
  for (int64_t i = threadIdx.x; i < input.rows; i += team_size, pace.add(4)) {
    if (input.x.is_null(i)) continue;
    double x = values[i];
    kappa::require(!isnan(x), "x is NaN", "Replace such values with NULL, which is skipped.");
    int bin = x < range.low ? 0 : x > range.high ? bins + 1 : min((int)((x - range.low) / width) + 1, bins);
    // The quotient is rounded, and it is the edges that are reported.
    if (bin >= 1 && bin <= bins) bin += (bin < bins && x >= low_edge(bin + 1)) - (x < low_edge(bin));
    atomicAdd(&counts[bin], 1u);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins + 2; bin += team_size)
    if (counts[bin] > 0 || (bin >= 1 && bin <= bins))
      emit(bin, bin == 0 ? -INFINITY : low_edge(bin), bin > bins ? INFINITY : low_edge(bin + 1), (int64_t)counts[bin]);
$$;
COMMENT ON FUNCTION kappa.histogram IS 'counts of input(x) in bins of equal width, in each category';
