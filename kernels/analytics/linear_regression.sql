CREATE FUNCTION kappa.linear_regression(input kappa.input)
RETURNS TABLE (category text, coefficients float8[], r2 float8, status text) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(y float8, x float8[])
  #pragma kappa options(--fmad=false)
  #include "least_squares"

  // Of the sums' 32 digits, this leaves about 7.
  constexpr double MOST_INFLATION = 1e24;

  #ifndef __CUDACC_RTC__
  // Makes the sums what they would be had term j always been measured along `to`.
  inline void change_axis(Wide *gram, int size, int j, TermAxis from, TermAxis to) {
    Wide ratio = {to.scale / from.scale}, shift = {to.measure(from.origin)};
    for (int b = 0; b < size; b++) gram[j * size + b] = ratio * gram[j * size + b] + shift * gram[b];
    for (int a = 0; a < size; a++) gram[a * size + j] = ratio * gram[a * size + j] + shift * gram[a * size];
  }
  #endif

  #pragma kappa host per_chunk
  int &size = kappa::host_state<int>("size");
  if (first_chunk) size = term_count(input.x.width());
  kappa::require(input.x.width() + 2 == size, "the arrays must have one length",
                 "Give every x the same number of elements.");
  Design design = {input.x.flat(), input.y, nullptr, input.rows, size};
  auto &gram = kappa::state<Wide>("gram", size * size);
  auto &ranges = kappa::host_state<std::vector<TermRange>>("ranges");
  std::vector<TermAxis> earlier = axes_for(ranges);
  add_to_ranges(design, ranges);
  std::vector<TermAxis> axes = axes_for(ranges);
  if (chunk_offset > 0 && memcmp(earlier.data(), axes.data(), size * sizeof(TermAxis)) != 0) {
    Wide *sums = gram.host().data();
    for (int j = 1; j < size; j++) change_axis(sums, size, j, earlier[j], axes[j]);
    gram.upload();
  }
  kappa::buffer<TermAxis> axes_on_device(size);
  axes_on_device.copy_from(axes);
  design.axes = axes_on_device;
  add_to_gram(design, gram);
  if (!last_chunk) return;

  Wide *sums = gram.host().data();
  double count = sums[0].high;
  Fit fit = solve(sums, size, MOST_INFLATION, axes.data());
  if (fit.coefficients.empty()) return emit(kappa::null, kappa::null, "singular");
  std::vector<double> coefficients = in_given_units(fit.wide_coefficients, axes);
  if (is_rounding(fit.total_squares, count, axes.back())) emit(coefficients, kappa::null, "ok");
  else emit(coefficients, fmin(fmax(1 - fit.residual_squares / fit.total_squares, 0.0), 1.0), "ok");
$$;
COMMENT ON FUNCTION kappa.linear_regression IS
  'least squares over input(y, x) in each category, with the intercept first';
