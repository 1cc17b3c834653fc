CREATE FUNCTION kappa.power_spectrum(input kappa.input)
RETURNS TABLE (category text, frequency float8, power float8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(t float8, y float8)
  #pragma kappa link(cufft)
  #include "launching"

  __global__ void take_samples(const double *t, const double *y, int n, double interval, double *samples) {
    int64_t i = grid_index();
    if (i >= n) return;
    kappa::require(interval > 0 && (i == 0 || fabs((t[i] - t[i - 1]) / interval - 1) < 0.01),
                   "t must rise in even steps",
                   "Give the input order_by => 't', and fill in missing samples.");
    kappa::require(fabs(y[i]) < 1e140, "y is NaN, infinite or above 1e140", "Replace such samples.");
    samples[i] = y[i];
  }

  // Every frequency but zero and the Nyquist frequency also stands for its negative.
  __global__ void to_density(const double2 *terms, int n, double interval, double *frequency, double *power) {
    int64_t k = grid_index();
    if (k > n / 2) return;
    frequency[k] = k / (n * interval);
    double amplitude = hypot(terms[k].x, terms[k].y) * sqrt(interval / n);
    power[k] = (k == 0 || 2 * k == n ? 1 : 2) * amplitude * amplitude;
    kappa::require(isfinite(n * interval) && isfinite(frequency[k]) && isfinite(power[k]), "the spectrum overflows",
                   "Give t in a unit that is nearer to its step, or scale y down.");
  }

  #pragma kappa host
  kappa::require(input.rows >= 2 && input.rows <= INT32_MAX, "a category must have from 2 to 2147483647 rows",
                 "Leave out the categories that have too few.");
  int n = input.rows, count = n / 2 + 1;
  double interval = (input.t.get(n - 1) - input.t.get(0)) / (n - 1);
  kappa::buffer<double> samples(n), frequencies(count), powers(count);
  kappa::buffer<double2> terms(count);
  take_samples<<<blocks_for(n), BLOCK>>>(input.t, input.y, n, interval, samples);

  cufftHandle plan;
  kappa::check(cufftPlan1d(&plan, n, CUFFT_D2Z, 1));
  struct Destroyer {
    cufftHandle plan;
    ~Destroyer() { cufftDestroy(plan); }
  } destroyer = {plan};
  kappa::check(cufftSetStream(plan, kappa::stream()));
  kappa::check(cufftExecD2Z(plan, samples.data(), terms.data()));
  to_density<<<blocks_for(count), BLOCK>>>(terms, n, interval, frequencies, powers);
  emit_columns(count, frequencies, powers);
$$;
COMMENT ON FUNCTION kappa.power_spectrum IS
  'the one-sided power spectral density of input(t, y) in each category; needs a GPU';
