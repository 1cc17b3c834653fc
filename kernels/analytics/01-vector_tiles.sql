CREATE FUNCTION kappa.vector_tiles() RETURNS kappa.module LANGUAGE cuda AS $$
  #include "launching"
  #include "pacing"

  // Vectors are stored in panels of 16, as [panel][dimension][vector]. A thread compares 4 rows with a whole panel
  // in registers, so five wide loads feed 64 sums, and all threads of a warp read the same panel.
  constexpr int PANEL = 16, TILE_ROWS = 4, TILE_BLOCK = 128;

  __host__ __device__ inline int64_t panel_floats(int64_t vectors, int dimensions) {
    return (int64_t)blocks_for(vectors, PANEL) * PANEL * dimensions;
  }

  // Where a vector's first element is. The next is PANEL places further on.
  __host__ __device__ inline int64_t panel_place(int64_t vector, int dimensions) {
    return vector / PANEL * PANEL * dimensions + vector % PANEL;
  }

  // A thread goes through a vector without a pause, and counts its places in an int.
  __host__ __device__ inline int checked_dimensions(int64_t width) {
    kappa::require(width <= 65536, "x has more than 65536 elements", "Reduce the vectors' dimensions first.");
    return (int)width;
  }

  template <class T> T element_of(const kappa::column<kappa::array<T>> &vectors);

  // Keeps T from being deduced, so that a buffer can stand for a pointer.
  template <class T> struct Exactly { using type = T; };

  // A thread for each vector.
  template <class From = float, class To = From>
  __global__ void to_panels(const typename Exactly<From>::type *flat, int64_t vectors, int dimensions, bool normalise,
                            typename Exactly<To>::type *panels) {
    int64_t vector = grid_index();
    if (vector >= vectors) return;
    const From *from = flat + vector * dimensions;
    To *to = panels + panel_place(vector, dimensions);
    double squares = 0;
    for (int j = 0; j < dimensions; j++) {
      to[j * PANEL] = (To)from[j];
      squares += (double)from[j] * from[j];
    }
    // Within these bounds no distance or product overflows.
    kappa::require(squares < 1e300, "a vector has NaN or infinity in it, or a length over 1e150",
                   "Filter out such rows, or scale the vectors down.");
    kappa::require(sizeof(To) == sizeof(double) || squares < 1e36, "a vector of reals has a length over 1e18",
                   "Cast x to float8[].");
    if (!normalise) return;
    kappa::require(squares > 1e-300, "a vector of zeros, or shorter than 1e-150, has no cosine distance",
                   "Filter out such rows, or scale the vectors up.");
    double scale = 1 / sqrt(squares);
    for (int j = 0; j < dimensions; j++) to[j * PANEL] = (To)(to[j * PANEL] * scale);
  }

  template <class T, int COUNT> struct alignas(16) TileSlice { T of[COUNT]; };

  // A tile of doubles takes twice the registers.
  template <class T> constexpr int TILE_BLOCKS = 16 / sizeof(T);

  // Squared distances, or negated inner products. Differences are squared as they are, since |a|^2 - 2ab + |b|^2
  // loses every digit for vectors that are far from the origin.
  template <bool IS_PRODUCT, class Row, class Target, class T>
  __device__ __forceinline__ void compare_tile(const Row *rows, int64_t first_row, const Target *targets,
                                               int64_t first_target, int dimensions, T (&sums)[TILE_ROWS][PANEL]) {
    rows += panel_place(first_row, dimensions);
    targets += first_target * dimensions;
    #pragma unroll 4
    for (int j = 0; j < dimensions; j++) {
      auto row = *(const TileSlice<Row, TILE_ROWS> *)(rows + j * PANEL);
      auto target = *(const TileSlice<Target, PANEL> *)(targets + j * PANEL);
      #pragma unroll
      for (int r = 0; r < TILE_ROWS; r++)
        #ifdef KAPPA_CPU  // g++ vectorises this only while it is a loop
        #pragma GCC unroll 1
        #else
        #pragma unroll
        #endif
        for (int t = 0; t < PANEL; t++) {
          T difference = row.of[r] - target.of[t];
          sums[r][t] += IS_PRODUCT ? -row.of[r] * target.of[t] : difference * difference;
        }
    }
  }
$$;
COMMENT ON FUNCTION kappa.vector_tiles IS 'module: distances between many vectors, a tile of registers at a time';
