CREATE FUNCTION kappa.asian_option(is_call bool, spot float8, strike float8, years float8, rate float8,
                                   volatility float8, dividend float8 DEFAULT 0, observations int4 DEFAULT 12,
                                   paths int4 DEFAULT 65536, seed int8 DEFAULT 0,
                                   OUT price float8, OUT standard_error float8)
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 100000 AS $$
  #include "launching"
  #include "option_math"
  #include "pacing"

  // With few rows, several blocks share each row's paths, so that even one option fills the GPU.
  constexpr int WANTED_BLOCKS = 4096;

  struct Terms {
    const bool *is_call;
    const double *spot, *strike, *years, *rate, *volatility, *dividend;
    const int *observations, *paths;
    const int64_t *seed;
  };
  struct Sums { double values, squares, paying; };

  // A launch takes some blocks through some of their paths. Each thread's sums are carried to the next launch, so they
  // are added in the same order however the work is cut.
  struct Share {
    int64_t first_block;
    int slice_count, used_slices;  // for each row; no row has paths for the others
    unsigned first_path, end_path;
    bool is_last;
    Sums *carried;

    __device__ int row() const { return (first_block + blockIdx.x) / used_slices; }
    __device__ unsigned slice() const { return (first_block + blockIdx.x) % used_slices; }
  };

  // The steps of the asset's logarithm.
  struct Walk { double drift, shock; int steps; };

  __device__ Walk walk_of(const Terms &t, int64_t row) {
    double step = t.years[row] / t.observations[row], volatility = t.volatility[row];
    return {(t.rate[row] - t.dividend[row] - volatility * volatility / 2) * step, volatility * sqrt(step),
            t.observations[row]};
  }

  // Payoffs are counted in this unit, so that their squares do not vanish.
  __device__ double unit_of(const Terms &t, int64_t row) { return fmin(t.strike[row], 1.0); }

  __device__ Sums added(Sums a, Sums b) { return {a.values + b.values, a.squares + b.squares, a.paying + b.paying}; }

  // Adds up sample(random) over this block's share of its row's paths.
  template <class Sample>
  __device__ void draw_paths(const Terms &t, const Share &share, Sums *slices, Sample sample) {
    int row = share.row();
    unsigned slice = share.slice(), end = min(share.end_path, (unsigned)t.paths[row]);
    if (slice * BLOCK >= (unsigned)t.paths[row]) return;
    Sums mine = share.first_path > 0 ? share.carried[grid_index()] : Sums{};
    for (unsigned path = share.first_path + slice * BLOCK + threadIdx.x; path < end;
         path += share.slice_count * BLOCK) {
      Pace().add();
      kappa::rng random(t.seed[row], path);
      mine = added(mine, sample(random));
    }
    if (!share.is_last) {
      share.carried[grid_index()] = mine;
      return;
    }
    mine = kappa::team_reduce(mine, [](Sums a, Sums b) { return added(a, b); });
    if (threadIdx.x == 0) slices[(int64_t)row * share.slice_count + slice] = mine;
  }

  __device__ Sums sums_of(int64_t row, const Sums *slices, int slice_count) {
    Sums all = {};
    for (int slice = 0; slice < slice_count; slice++) all = added(all, slices[row * slice_count + slice]);
    return all;
  }

  // The option on the geometric mean has a formula, so paths only estimate how much more this one is worth.
  __global__ void simulate(Terms t, Share share, Sums *slices) {
    int row = share.row();
    check_option(t.spot[row], t.strike[row], t.years[row], t.rate[row], t.volatility[row], t.dividend[row]);
    kappa::require(t.observations[row] >= 1 && t.paths[row] >= 2, "there must be at least 1 observation and 2 paths",
                   "Leave them out to get the defaults.");
    // A call's value then lies in paths too rare to be drawn, and the standard error would not show it.
    kappa::require(!t.is_call[row] || exp(t.volatility[row] * t.volatility[row] * t.years[row]) <= t.paths[row],
                   "volatility is too high for so few paths", "Give it as a fraction, 0.2 for 20%, or raise paths.");
    double spot = t.spot[row] / unit_of(t, row), strike = t.strike[row] / unit_of(t, row);
    Walk walk = walk_of(t, row);
    draw_paths(t, share, slices, [&](kappa::rng &random) {
      double logarithm = 0, logarithms = 0, levels = 0;
      paced_loop(walk.steps, [&](int) {
        logarithm += walk.drift + walk.shock * random.normal();
        logarithms += logarithm;
        levels += exp(logarithm);
      });
      double paid = payoff(t.is_call[row], spot * levels / walk.steps, strike);
      double excess = paid - payoff(t.is_call[row], spot * exp(logarithms / walk.steps), strike);
      return Sums{excess, excess * excess, paid > 0 ? 1.0 : 0.0};
    });
  }

  // Where few paths pay, they are drawn again around the one path that adds most to the price, and weighted to undo
  // that (Glasserman, Heidelberger and Shahabuddin, "Asymptotically optimal importance sampling and stratification for
  // pricing path-dependent options", 1999). That path pushes each shock in proportion to the part of its mean that is
  // still to come, so its payoff, `gain`, fixes it. Here prices are in strikes.
  struct Guide {
    double sign, gain, logarithm, to_come;

    __device__ Guide(const Terms &t, int64_t row, double payoff_in_strikes)
        : sign(t.is_call[row] ? 1 : -1), gain(payoff_in_strikes), logarithm(log(t.spot[row] / t.strike[row])),
          to_come(1 + sign * gain) {}

    __device__ double next_push(const Walk &walk) {
      double push = sign * walk.shock * fmax(to_come, 0.0) / gain;
      logarithm += walk.drift + walk.shock * push;
      to_come -= exp(logarithm) / walk.steps;
      return push;
    }
  };

  // `gain` is 0 if the row's first paths will do. The guiding path is exp(rarity) times less likely than the median.
  struct Aim { double gain, rarity; };
  constexpr double MOST_RARITY = 1500;  // beyond which a price rounds to 0

  __global__ void take_aim(Terms t, int64_t first, int64_t count, const Sums *slices, int slice_count, Aim *aims) {
    int64_t row = first + grid_index();
    if (grid_index() >= count) return;
    Walk walk = walk_of(t, row);
    if (walk.steps == 1 || walk.shock == 0 || sums_of(row, slices, slice_count).paying > min(t.paths[row] / 16, 1024))
      return;
    // Bisects the logarithm of the gain, until the path has the mean that it set out for.
    double low = -690, high = t.is_call[row] ? 575 : 0;
    Pace pace;
    for (int round = 0; round < 48; round++) {
      Guide guide(t, row, exp((low + high) / 2));
      double rarity = 0;
      for (int i = 0; i < walk.steps; i++) {
        double push = guide.next_push(walk);
        rarity += push * push / 2;
        pace.add(8);
      }
      (guide.sign * guide.to_come < 0 ? low : high) = (low + high) / 2;
      aims[row] = {guide.gain, rarity};
    }
  }

  __global__ void simulate_aimed(Terms t, Share share, const Aim *aims, Sums *slices) {
    int row = share.row();
    if (aims[row].gain == 0 || aims[row].rarity > MOST_RARITY) return;
    Walk walk = walk_of(t, row);
    draw_paths(t, share, slices, [&](kappa::rng &random) {
      Guide guide(t, row, aims[row].gain);
      double logarithm = guide.logarithm, levels = 0, log_weight = 0;
      paced_loop(walk.steps, [&](int) {
        double push = guide.next_push(walk), normal = random.normal();
        logarithm += walk.drift + walk.shock * (push + normal);
        levels += exp(logarithm);
        log_weight -= push * normal;
      });
      double paid = payoff(t.is_call[row], levels / walk.steps, 1), value = paid / guide.gain * exp(log_weight);
      return paid > 0 ? Sums{value, value * value, 1} : Sums{};
    });
  }

  __device__ double geometric_option(const Terms &t, int64_t row) {
    double n = t.observations[row], years = t.years[row], variance = t.volatility[row] * t.volatility[row];
    double log_mean = (t.rate[row] - t.dividend[row] - variance / 2) * years * (n + 1) / (2 * n);
    double log_variance = variance * years * (n + 1) * (2 * n + 1) / (6 * n * n);
    double forward = t.spot[row] / unit_of(t, row) * exp(log_mean + log_variance / 2);
    return black(t.is_call[row], forward, t.strike[row] / unit_of(t, row), sqrt(log_variance));
  }

  __global__ void conclude(Terms t, int count, const Sums *slices, int slice_count, const Aim *aims, double *price,
                           double *error) {
    int64_t row = grid_index();
    if (row >= count) return;
    Aim aim = aims[row];
    Sums all = aim.rarity > MOST_RARITY ? Sums{0, 0, 1} : sums_of(row, slices, slice_count);
    double paths = t.paths[row], growth = t.rate[row] * t.years[row], mean = all.values / paths;
    kappa::require(isfinite(all.squares * paths), "the simulated prices overflow",
                   "Give rate and dividend for a year, as fractions: 0.05 for 5%.");
    kappa::require(aim.gain == 0 || all.paying > 0, "no path pays, so the price is unknown", "Raise paths.");
    double factor = aim.gain == 0 ? unit_of(t, row) * exp(-growth)
                                  : exp(log(aim.gain) + log(t.strike[row]) - growth - aim.rarity);
    price[row] = factor * (aim.gain == 0 ? fmax(geometric_option(t, row) + mean, 0.0) : mean);
    error[row] = factor * sqrt(fmax(all.squares - all.values * mean, 0.0) / (paths - 1) / paths);
  }

  #ifndef __CUDACC_RTC__
  // What each of the threads that the device holds at once does in a launch: about 6 ms on an H100.
  constexpr int64_t STEPS_IN_LAUNCH = 4096;

  struct Effort { int64_t steps, paths; };

  // Calls launch(blocks, share) until all paths are drawn. most(first, end) gives the largest Effort of those rows, and
  // the device holds `wave` blocks at once. A round is one path for each thread.
  template <class Most, class Launch>
  void draw_in_turns(int64_t rows, int slice_count, int64_t wave, Most most, Launch launch) {
    Effort all = most(0, rows);
    if (all.paths == 0) return;
    int used = min((int)blocks_for(all.paths), slice_count);
    int64_t round_paths = slice_count * BLOCK, blocks = rows * used;
    // The device is partly idle as a launch ends, which counts for less after several waves.
    int64_t group = wave * max(STEPS_IN_LAUNCH / all.steps / blocks_for(all.paths, round_paths), (int64_t)4);
    Backlog backlog;
    for (int64_t first = 0; first < blocks; first += group) {
      int64_t count = min(group, blocks - first);
      Effort effort = most(first / used, (first + count - 1) / used + 1);
      int64_t round_steps = effort.steps * blocks_for(count, wave);
      int64_t stride = max(STEPS_IN_LAUNCH / round_steps, (int64_t)1) * round_paths;
      kappa::buffer<Sums> carried(effort.paths > stride ? count * BLOCK : 0);
      for (int64_t path = 0; path < effort.paths; path += stride) {
        int64_t end = min(path + stride, effort.paths);
        launch(count, Share{first, slice_count, used, (unsigned)path, (unsigned)end, end == effort.paths, carried});
        backlog.add((double)TURN * round_steps * blocks_for(end - path, round_paths) / STEPS_IN_LAUNCH);
      }
    }
  }
  #endif

  #pragma kappa host
  Terms terms = {is_call, spot, strike, years, rate, volatility, dividend, observations, paths, seed};
  int slice_count = blocks_for(WANTED_BLOCKS, max(rows, (int64_t)1));
  kappa::buffer<Sums> slices(rows * slice_count);
  kappa::buffer<Aim> aims(rows);
  const int *steps_of = observations.host().data(), *paths_of = paths.host().data();
  const Aim *aim_of = nullptr;
  // A row with too few paths still needs a launch, which refuses it.
  auto most = [&](int64_t first, int64_t end) {
    Effort effort = {1, 0};
    for (int64_t row = first; row < end; row++)
      if (!aim_of || aim_of[row].gain != 0)
        effort = {max(effort.steps, (int64_t)steps_of[row]), max(effort.paths, (int64_t)max(paths_of[row], 1))};
    return effort;
  };
  draw_in_turns(rows, slice_count, kappa::max_blocks(simulate, BLOCK), most,
                [&](unsigned blocks, Share share) { simulate<<<blocks, BLOCK>>>(terms, share, slices); });
  in_turns(rows, FULL_GRID, 48 * 32 * most(0, rows).steps, [&](int64_t first, int64_t count) {
    take_aim<<<blocks_for(count), BLOCK>>>(terms, first, count, slices, slice_count, aims);
  });
  aim_of = aims.host().data();
  draw_in_turns(rows, slice_count, kappa::max_blocks(simulate_aimed, BLOCK), most,
                [&](unsigned blocks, Share share) { simulate_aimed<<<blocks, BLOCK>>>(terms, share, aims, slices); });
  conclude<<<blocks_for(rows), BLOCK>>>(terms, rows, slices, slice_count, aims, price, standard_error);
$$;
COMMENT ON FUNCTION kappa.asian_option IS
  'the Monte Carlo price of an option on the arithmetic mean of evenly spaced observations, and its standard error';
