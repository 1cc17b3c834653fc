CREATE FUNCTION kappa.matmul(a float8[], b float8[]) RETURNS float8[]
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 10000 AS $$
  #include "launching"
  #include "pacing"
  #ifndef __CUDACC_RTC__
  #include <vector>
  #endif

  // One launch serves a chunk of many small products as well as one large one. A thread works out a strip of a
  // column, so that neighbours read b side by side, and each value of it is used several times.
  constexpr int STRIP = 8;

  struct Product {
    int64_t first_thread, first_cell;
    int height, depth, width;
  };
  using Matrices = kappa::column<kappa::array<double>>;

  __global__ void multiply(const Matrices a, const Matrices b, const Product *products, int64_t first, int64_t count,
                           double *cells) {
    int64_t thread = first + grid_index(), row = 0;
    if (grid_index() >= count) return;
    Pace().add();
    for (int64_t end = a.size(); end - row > 1;) {
      int64_t middle = (row + end) / 2;
      (products[middle].first_thread <= thread ? row : end) = middle;
    }
    Product p = products[row];
    int64_t top = (thread - p.first_thread) / p.width * STRIP, column = (thread - p.first_thread) % p.width;
    const double *left = a[row].data() + top * p.depth, *right = b[row].data() + column;
    int height = min(STRIP, (int)(p.height - top));
    double sums[STRIP] = {};
    paced_loop(p.depth, [&](int k) {
      #pragma unroll
      for (int i = 0; i < STRIP; i++)
        if (i < height) sums[i] += left[i * p.depth + k] * *right;
      right += p.width;
    });
    #pragma unroll
    for (int i = 0; i < STRIP; i++) {
      if (i >= height) break;
      kappa::require(isfinite(sums[i]), "a matrix has NaN or infinity in it, or the product overflows",
                     "Filter out or replace such values.");
      cells[p.first_cell + (top + i) * p.width + column] = sums[i];
    }
  }

  #pragma kappa host
  kappa::buffer<Product> products(rows);
  auto planned = products.host();
  // Only the shapes come to the host.
  auto lefts = kappa::span(a.values, rows).host(), rights = kappa::span(b.values, rows).host();
  std::vector<kappa::array<double>> results(rows);
  int64_t threads = 0, cell_count = 0, deepest = 0;
  for (int64_t row = 0; row < rows; row++) {
    KappaArraySpan left = lefts[row], right = rights[row];
    kappa::require(left.span.size > 0 && right.span.size > 0 && !left.dims[2] && !right.dims[2],
                   "a and b must have one or two dimensions", "Give one matrix in each, and filter out empty arrays.");
    // An array of one dimension is a row on the left, and a column on the right.
    int height = left.dims[1] ? left.dims[0] : 1, depth = right.dims[0], width = max(right.dims[1], 1);
    kappa::require(left.span.size / height == depth, "the shapes of a and b do not match",
                   "A row of a must be as long as a column of b.");
    int64_t size = (int64_t)height * width;
    kappa::require(size < 1 << 27, "the product is too large for an array", "Multiply a few rows of a at a time.");
    planned[row] = {threads, cell_count, height, depth, width};
    results[row] = left.dims[1] && right.dims[1] ? kappa::array<double>{nullptr, size, {height, width}}
                                                 : kappa::array<double>{nullptr, size, {(int)size}};
    threads += (int64_t)blocks_for(height, STRIP) * width;
    cell_count += size;
    deepest = max(deepest, (int64_t)depth);
  }
  products.upload();

  kappa::buffer<double> cells(cell_count);
  in_turns(threads, FULL_GRID, 4 * STRIP * deepest, [&](int64_t first, int64_t count) {
    multiply<<<blocks_for(count), BLOCK>>>(a, b, products, first, count, cells);
  });
  double *fetched = cells.host().data();
  for (int64_t row = 0; row < rows; row++) results[row].items = fetched + planned[row].first_cell;
  result = results;
$$;
COMMENT ON FUNCTION kappa.matmul IS 'the matrix product of two arrays';
