CREATE FUNCTION kappa.series() RETURNS kappa.module LANGUAGE cuda AS $$
  #include "pacing"

  // Each thread of a team takes one run of a partition's rows. The first thread takes all of a short partition.
  __device__ int64_t run_length(int64_t rows) { return max((rows + blockDim.x - 1) / blockDim.x, (int64_t)16); }

  __device__ double finite_at(const kappa::column<double> &x, int64_t i) {
    kappa::require(isfinite(x[i]), "x is NaN or infinite", "Replace such values with NULL, which is skipped.");
    return x[i];
  }

  __device__ int64_t first_present(const kappa::column<double> &x) {
    int64_t i = 0;
    for (Pace pace; i < x.size() && x.is_null(i); i++) pace.add(4);
    return i;
  }

  // Calls write(i, state) with element(0) to element(i) combined. A thread first combines the run before its own,
  // so that the team's scan gives it all that precedes its rows.
  template <class State, class Element, class Combine, class Write>
  __device__ void scan_rows(int64_t rows, State identity, Element element, Combine combine, Write write) {
    int64_t length = run_length(rows), start = threadIdx.x * length;
    State state = identity;
    Pace pace;
    if (rows > length) {
      for (int64_t i = max(start - length, (int64_t)0); i < start && start < rows; i++, pace.add(4))
        state = combine(state, element(i));
      state = kappa::team_scan(state, combine);
    }
    for (int64_t i = start; i < min(start + length, rows); i++, pace.add(4))
      write(i, state = combine(state, element(i)));
  }
$$;
COMMENT ON FUNCTION kappa.series IS 'module: a team''s parallel scan over the rows of a window''s partition';
