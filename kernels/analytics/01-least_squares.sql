-- Whatever includes this must turn fused multiply-add off, as Wide relies on each operation being rounded.
CREATE FUNCTION kappa.least_squares() RETURNS kappa.module LANGUAGE cuda AS $$
  #include "launching"
  #include "pacing"

  // The normal equations square a problem's condition number, so they are kept to twice a double's digits, each
  // number as the sum of two. That is as accurate as a QR factorisation, and rows can be added in any order.
  struct Wide { double high, low; };

  inline Wide exact_sum(double a, double b) {
    double sum = a + b, from_b = sum - a;
    return {sum, (a - (sum - from_b)) + (b - from_b)};
  }
  inline Wide exact_product(double a, double b) { return {a * b, fma(a, b, -(a * b))}; }

  inline Wide operator-(Wide a) { return {-a.high, -a.low}; }
  inline Wide operator+(Wide a, Wide b) {
    Wide sum = exact_sum(a.high, b.high);
    return exact_sum(sum.high, sum.low + (a.low + b.low));
  }
  inline Wide operator*(Wide a, Wide b) {
    Wide product = exact_product(a.high, b.high);
    return exact_sum(product.high, product.low + (a.high * b.low + a.low * b.high));
  }
  inline Wide inverse(Wide a) {
    Wide guess = {1 / a.high};
    return guess + guess * (Wide{1} + -(a * guess));
  }

  // A term is measured from an origin and in a unit that suit its range, so that neither a large offset nor an extreme
  // scale costs digits.
  struct TermRange { double low, high; };
  struct TermAxis {
    double origin, scale;

    __host__ __device__ double measure(double value) const { return (value - origin) * scale; }
  };

  // Rows of `size` terms: 1, then x, each times the row's scale if there are scales, and then y.
  struct Design {
    const double *x, *y, *scales;
    int64_t rows;
    int size;
    const TermAxis *axes;  // one for each term, if any

    __device__ double term(int64_t row, int j) const {
      double value = j == 0 ? 1 : j == size - 1 ? y[row] : x[row * (size - 2) + j - 1];
      if (axes) value = axes[j].measure(value);
      return scales && j < size - 1 ? scales[row] * value : value;
    }
  };

  // A thread for each term, in each slice of the rows.
  __global__ void find_ranges(Design design, int slices, TermRange *partial) {
    int64_t index = grid_index(), slice = index / design.size;
    if (slice >= slices) return;
    TermRange range = {INFINITY, -INFINITY};
    for (int64_t row = design.rows * slice / slices, end = design.rows * (slice + 1) / slices; row < end; row++) {
      double value = design.term(row, index % design.size);
      kappa::require(isfinite(value), "x or y is NaN or infinite", "Filter out such rows.");
      range = {fmin(range.low, value), fmax(range.high, value)};
    }
    partial[index] = range;
  }

  // A thread for each cell of the upper triangle, in each slice of the rows. It adds `count` rows from the
  // slice's `first` on.
  __global__ void multiply_terms(Design design, int slices, int64_t first, int64_t count, Wide *partial) {
    int64_t index = grid_index(), slice = index / design.size / design.size;
    int a = index / design.size % design.size, b = index % design.size;
    if (slice >= slices || a > b) return;
    Wide sum = partial[index];
    int64_t row = design.rows * slice / slices + first;
    for (int64_t end = min(row + count, design.rows * (slice + 1) / slices); row < end; row++)
      sum = sum + exact_product(design.term(row, a), design.term(row, b));
    kappa::require(fabs(sum.high) < 1e250, "x or y is NaN, infinite or too large to square", "Filter out such rows.");
    partial[index] = sum;
  }

  __global__ void add_slices(const Wide *partial, int slices, int size, Wide *gram) {
    int64_t cell = grid_index();
    int a = cell / size, b = cell % size;
    if (a >= size) return;
    Wide sum = gram[cell];
    for (int64_t slice = 0; slice < slices; slice++) sum = sum + partial[(slice * size + min(a, b)) * size + max(a, b)];
    gram[cell] = sum;
  }

  #ifndef __CUDACC_RTC__
  #include <vector>

  inline int term_count(int64_t width) {
    kappa::require(width <= 1000, "x has more than 1000 elements", "Use fewer features.");
    return width + 2;
  }

  // Widens the ranges, which are none at first, to take in these rows.
  inline void add_to_ranges(Design design, std::vector<TermRange> &ranges) {
    int slices = 1 + min((int)sqrt((double)design.rows), (1 << 16) / design.size);
    kappa::buffer<TermRange> partial((int64_t)slices * design.size);
    find_ranges<<<blocks_for(partial.size()), BLOCK>>>(design, slices, partial);
    ranges.resize(design.size, {INFINITY, -INFINITY});
    int64_t index = 0;
    for (TermRange part : partial.host()) {
      TermRange &range = ranges[index++ % design.size];
      range = {fmin(range.low, part.low), fmax(range.high, part.high)};
    }
  }

  // Measuring is exact: the scale is a power of two, and the origin is 0 or within a factor of two of every value.
  inline std::vector<TermAxis> axes_for(const std::vector<TermRange> &ranges) {
    std::vector<TermAxis> axes(ranges.size(), {0, 1});
    for (size_t j = 1; j < axes.size() && ranges[j].low <= ranges[j].high; j++) {
      double low = ranges[j].low, high = ranges[j].high;
      double origin = high - low <= fmin(fabs(low), fabs(high)) ? low : 0;
      double extent = fmax(fmax(fabs(high - origin), fabs(low - origin)), fmax(fabs(origin) * DBL_EPSILON, 1e-300));
      axes[j] = {origin, ldexp(1.0, -ilogb(extent))};
    }
    return axes;
  }

  inline void add_to_gram(Design design, Wide *gram) {
    int cells = design.size * design.size, slices = 1 + min((int)sqrt((double)design.rows), (1 << 18) / cells);
    kappa::buffer<Wide> partial((int64_t)slices * cells);
    in_turns(design.rows / slices + 1, 1, 32 * max(partial.size(), FULL_GRID), [&](int64_t first, int64_t count) {
      multiply_terms<<<blocks_for(partial.size()), BLOCK>>>(design, slices, first, count, partial);
    });
    add_slices<<<blocks_for(cells), BLOCK>>>(partial, slices, design.size, gram);
  }

  constexpr double SMALLEST_SUM = 1e-250;  // a smaller sum has lost digits to underflow

  struct Fit {
    std::vector<double> coefficients;  // none if the terms are too nearly dependent
    double total_squares, residual_squares;
    std::vector<Wide> wide_coefficients;
  };

  // Whether a sum of squares over `rows` is no more than the rounding of values near the axis's origin would give.
  inline bool is_rounding(double squares, double rows, TermAxis axis) {
    return squares <= 1e-31 * rows * axis.measure(0) * axis.measure(0);
  }

  // Gauss-Jordan elimination in place, which leaves the inverse beside the solution. Its diagonal tells how much
  // the other terms inflate each one's variance. Given the axes, it also refuses a term that adds only rounding.
  inline Fit solve(Wide *gram, int size, double most_inflation, const TermAxis *axes = nullptr) {
    auto at = [&](int a, int b) -> Wide & { return gram[a * size + b]; };
    int last = size - 1;
    std::vector<double> squares(last);
    for (int j = 0; j < last; j++) squares[j] = at(j, j).high;
    Fit fit = {};
    for (int j = 0; j < last; j++) {
      if (!(at(j, j).high * most_inflation > squares[j]) || squares[j] < SMALLEST_SUM) return {};
      if (size > 100) check_in();
      Wide scale = inverse(at(j, j));
      at(j, j) = {1};
      for (int b = 0; b < size; b++) at(j, b) = at(j, b) * scale;
      for (int a = 0; a < size; a++) {
        if (a == j) continue;
        Wide factor = -at(a, j);
        at(a, j) = {};
        for (int b = 0; b < size; b++) at(a, b) = at(a, b) + factor * at(j, b);
      }
      if (j == 0) fit.total_squares = at(last, last).high;
    }
    fit.residual_squares = at(last, last).high;
    for (int j = 0; j < last; j++) {
      if (!(at(j, j).high * squares[j] < most_inflation)) return {};
      if (axes && is_rounding(1 / at(j, j).high, squares[0], axes[j])) return {};
      fit.coefficients.push_back(at(j, last).high);
      fit.wide_coefficients.push_back(at(j, last));
    }
    return fit;
  }

  // From the coefficients of the measured terms to those of the values as they were given.
  inline std::vector<double> in_given_units(const std::vector<Wide> &measured, const std::vector<TermAxis> &axes) {
    std::vector<double> given(measured.size());
    Wide intercept = measured[0] + Wide{-axes.back().measure(0)};
    for (size_t j = 1; j < given.size(); j++) intercept = intercept + measured[j] * Wide{axes[j].measure(0)};
    for (size_t j = 0; j < given.size(); j++) {
      double coefficient = j == 0 ? intercept.high : measured[j].high;
      given[j] = ldexp(coefficient, ilogb(axes[j].scale) - ilogb(axes.back().scale));
      kappa::require(isfinite(given[j]) && (fabs(given[j]) >= DBL_MIN || j == 0 || fabs(coefficient) < DBL_EPSILON),
                     "a coefficient is out of the range of float8", "Bring the scales of x and y closer together.");
    }
    return given;
  }
  #endif
$$;
COMMENT ON FUNCTION kappa.least_squares IS 'module: the normal equations, in twice the precision of float8';
