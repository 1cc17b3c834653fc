CREATE FUNCTION kappa.logistic_regression(input kappa.input, penalty float8 DEFAULT 0, max_iterations int4 DEFAULT 100)
RETURNS TABLE (category text, coefficients float8[], log_loss float8, status text) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(y float8, x float8[])
  #pragma kappa options(--fmad=false)
  #include "least_squares"

  // Where the classes can be separated, coefficients grow for ever and the weights vanish. This gives up before
  // rounding can pass for a solution.
  constexpr double MOST_INFLATION = 1e14;
  // A penalty leaves one solution however the features depend on each other.
  constexpr double MOST_PENALISED_INFLATION = 1e26;

  struct Progress { double loss, largest_move; };

  // A step of Newton's method is a least-squares fit to these targets, with the rows scaled.
  __global__ void linearise(const double *x, const double *y, int64_t count, int width, const TermAxis *axes,
                            const double *coefficients, double *logits, double *scales, double *targets,
                            Progress *progress) {
    int64_t row = grid_index();
    double loss = 0;
    if (row < count) {
      kappa::require(y[row] >= 0 && y[row] <= 1, "y must be from 0 to 1",
                     "For labels such as -1 and 1, give (y > 0)::int.");
      double logit = coefficients[0];
      for (int j = 0; j < width; j++) logit += coefficients[j + 1] * axes[j + 1].measure(x[row * width + j]);
      raise_to(&progress->largest_move, fabs(logit - logits[row]) / (1 + fabs(logit)));
      logits[row] = logit;
      double root_odds = exp(fmin(fmax(logit, -200.0), 200.0) / 2);
      scales[row] = 1 / (root_odds + 1 / root_odds);
      targets[row] = y[row] / root_odds - (1 - y[row]) * root_odds;
      loss = log1p(exp(-fabs(logit))) + (logit > 0 ? 1 - y[row] : -y[row]) * logit;
    }
    loss = block_sum(loss);
    if (threadIdx.x == 0) atomicAdd(&progress->loss, loss);
  }

  #pragma kappa host
  kappa::require(penalty >= 0 && isfinite(penalty) && max_iterations >= 1,
                 "penalty must be finite and at least 0, and max_iterations at least 1",
                 "Leave them out to get the defaults.");
  int size = term_count(input.x.width()), width = size - 2;
  std::vector<TermRange> ranges;
  add_to_ranges({input.x.flat(), input.y, nullptr, input.rows, size}, ranges);
  std::vector<TermAxis> axes = axes_for(ranges);
  axes.back() = {0, 1};
  // The penalty is on the coefficients in the given units, and must not overflow in these.
  std::vector<double> penalties(width + 1);
  for (int j = 1; j <= width && penalty > 0; j++) {
    axes[j].scale = fmin(axes[j].scale, ldexp(1.0, -ilogb(penalty) / 2));
    penalties[j] = penalty * axes[j].scale * axes[j].scale;
  }
  kappa::buffer<TermAxis> axes_on_device(size);
  axes_on_device.copy_from(axes);

  kappa::buffer<double> on_device(width + 1), logits(input.rows), scales(input.rows), targets(input.rows);
  std::vector<double> coefficients(width + 1), step;
  double best = INFINITY;
  bool is_full_step = false;

  for (int64_t iteration = 0; iteration <= max_iterations; iteration++) {
    kappa::buffer<Progress> progress(1);
    on_device.copy_from(coefficients);
    linearise<<<blocks_for(input.rows), BLOCK>>>(input.x.flat(), input.y, input.rows, width, axes_on_device, on_device,
                                                 logits, scales, targets, progress);
    Progress now = progress.get(0);
    if (is_full_step && now.largest_move < 1e-7) {
      std::vector<Wide> measured;
      for (double coefficient : coefficients) measured.push_back({coefficient});
      return emit(in_given_units(measured, axes), now.loss / input.rows, "ok");
    }

    double cost = now.loss;
    for (int j = 1; j <= width; j++) cost += penalties[j] / 2 * coefficients[j] * coefficients[j];
    is_full_step = iteration == 0 || cost <= best * (1 + 1e-9);
    if (!is_full_step) {  // it went too far
      for (int j = 0; j <= width; j++) coefficients[j] -= step[j] /= 2;
      continue;
    }
    best = cost;

    kappa::buffer<Wide> gram(size * size);
    add_to_gram({input.x.flat(), targets, scales, input.rows, size, axes_on_device}, gram);
    auto sums = gram.host();
    for (int j = 1; j <= width; j++) {
      Wide *row = &sums[j * size];
      row[j] = row[j] + Wide{penalties[j]};
      row[size - 1] = row[size - 1] + Wide{-penalties[j] * coefficients[j]};
    }
    step = penalty > 0 ? solve(sums.data(), size, MOST_PENALISED_INFLATION).coefficients
                       : solve(sums.data(), size, MOST_INFLATION, iteration == 0 ? axes.data() : nullptr).coefficients;
    if (step.empty() && iteration == 0) return emit(kappa::null, kappa::null, "singular");
    if (step.empty()) break;
    for (int j = 0; j <= width; j++) coefficients[j] += step[j];
  }
  emit(kappa::null, kappa::null, "no convergence");
$$;
COMMENT ON FUNCTION kappa.logistic_regression IS
  'maximum likelihood over input(y, x) in each category, with the intercept first and an optional L2 penalty';
