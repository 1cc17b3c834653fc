CREATE FUNCTION kappa.jacobi(grid float8[], tolerance float8 DEFAULT 1e-9, max_iterations int4 DEFAULT 1000000)
RETURNS float8[] LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 100000 AS $$
  #include "pacing"
  struct Range { double low, high; };

  #pragma kappa team(512)
  int height = grid.dim(0), width = grid.dim(1);
  kappa::require(width > 0 && grid.dim(2) == 0, "grid must have two dimensions",
                 "Build it with array_agg over its rows.");
  kappa::require(tolerance >= 0 && max_iterations >= 1, "tolerance must be at least 0, and max_iterations at least 1",
                 "Leave them out to get the defaults.");

  __shared__ kappa::array<double> copies[2];
  if (threadIdx.x == 0)
    for (auto &copy : copies) copy = kappa::new_array<double>(height, width);
  __syncthreads();
  const double *given = grid.data();
  auto border_sides = [&](int cell) {
    return (cell < width || cell >= (height - 1) * width) + (cell % width == 0 || cell % width == width - 1);
  };

  // The solution lies within the range of the border, less its corners, which no inner cell touches.
  Pace pace;
  Range range = {INFINITY, -INFINITY};
  for (int cell = threadIdx.x; cell < grid.size(); cell += team_size, pace.add(4)) {
    kappa::require(fabs(given[cell]) < 1e300, "grid has NaN, infinity or a value above 1e300 in it",
                   "Replace such values, or scale the grid down. Inner cells can start at 0.");
    if (border_sides(cell) == 1) range = {fmin(range.low, given[cell]), fmax(range.high, given[cell])};
  }
  range = kappa::team_reduce(range, [](Range a, Range b) { return Range{fmin(a.low, b.low), fmax(a.high, b.high)}; });
  if (height < 3 || width < 3) return grid;
  // Cells are counted from the value of that range nearest to 0, so that an offset costs no digits.
  double origin = fmin(fmax(0.0, range.low), range.high), least_move = tolerance * fmin(range.high - range.low, 1.0);
  for (int cell = threadIdx.x; cell < grid.size(); cell += team_size, pace.add(4))
    copies[0][cell] = copies[1][cell] = fmin(fmax(given[cell], range.low), range.high) - origin;
  __syncthreads();

  for (int sweep = 0; sweep < max_iterations; sweep++) {
    const double *from = copies[sweep % 2].data();
    double *to = copies[1 - sweep % 2].data();
    bool has_moved = false;
    // Each warp takes whole rows.
    for (int i = 1 + threadIdx.x / 32; i < height - 1; i += team_size / 32)
      for (int cell = i * width + 1 + threadIdx.x % 32; cell < (i + 1) * width - 1; cell += 32) {
        double mean = (from[cell - width] + from[cell + width] + from[cell - 1] + from[cell + 1]) / 4;
        // Rounding can leave a cell swinging between two values for ever.
        has_moved |= fabs(mean - from[cell]) > least_move && mean != to[cell];
        to[cell] = mean;
        pace.add(4);
      }
    if (__syncthreads_or(has_moved)) continue;
    for (int cell = threadIdx.x; cell < grid.size(); cell += team_size, pace.add(4))
      to[cell] = border_sides(cell) > 0 ? given[cell] : origin + to[cell];
    __syncthreads();
    return copies[1 - sweep % 2];
  }
  kappa::require(false, "the grid did not converge", "Raise max_iterations or tolerance.");
  return kappa::null;
$$;
COMMENT ON FUNCTION kappa.jacobi IS
  'relaxes a grid''s inner cells to the mean of their neighbours, with its border fixed';
