CREATE FUNCTION kappa.conjugate_gradient(matrix kappa.input, rhs kappa.input, tolerance float8 DEFAULT 1e-10,
                                         max_iterations int4 DEFAULT 10000)
RETURNS TABLE (category text, i int4, value float8, iterations int4, residual float8, converged bool)
LANGUAGE cuda STABLE AS $$
  #pragma kappa input matrix(i int4, j int4, value float8)
  #pragma kappa input rhs(i int4, value float8)
  #include "launching"
  #include "pacing"

  constexpr int DOT_ITEMS = 8;  // for each thread
  constexpr int UNWATCHED_ITERATIONS = 16;
  constexpr int LONG_ROW = 8192;  // entries

  // Compressed sparse rows.
  struct Sparse { const int *starts, *columns; const double *values; int n; };

  // Every scalar stays on the device, so the host only has to look in now and then.
  struct Scalars {
    double one, minus_one, alpha, minus_alpha, beta;
    double squares, curvature, sum;  // r.r, p.Ap, and what dot adds to
    int iterations;
    bool is_running;
  };

  __global__ void count_entries(const int *i, const int *j, const double *value, int entries, int first, int n,
                                int *counts, double *largest) {
    int64_t e = grid_index();
    if (e >= entries) return;
    kappa::require(min(i[e], j[e]) >= first && (int64_t)max(i[e], j[e]) - first < n,
                   "the matrix has an i or j that rhs lacks", "Give rhs a row for every unknown, even where it is 0.");
    kappa::require(isfinite(value[e]), "the matrix has NaN or infinity in it", "Filter out or replace such values.");
    atomicAdd(&counts[i[e] - first], 1);
    raise_to(largest, fabs(value[e]));
  }

  // Fills each row from its end, which leaves `ends` holding the starts.
  __global__ void place_entries(const int *i, const int *j, const double *value, int entries, int first, int shift,
                                int *ends, int *columns, double *values) {
    int64_t e = grid_index();
    if (e >= entries) return;
    int place = atomicSub(&ends[i[e] - first], 1) - 1;
    columns[place] = j[e] - first;
    values[place] = ldexp(value[e], shift);
  }

  // y = A x, with LANES threads for each row.
  template <int LANES, bool HAS_LONG_ROWS>
  __global__ void spmv(Sparse a, const double *__restrict__ x, double *__restrict__ y) {
    int64_t row = grid_index() / LANES;
    if (row >= a.n) return;
    double sum = 0;
    Pace pace;
    for (unsigned e = a.starts[row] + threadIdx.x % LANES, end = a.starts[row + 1]; e < end; e += LANES) {
      if (HAS_LONG_ROWS) pace.add(8);
      sum += a.values[e] * x[a.columns[e]];
    }
    for (int step = LANES / 2; step > 0; step /= 2) sum += __shfl_down_sync(0xffffffff, sum, step);
    if (threadIdx.x % LANES == 0) y[row] = sum;
  }

  // y = a x + b y
  __global__ void axpby(int n, const double *a, const double *x, const double *b, double *y) {
    int64_t i = grid_index();
    if (i < n) y[i] = *a * x[i] + *b * y[i];
  }

  __global__ void dot(int n, const double *x, const double *y, double *sum) {
    double mine = 0;
    int64_t i = (int64_t)blockIdx.x * BLOCK * DOT_ITEMS + threadIdx.x;
    #pragma unroll
    for (int item = 0; item < DOT_ITEMS; item++, i += BLOCK) mine += i < n ? x[i] * y[i] : 0;
    mine = block_sum(mine);
    if (threadIdx.x == 0) atomicAdd(sum, mine);
  }

  // Once the solver has stopped, steps have no length.
  __global__ void choose_step(Scalars *s) {
    if (s->is_running) s->curvature = s->sum;
    s->is_running = s->is_running && s->curvature > 0;
    s->alpha = s->is_running ? s->squares / s->curvature : 0;
    s->minus_alpha = -s->alpha;
    s->iterations += s->is_running;
    s->sum = 0;
  }

  __global__ void choose_direction(Scalars *s, double goal, int max_iterations) {
    s->beta = s->is_running ? s->sum / s->squares : 0;
    s->squares = s->sum;
    s->is_running = s->is_running && s->squares > goal && s->iterations < max_iterations;
    s->sum = 0;
  }

  #pragma kappa host
  kappa::require(tolerance >= 0 && max_iterations >= 0, "tolerance and max_iterations must be at least 0",
                 "Leave them out to get the defaults.");
  // The host holds 64 bytes for each unknown.
  kappa::require(matrix.rows <= INT32_MAX && rhs.rows <= 1 << 25, "the system is too large",
                 "It can have 33554432 unknowns and 2147483647 entries.");
  int n = rhs.rows, entries = matrix.rows, first = INT32_MAX;

  // b is scaled to about 1, so that its squares neither overflow nor vanish.
  kappa::buffer<double> b(n), x(n), r(n), p(n), q(n);
  auto indexes = rhs.i.host();
  auto given = rhs.value.host();
  auto scaled = b.host();
  double largest = 0;
  for (int e = 0; e < n; e++) {
    kappa::require(isfinite(given[e]), "rhs has NaN or infinity in it", "Replace such values.");
    first = min(first, indexes[e]);
    largest = max(largest, fabs(given[e]));
    scaled[e] = NAN;
  }
  double scale = largest > 0 ? ldexp(1.0, ilogb(largest)) : 1, b_squares = 0;
  for (int e = 0; e < n; e++) {
    int64_t place = (int64_t)indexes[e] - first;
    kappa::require(place < n && isnan(scaled[place]), "the values of i in rhs have a gap or a repeat",
                   "Give rhs one row for every unknown, even where it is 0.");
    scaled[place] = given[e] / scale;
    b_squares += scaled[place] * scaled[place];
  }
  b.upload();

  kappa::buffer<int> starts(n + 1), columns(entries);
  kappa::buffer<double> values(entries), largest_entry(1);
  count_entries<<<blocks_for(entries), BLOCK>>>(matrix.i, matrix.j, matrix.value, entries, first, n, starts,
                                                largest_entry);
  // A small matrix is scaled up in the same way.
  int shift = -min(ilogb(fmax(largest_entry.get(0), DBL_MIN)), 0);
  int end = 0, longest = 0;
  for (int &count : starts.host()) longest = max(longest, count), count = end += count;
  starts.upload();
  place_entries<<<blocks_for(entries), BLOCK>>>(matrix.i, matrix.j, matrix.value, entries, first, shift, starts,
                                                columns, values);
  Sparse a = {starts, columns, values, n};

  kappa::buffer<Scalars> scalars(1);
  Scalars *s = scalars, seen = {1, -1};
  int64_t lanes = entries >= 32 * (int64_t)n ? 32 : 1;
  auto product = longest > LONG_ROW ? (lanes == 32 ? spmv<32, true> : spmv<1, true>)
                                    : (lanes == 32 ? spmv<32, false> : spmv<1, false>);
  auto multiply = [&](const double *from, double *to) { product<<<blocks_for(lanes * n), BLOCK>>>(a, from, to); };
  unsigned blocks = blocks_for(n), dot_blocks = blocks_for(n, BLOCK * DOT_ITEMS);
  double goal = tolerance * tolerance * b_squares;

  // The residual that the iterations update drifts from b - A x. So only the latter decides, and may restart them.
  for (;;) {
    scalars.fill(seen);
    multiply(x, r);
    axpby<<<blocks, BLOCK>>>(n, &s->one, b, &s->minus_one, r);
    dot<<<dot_blocks, BLOCK>>>(n, r, r, &s->squares);
    seen = scalars.get(0);
    kappa::require(isfinite(seen.squares), "the matrix is singular, or the solution overflows",
                   "Check the matrix, or scale it towards 1.");
    if (!(seen.squares > goal) || seen.iterations == max_iterations) break;

    p.copy_from(r);
    seen.is_running = true;
    for (scalars.fill(seen); seen.is_running; seen = scalars.get(0))
      for (int step = 0; step < UNWATCHED_ITERATIONS; step++) {
        multiply(p, q);
        dot<<<dot_blocks, BLOCK>>>(n, p, q, &s->sum);
        choose_step<<<1, 1>>>(s);
        axpby<<<blocks, BLOCK>>>(n, &s->alpha, p, &s->one, x);
        axpby<<<blocks, BLOCK>>>(n, &s->minus_alpha, q, &s->one, r);
        dot<<<dot_blocks, BLOCK>>>(n, r, r, &s->sum);
        choose_direction<<<1, 1>>>(s, max(goal, 1e-150), max_iterations);
        axpby<<<blocks, BLOCK>>>(n, &s->one, r, &s->beta, p);
      }
    kappa::require(seen.curvature > 0, "the matrix is singular or not positive definite",
                   "Conjugate gradients need a symmetric positive definite matrix, with both of its triangles given.");
    seen.squares = 0;
  }

  auto solution = x.host();
  double residual = b_squares > 0 ? sqrt(seen.squares / b_squares) : 0, peak = 0;
  int exponent = ilogb(scale) + shift;
  for (double element : solution) peak = max(peak, fabs(element));
  kappa::require(peak == 0 || ldexp(peak, exponent) >= DBL_MIN, "the solution underflows", "Scale rhs up.");
  kappa::require(isfinite(ldexp(peak, exponent)), "the solution overflows", "Scale rhs down.");
  for (int e = 0; e < n; e++)
    emit(first + e, ldexp(solution.data()[e], exponent), seen.iterations, residual, !(seen.squares > goal));
$$;
COMMENT ON FUNCTION kappa.conjugate_gradient IS
  'solves a sparse symmetric positive definite system, from matrix(i, j, value) and rhs(i, value)';
