CREATE FUNCTION kappa.knn(input kappa.input, queries kappa.input, k int4, metric text DEFAULT 'l2')
RETURNS TABLE (category text, query_id int8, rank int4, id int8, distance float8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(id int8, x real[] or float8[])
  #pragma kappa input queries(id int8, x real[] or float8[])
  #include "vector_tiles"

  // Rows are taken in slabs. One kernel lists, for each query, the slab's rows that beat its k-th best so far, and
  // another moves those into the query's heap. After the first few slabs the lists are nearly empty.
  constexpr int64_t MOST_CANDIDATES = 1 << 22, FETCHED_NEIGHBOURS = 1 << 20;

  enum Metric { L2, COSINE, INNER_PRODUCT };
  template <class T> struct Candidate { T distance; int row; };
  template <class T> struct Neighbour { T distance; bool has_vanished; int64_t id; };

  inline bool spells(kappa::bytes text, const char *word) {
    for (char letter : text)
      if (letter != *word++) return false;
    return !*word;
  }

  // Ties go to the smaller id, so the order of the rows does not matter.
  template <class T>
  __device__ bool is_nearer(Neighbour<T> a, Neighbour<T> b) {
    return a.distance < b.distance || (a.distance == b.distance && a.id < b.id);
  }

  // The farthest is at the top of a heap.
  template <class T>
  __device__ void replace_top(Neighbour<T> *heap, int64_t size, Neighbour<T> added) {
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
      if (child + 1 < size && is_nearer(heap[child], heap[child + 1])) child++;
      if (!is_nearer(added, heap[child])) break;
      heap[at] = heap[child];
    }
    heap[at] = added;
  }

  // Blocks that run together take the same rows, each with its own panel of queries. A count can pass `slab` only
  // after a cancel, which may keep it from being reset.
  template <bool IS_PRODUCT, class Row, class Query, class T>
  __global__ void __launch_bounds__(TILE_BLOCK, TILE_BLOCKS<T>)
  find_candidates(const Row *points, const int64_t *ids, int start, int slab, const Query *queries, int query_count,
                  int dimensions, const Neighbour<T> *heaps, int k, Candidate<T> *candidates, int *counts) {
    unsigned panels = blocks_for(query_count, PANEL);
    int first_query = blockIdx.x % panels * PANEL;
    int first = (blockIdx.x / panels * TILE_BLOCK + threadIdx.x) * TILE_ROWS;
    if (first >= slab) return;
    Pace().add();
    T sums[TILE_ROWS][PANEL] = {};
    compare_tile<IS_PRODUCT>(points, start + first, queries, first_query, dimensions, sums);
    #pragma unroll
    for (int t = 0; t < PANEL; t++) {
      int64_t query = first_query + t;
      if (query >= query_count) break;
      Neighbour<T> worst = heaps[query * k];
      #pragma unroll
      for (int r = 0; r < TILE_ROWS; r++) {
        int row = start + first + r;
        if (sums[r][t] <= worst.distance && first + r < slab && is_nearer({sums[r][t], false, ids[row]}, worst))
          candidates[query * slab + min(atomicAdd(&counts[query], 1), slab - 1)] = {sums[r][t], row};
      }
    }
  }

  // Whether a sum is near 0 because its terms underflow, and not because they are 0 or cancel.
  template <class Row, class Query, class T>
  __device__ bool has_vanished(T sum, Metric kind, const Row *a, const Query *b, int dimensions) {
    constexpr T SMALLEST = sizeof(T) == sizeof(float) ? 1e-36 : 1e-300;
    if (fabs(sum) >= SMALLEST || kind == COSINE) return false;
    bool has_terms = false;
    for (int j = 0; j < dimensions * PANEL; j += PANEL) {
      if (kind == INNER_PRODUCT && fabs(a[j] * b[j]) >= SMALLEST) return false;
      has_terms |= kind == L2 ? a[j] != b[j] : a[j] != 0 && b[j] != 0;
    }
    return has_terms;
  }

  // From the end of the list: in a table whose rows come ever nearer, the others then fail at once.
  template <class Row, class Query, class T>
  __global__ void keep_nearest(const Candidate<T> *candidates, int *counts, int slab, const Row *points,
                               const int64_t *ids, const Query *queries, int query_count, int dimensions, Metric kind,
                               Neighbour<T> *heaps, int k) {
    int64_t query = grid_index();
    if (query >= query_count) return;
    Neighbour<T> *heap = heaps + query * k;
    Pace pace;
    for (int i = min(counts[query], slab) - 1; i >= 0; i--) {
      pace.add(4);
      Candidate<T> found = candidates[query * slab + i];
      Neighbour<T> neighbour = {found.distance, false, ids[found.row]};
      if (!is_nearer(neighbour, heap[0])) continue;
      pace.add(32 + dimensions / 4);
      neighbour.has_vanished = has_vanished(found.distance, kind, points + panel_place(found.row, dimensions),
                                            queries + panel_place(query, dimensions), dimensions);
      replace_top(heap, k, neighbour);
    }
    counts[query] = 0;
  }

  template <class T>
  __global__ void sort_heaps(Neighbour<T> *heaps, int query_count, int k) {
    int64_t query = grid_index();
    if (query >= query_count) return;
    Neighbour<T> *heap = heaps + query * k;
    Pace pace;
    for (int size = k - 1; size > 0; size--) {
      pace.add(64);
      Neighbour<T> farthest = heap[0];
      replace_top(heap, size, heap[size]);
      heap[size] = farthest;
    }
  }

  #pragma kappa host per_chunk
  Metric kind = spells(metric, "cosine") ? COSINE : spells(metric, "inner_product") ? INNER_PRODUCT : L2;
  kappa::require(kind != L2 || spells(metric, "l2"), "unknown metric", "Use l2, cosine or inner_product.");
  kappa::require(k >= 1, "k must be at least 1", "It is the number of neighbours to find for each query.");
  kappa::require(!last_chunk || chunk_offset + input.rows >= k, "k is above the number of rows",
                 "Lower k, or leave out the categories that have too few rows.");
  if (queries.rows == 0) return;
  kappa::require(queries.rows <= 1 << 26, "there are more than 67108864 queries", "Give them in several calls.");
  int dimensions = checked_dimensions(queries.x.width());
  kappa::require(dimensions > 0 && input.x.width() == dimensions,
                 "the rows and the queries differ in length, or are empty",
                 "Give every x the same number of elements.");

  using Row = decltype(element_of(input.x));
  using Query = decltype(element_of(queries.x));
  using T = decltype(Row() + Query());
  auto &targets = kappa::state<Query>("queries", panel_floats(queries.rows, dimensions));
  auto &heaps = kappa::state<Neighbour<T>>("heaps", queries.rows * k);
  if (first_chunk) {
    to_panels<Query><<<blocks_for(queries.rows), BLOCK>>>(queries.x.flat(), queries.rows, dimensions, kind == COSINE,
                                                          targets);
    heaps.fill({INFINITY, false, 0});
  }
  kappa::buffer<Row> points(panel_floats(input.rows, dimensions));
  to_panels<Row><<<blocks_for(input.rows), BLOCK>>>(input.x.flat(), input.rows, dimensions, kind == COSINE, points);

  int64_t largest_slab = max(MOST_CANDIDATES / queries.rows, (int64_t)PANEL);
  kappa::buffer<Candidate<T>> candidates(queries.rows * min(largest_slab, input.rows));
  kappa::buffer<int> counts(queries.rows);
  Backlog backlog;
  for (int64_t start = 0, slab; start < input.rows; start += slab) {
    // No more rows than have been seen, of which about k then qualify.
    slab = min(min(largest_slab, chunk_offset + start + 4 * PANEL) / PANEL * PANEL, input.rows - start);
    auto find = kind == INNER_PRODUCT ? find_candidates<true, Row, Query, T> : find_candidates<false, Row, Query, T>;
    find<<<blocks_for(slab, TILE_BLOCK * TILE_ROWS) * blocks_for(queries.rows, PANEL), TILE_BLOCK>>>(
        points, input.id, start, slab, targets, queries.rows, dimensions, heaps, k, candidates, counts);
    keep_nearest<Row, Query, T><<<blocks_for(queries.rows, 32), 32>>>(
        candidates, counts, slab, points, input.id, targets, queries.rows, dimensions, kind, heaps, k);
    backlog.add(max(slab * queries.rows, 16 * FULL_GRID) * (dimensions + 64.0));
  }
  if (!last_chunk) return;

  in_turns(queries.rows, FULL_GRID, (int64_t)1024 * k, [&](int64_t first, int64_t count) {
    sort_heaps<T><<<blocks_for(count, 32), 32>>>(heaps.data() + first * k, count, k);
  });
  auto query_ids = queries.id.host();
  // The result can be far larger than the inputs, so the host holds only a piece of it.
  for (int64_t i = 0; i < heaps.size();) {
    kappa::buffer<Neighbour<T>> piece(min(FETCHED_NEIGHBOURS, heaps.size() - i));
    piece.copy_from(kappa::span<Neighbour<T>>(heaps.data() + i, piece.size()));
    for (Neighbour<T> found : piece.host()) {
      kappa::require(!found.has_vanished, "the distance to a neighbour underflows",
                     "Scale the vectors up, or cast a real[] to float8[].");
      // Between unit vectors, one minus the cosine is half the squared distance.
      double sum = found.distance;
      emit(query_ids[i / k], (int)(i % k + 1), found.id, kind == L2 ? sqrt(sum) : kind == COSINE ? sum / 2 : sum);
      i++;
    }
  }
$$;
COMMENT ON FUNCTION kappa.knn IS
  'the exact k nearest rows of input(id, x) to each of queries(id, x), by l2, cosine or inner_product';
