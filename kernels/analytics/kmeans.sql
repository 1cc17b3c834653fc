CREATE FUNCTION kappa.kmeans(input kappa.input, k int4, seed int8 DEFAULT 0, starts float8[] DEFAULT NULL,
                             max_iterations int4 DEFAULT 300, tolerance float8 DEFAULT 1e-6)
RETURNS TABLE (category text, cluster int4, center float8[], size int8, inertia float8, iterations int4, converged bool)
LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(x real[] or float8[])
  #pragma kappa nullable(starts)
  #include "vector_tiles"

  // Starts come from greedy k-means++: each round draws a few rows, with odds in proportion to their squared distance
  // from the starts so far, and keeps the one that leaves the smallest sum of those distances.
  constexpr int TRIALS = 8, TILES_PER_WEIGHER = 4;

  struct Round {
    uint64_t drawn[TRIALS];  // the bits of a lot's value, then its row; zero if no row had any odds
    struct Sums { double of[TRIALS]; } left;
  };

  struct Tally { uint64_t hash, rows; };

  template <class T>
  __global__ void find_largest(const T *panels, int64_t vectors, int dimensions, double *largest) {
    int64_t vector = grid_index();
    if (vector >= vectors) return;
    const T *point = panels + panel_place(vector, dimensions);
    T mine = 0;
    for (int j = 0; j < dimensions * PANEL; j += PANEL) mine = fmax(mine, fabs(point[j]));
    raise_to(largest, mine);
  }

  template <class T>
  __global__ void rescale(T *panels, int64_t size, double scale) {
    int64_t i = grid_index();
    if (i < size) panels[i] = (T)(panels[i] * scale);
  }

  __device__ uint64_t bits_of(float x) { return __float_as_uint(x); }
  __device__ uint64_t bits_of(double x) { return __double_as_longlong(x) ^ (uint64_t)__double_as_longlong(x) >> 32; }

  // A row's random numbers depend on its contents and not on its place, so the result is the same however workers
  // share the scan. Equal rows are numbered in a hash table, so that each has a chance of its own.
  template <class T>
  __global__ void make_keys(const T *points, int64_t count, int dimensions, Tally *tallies, int64_t slots,
                            uint64_t *keys) {
    int64_t row = grid_index();
    if (row >= count) return;
    const T *point = points + panel_place(row, dimensions);
    uint64_t hash = 0;
    for (int j = 0; j < dimensions; j++)
      hash = ((hash ^ hash >> 32) + bits_of(point[j * PANEL])) * 0x9E3779B97F4A7C15 | 1;
    Pace pace;
    for (int64_t slot = (hash >> 32) % slots;; slot = (slot + 1) % slots) {
      pace.add(16);
      uint64_t owner = atomicCAS(&tallies[slot].hash, (uint64_t)0, hash);
      if (owner != 0 && owner != hash) continue;
      keys[row] = hash + atomicAdd(&tallies[slot].rows, (uint64_t)1);
      return;
    }
  }

  // The largest of odds / exponential wins in proportion to the odds.
  template <class T>
  __global__ void draw(const T *points, int64_t count, int dimensions, const T *centers, int chosen,
                       uint64_t seed, const uint64_t *keys, T *nearest, Round *round) {
    int64_t row = grid_index();
    if (row >= count) return;
    const T *point = points + panel_place(row, dimensions);
    if (chosen > 0) {
      const T *latest = centers + panel_place(chosen - 1, dimensions);
      T distance = 0;
      for (int j = 0; j < dimensions * PANEL; j += PANEL) distance += (point[j] - latest[j]) * (point[j] - latest[j]);
      nearest[row] = fmin(nearest[row], distance);
    }
    float odds = chosen > 0 ? (float)nearest[row] : 1;
    kappa::rng random(seed, keys[row], chosen);
    for (int trial = 0; trial < TRIALS && odds > 0; trial++) {
      // The exponential is at least the uniform that it is made from, which rules out nearly every row.
      float uniform = (float)(random.bits() | 1) * 0x1.fffffep-33f;
      if (2 * odds < uniform * __uint_as_float(round->drawn[trial] >> 32)) continue;
      atomicMax(&round->drawn[trial], (uint64_t)__float_as_uint(odds / -log1pf(-uniform)) << 32 | (row + 1));
    }
  }

  // A thread for each trial.
  template <class T>
  __global__ void fetch_trials(const T *points, int dimensions, const Round *round, T *trials) {
    uint64_t lot = round->drawn[threadIdx.x];
    kappa::require(lot != 0, "k is above the number of distinct rows",
                   "Lower k, or leave out the categories that have too few rows.");
    const T *point = points + panel_place((uint32_t)lot - 1, dimensions);
    for (int j = 0; j < dimensions; j++) trials[j * PANEL + threadIdx.x] = point[j * PANEL];
  }

  template <class T>
  __global__ void weigh(const T *points, int64_t count, int dimensions, const T *trials, const T *nearest,
                        Round *round) {
    Round::Sums mine = {};
    int64_t first = ((int64_t)blockIdx.x * TILE_BLOCK * TILES_PER_WEIGHER + threadIdx.x) * TILE_ROWS;
    for (int i = 0; i < TILES_PER_WEIGHER && first < count; i++, first += TILE_BLOCK * TILE_ROWS) {
      T sums[TILE_ROWS][PANEL] = {};
      compare_tile<false>(points, first, trials, 0, dimensions, sums);
      #pragma unroll
      for (int r = 0; r < TILE_ROWS; r++)
        for (int trial = 0; trial < TRIALS && first + r < count; trial++)
          mine.of[trial] += fmin(nearest[first + r], sums[r][trial]);
    }
    mine = kappa::team_reduce(mine, [](Round::Sums a, Round::Sums b) {
      for (int trial = 0; trial < TRIALS; trial++) a.of[trial] += b.of[trial];
      return a;
    });
    for (int trial = 0; trial < TRIALS && threadIdx.x == 0; trial++) atomicAdd(&round->left.of[trial], mine.of[trial]);
  }

  // A later trial must win by more than the rounding of the sums, which changes from run to run.
  template <class T>
  __global__ void adopt(const T *trials, int dimensions, const Round *round, T *center) {
    int best = 0;
    for (int trial = 1; trial < TRIALS; trial++)
      if (round->left.of[trial] < round->left.of[best] * (1 - 1e-9)) best = trial;
    for (int j = threadIdx.x; j < dimensions; j += blockDim.x) center[j * PANEL] = trials[j * PANEL + best];
  }

  // Lloyd's iterations.
  template <class T>
  __global__ void __launch_bounds__(TILE_BLOCK, TILE_BLOCKS<T>)
  assign(const T *points, int64_t count, int dimensions, const T *centers, int k, int *labels, T *nearest,
         double *has_moved) {
    int64_t first = grid_index() * TILE_ROWS;
    if (first >= count) return;
    T best[TILE_ROWS];
    int label[TILE_ROWS] = {};
    for (T &distance : best) distance = INFINITY;
    Pace pace;
    for (int panel = 0; panel < k; panel += PANEL) {
      pace.add(8 * dimensions + 16);
      T sums[TILE_ROWS][PANEL] = {};
      compare_tile<false>(points, first, centers, panel, dimensions, sums);
      #pragma unroll
      for (int t = 0; t < PANEL; t++)
        #pragma unroll
        for (int r = 0; r < TILE_ROWS; r++)
          if (panel + t < k && sums[r][t] < best[r]) best[r] = sums[r][t], label[r] = panel + t;
    }
    #pragma unroll
    for (int r = 0; r < TILE_ROWS; r++) {
      if (first + r >= count) break;
      if (labels[first + r] != label[r] && *has_moved == 0) *has_moved = 1;
      labels[first + r] = label[r];
      nearest[first + r] = best[r];
    }
  }

  // Doubles are added up as steps from their center, as a large sum would round their last digits away.
  template <class T> constexpr bool ADDS_STEPS = sizeof(T) == sizeof(double);

  // A cluster's totals are its coordinates, its size and its inertia. Threads along x take one row's, so that their
  // atomics share a memory transaction, and blocks take turns with the copies, so that they seldom collide.
  template <class T>
  __global__ void add_rows(const T *flat, int64_t count, int dimensions, double scale, const T *centers,
                           const int *labels, const T *nearest, int k, unsigned copy_count, double *copies) {
    int64_t row = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= count) return;
    const T *center = centers + panel_place(labels[row], dimensions);
    double *totals = copies + ((int64_t)(blockIdx.x % copy_count) * k + labels[row]) * (dimensions + 2);
    auto coordinate = [&](int j) {
      return flat[row * dimensions + j] * scale - (ADDS_STEPS<T> ? center[j * PANEL] : 0);
    };
    for (int j = threadIdx.x; j < dimensions + 2; j += blockDim.x)
      atomicAdd(&totals[j], j < dimensions ? coordinate(j) : j == dimensions ? 1.0 : nearest[row]);
  }

  __global__ void add_copies(const double *copies, unsigned copy_count, int64_t size, double *totals) {
    int64_t i = grid_index();
    if (i >= size) return;
    double sum = 0;
    for (unsigned copy = 0; copy < copy_count; copy++) sum += copies[copy * size + i];
    totals[i] = sum;
  }

  #pragma kappa host
  kappa::require(k >= 1, "k must be at least 1", "It is the number of clusters.");
  kappa::require(k <= input.rows, "k is above the number of rows",
                 "Lower k, or leave out the categories that have too few rows.");
  kappa::require(input.rows <= INT32_MAX, "a category has too many rows", "Cluster a sample of them.");
  kappa::require(max_iterations >= 0 && tolerance >= 0, "max_iterations and tolerance must be at least 0",
                 "Leave them out to get the defaults.");
  int64_t count = input.rows;
  int dimensions = checked_dimensions(input.x.width());
  kappa::require(dimensions > 0, "the vectors are empty", "Give every x at least one element.");
  // The host keeps several copies of the centers, and goes through them between launches.
  kappa::require((int64_t)k * dimensions <= 1 << 24, "k times the length of x is above 16777216",
                 "Lower k, or reduce the vectors' dimensions first.");

  using T = decltype(element_of(input.x));
  kappa::buffer<T> points(panel_floats(count, dimensions)), centers(panel_floats(k, dimensions)), nearest(count);
  kappa::buffer<double> largest(1);
  to_panels<T><<<blocks_for(count), BLOCK>>>(input.x.flat(), count, dimensions, false, points);
  find_largest<T><<<blocks_for(count), BLOCK>>>(points, count, dimensions, largest);
  if (starts.has_value()) {
    kappa::require(starts->dim(0) == k && starts->size() == (int64_t)k * dimensions,
                   "starts must have k rows, each as long as x", "Build it with array_agg(x) over k rows.");
    to_panels<double, T><<<blocks_for(k), BLOCK>>>(starts->data(), k, dimensions, false, centers);
    find_largest<T><<<blocks_for(k), BLOCK>>>(centers, k, dimensions, largest);
  }

  // A power of two changes no digit, and keeps the squared distances within a float's range.
  int magnitude = ilogb(fmax(largest.get(0), 1e-290));
  double scale = magnitude < -8 || magnitude > 30 ? ldexp(1.0, 30 - magnitude) : 1;
  if (scale != 1) {
    rescale<T><<<blocks_for(points.size()), BLOCK>>>(points, points.size(), scale);
    rescale<T><<<blocks_for(centers.size()), BLOCK>>>(centers, centers.size(), scale);
  }

  if (!starts.has_value()) {
    kappa::buffer<Round> rounds(k);
    kappa::buffer<T> trials(panel_floats(TRIALS, dimensions));
    unsigned weighers = blocks_for(count, TILE_BLOCK * TILE_ROWS * TILES_PER_WEIGHER);
    kappa::buffer<Tally> tallies(count + count / 2);
    kappa::buffer<uint64_t> keys(count);
    make_keys<T><<<blocks_for(count), BLOCK>>>(points, count, dimensions, tallies, tallies.size(), keys);
    nearest.fill(INFINITY);
    Backlog backlog;
    for (int i = 0; i < k; i++) {
      Round *round = rounds.data() + i;
      draw<T><<<blocks_for(count), BLOCK>>>(points, count, dimensions, centers, i, seed, keys, nearest, round);
      fetch_trials<T><<<1, TRIALS>>>(points, dimensions, round, trials);
      weigh<T><<<weighers, TILE_BLOCK>>>(points, count, dimensions, trials, nearest, round);
      adopt<T><<<1, 32>>>(trials, dimensions, round, centers.data() + panel_place(i, dimensions));
      backlog.add(max(count, FULL_GRID) * (32.0 * dimensions + 256));
    }
  }

  int64_t stride = dimensions + 2, total_count = k * stride;
  unsigned copy_count = max(min(min((1 << 18) / total_count, count / 1024), (int64_t)256), (int64_t)1);
  dim3 adders(4, BLOCK / 4);
  kappa::buffer<int> labels(count);
  kappa::buffer<double> mean_buffer((int64_t)k * dimensions);
  double *means = mean_buffer.host().data();
  T *panels = centers.host().data();
  auto center = [&](int c, int j) -> T & { return panels[panel_place(c, dimensions) + j * PANEL]; };
  for (int64_t i = 0; i < mean_buffer.size(); i++) means[i] = center(i / dimensions, i % dimensions);

  double earlier_inertia = 0;
  for (int iteration = 0;; iteration++) {
    kappa::buffer<double> copies(copy_count * total_count), report(total_count + 1);
    in_turns(count, FULL_GRID * TILE_ROWS, centers.size(), [&](int64_t first, int64_t length) {
      assign<T><<<blocks_for(length, TILE_BLOCK * TILE_ROWS), TILE_BLOCK>>>(
          points.data() + first * dimensions, length, dimensions, centers, k, labels.data() + first,
          nearest.data() + first, report.data() + total_count);
    });
    add_rows<T><<<blocks_for(count, adders.y), adders>>>(input.x.flat(), count, dimensions, scale, centers, labels,
                                                         nearest, k, copy_count, copies);
    add_copies<<<blocks_for(total_count), BLOCK>>>(copies, copy_count, total_count, report);
    double *totals = report.host().data();
    auto size = [&](int c) { return totals[c * stride + dimensions]; };
    auto inertia = [&](int c) -> double & { return totals[c * stride + dimensions + 1]; };
    auto mean_of_rows = [&](int c, int j) {
      return totals[c * stride + j] / size(c) + (ADDS_STEPS<T> ? center(c, j) : 0);
    };

    double all_inertia = 0;
    for (int c = 0; c < k; c++) all_inertia += inertia(c);
    bool converged =
        iteration > 0 && (totals[total_count] == 0 || fabs(earlier_inertia - all_inertia) < tolerance * all_inertia);
    if (converged || iteration == max_iterations) {
      for (int c = 0; c < k; c++) {
        double *mean = means + (int64_t)c * dimensions;
        for (int j = 0; j < dimensions; j++) {
          // The device measured from the center as T holds it.
          double rounding = mean[j] - center(c, j);
          if (size(c) > 0) inertia(c) += size(c) * rounding * (rounding - 2 * (mean_of_rows(c, j) - center(c, j)));
          mean[j] /= scale;
        }
        emit(c + 1, kappa::view<double>{mean, dimensions}, (int64_t)size(c), fmax(inertia(c), 0.0) / scale / scale,
             iteration, converged);
      }
      return;
    }
    earlier_inertia = all_inertia;
    for (int c = 0; c < k; c++)
      for (int j = 0; j < dimensions && size(c) > 0; j++)  // an empty cluster stays where it is
        center(c, j) = (T)(means[(int64_t)c * dimensions + j] = mean_of_rows(c, j));
    centers.upload();
  }
$$;
COMMENT ON FUNCTION kappa.kmeans IS 'k clusters of input(x) in each category, from seeded k-means++ or given starts';
