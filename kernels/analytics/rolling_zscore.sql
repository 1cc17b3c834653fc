CREATE FUNCTION kappa.rolling_zscore(x float8, width int4) RETURNS float8
LANGUAGE cuda WINDOW IMMUTABLE PARALLEL SAFE AS $$
  #pragma kappa nullable(x)
  #pragma kappa uniform(width)
  #include "series"

  // Sums of distances from a pivot, scaled so that their squares neither overflow nor vanish. Their rounding error
  // follows the largest that the squares have been.
  struct Frame {
    double pivot, scale, n, sum, squares, most_squares;

    __device__ void change(const kappa::column<double> &x, int64_t i, double sign) {
      if (i < 0 || x.is_null(i)) return;
      double distance = (finite_at(x, i) - pivot) * scale;
      n += sign, sum += sign * distance, squares += sign * distance * distance;
      most_squares = fmax(most_squares, squares);
    }
    __device__ double scatter() const { return squares - sum * (sum / n); }
  };

  #pragma kappa team
  kappa::require(width >= 2, "width must be at least 2", "It counts the current row and those before it.");
  int64_t start = threadIdx.x * run_length(rows), end = min(start + run_length(rows), rows);
  Frame frame = {};
  bool is_started = false;
  Pace pace;
  for (int64_t i = start; i < end; i++) {
    pace.add(8);
    if (is_started) frame.change(x, i, 1), frame.change(x, i - width, -1);
    if (x.is_null(i)) {
      result.set_null(i);
      continue;
    }
    // Starts afresh when too few digits are left, as after an outlier has gone.
    if (!is_started || !(frame.scatter() >= 1e-4 * frame.most_squares && frame.most_squares < 1e200)) {
      int64_t first = max(i - width + 1, (int64_t)0);
      double farthest = DBL_MIN;
      for (int64_t j = first; j < i; j++, pace.add(4))
        if (!x.is_null(j)) farthest = fmax(farthest, fabs(finite_at(x, j) - finite_at(x, i)));
      frame = {x[i], 1 / farthest};
      for (int64_t j = first; j <= i; j++, pace.add(4)) frame.change(x, j, 1);
      is_started = true;
    }
    kappa::require(isfinite(frame.squares), "the range of x overflows", "Scale x down.");
    double from_mean = (x[i] - frame.pivot) * frame.scale - frame.sum / frame.n;
    if (frame.scatter() > 0) result[i] = from_mean / sqrt(frame.scatter() / (frame.n - 1));
    else result.set_null(i);
  }
$$;
COMMENT ON FUNCTION kappa.rolling_zscore IS
  'how many sample standard deviations x is from the mean of the last width rows';
