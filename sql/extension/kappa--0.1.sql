\echo Use "CREATE EXTENSION kappa" to load this file. \quit

-- Made here, so that the script fails rather than use a schema that someone else owns.
CREATE SCHEMA kappa;
GRANT USAGE ON SCHEMA kappa TO PUBLIC;

CREATE FUNCTION kappa.announce_devices() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'kappa_announce_devices';
SELECT kappa.announce_devices();
DROP FUNCTION kappa.announce_devices();

CREATE TYPE kappa.input;
CREATE FUNCTION kappa.input_in(cstring) RETURNS kappa.input
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'kappa_opaque_in';
CREATE FUNCTION kappa.input_out(kappa.input) RETURNS cstring
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'kappa_opaque_out';
CREATE TYPE kappa.input (INPUT = kappa.input_in, OUTPUT = kappa.input_out, LIKE = pg_catalog.int8);
COMMENT ON TYPE kappa.input IS 'the input of a table function, good for one transaction and role';

CREATE TYPE kappa.module;
CREATE FUNCTION kappa.module_in(cstring) RETURNS kappa.module
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'kappa_opaque_in';
CREATE FUNCTION kappa.module_out(kappa.module) RETURNS cstring
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'kappa_opaque_out';
CREATE TYPE kappa.module (INPUT = kappa.module_in, OUTPUT = kappa.module_out, LIKE = pg_catalog.int8);
COMMENT ON TYPE kappa.module IS 'marks a cuda function as source for others to #include';

CREATE FUNCTION kappa.call_handler() RETURNS language_handler
LANGUAGE c AS 'MODULE_PATHNAME', 'kappa_call_handler';
CREATE FUNCTION kappa.validator(oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'kappa_validator';
CREATE LANGUAGE cuda HANDLER kappa.call_handler VALIDATOR kappa.validator;
COMMENT ON LANGUAGE cuda IS 'CUDA C++, run on a GPU or the CPU';

CREATE FUNCTION kappa."table"(relation regclass, partition_by text DEFAULT NULL, order_by text DEFAULT NULL)
RETURNS kappa.input
LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'kappa_table';
COMMENT ON FUNCTION kappa."table" IS 'a table or view as the input of a table function';

CREATE FUNCTION kappa.query(sql text, partition_by text DEFAULT NULL, order_by text DEFAULT NULL,
                            args record DEFAULT NULL)
RETURNS kappa.input
LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'kappa_query';
COMMENT ON FUNCTION kappa.query IS 'a query as the input of a table function';

CREATE FUNCTION kappa.source(regprocedure) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'kappa_source';
COMMENT ON FUNCTION kappa.source IS 'the code that kappa generates for a cuda function';

CREATE FUNCTION kappa.list_devices(OUT device text, OUT kind text, OUT name text, OUT memory int8, OUT driver text,
                                   OUT engines int4, OUT busy int4, OUT waiting int4, OUT restarts int8,
                                   OUT unusable text)
RETURNS SETOF record
LANGUAGE c PARALLEL RESTRICTED ROWS 4 AS 'MODULE_PATHNAME', 'kappa_devices';
CREATE VIEW kappa.devices AS SELECT * FROM kappa.list_devices();
COMMENT ON VIEW kappa.devices IS 'the GPUs and the CPU, and their engines';
GRANT SELECT ON kappa.devices TO PUBLIC;

CREATE FUNCTION kappa.cache(relation regclass, columns text[] DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'kappa_cache';
COMMENT ON FUNCTION kappa.cache IS 'keeps columns of a table in device memory';

CREATE FUNCTION kappa.uncache(relation regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'kappa_uncache';
COMMENT ON FUNCTION kappa.uncache IS 'removes a table from device memory';

CREATE FUNCTION kappa.list_cached_tables(OUT relation regclass, OUT device text, OUT columns text[], OUT size int8,
                                         OUT valid_share float8, OUT hits int8)
RETURNS SETOF record
LANGUAGE c PARALLEL RESTRICTED ROWS 10 AS 'MODULE_PATHNAME', 'kappa_cached_tables';
CREATE VIEW kappa.cached_tables AS
SELECT relation, pg_catalog.pg_partition_root(relation) AS partition_of, device, columns, size, valid_share, hits
FROM kappa.list_cached_tables();
COMMENT ON VIEW kappa.cached_tables IS 'the tables and partitions of this database that are kept in device memory';
GRANT SELECT ON kappa.cached_tables TO PUBLIC;

CREATE FUNCTION kappa.list_activity(OUT pid int4, OUT datid oid, OUT usesysid oid, OUT function text, OUT phase text,
                                    OUT device text, OUT processes int4, OUT rows_done int8, OUT rows_expected int8,
                                    OUT categories_done int8, OUT categories int8)
RETURNS SETOF record
LANGUAGE c PARALLEL RESTRICTED ROWS 10 AS 'MODULE_PATHNAME', 'kappa_list_activity';

CREATE VIEW kappa.stat_activity AS
SELECT a.pid, d.datname, r.rolname AS usename, a.function, a.phase, a.device, a.processes,
       a.rows_done, a.rows_expected, a.categories_done, a.categories
FROM kappa.list_activity() a
LEFT JOIN pg_catalog.pg_database d ON d.oid OPERATOR(pg_catalog.=) a.datid
LEFT JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) a.usesysid;
COMMENT ON VIEW kappa.stat_activity IS 'the statements that use a device, and their progress';
GRANT SELECT ON kappa.stat_activity TO PUBLIC;

CREATE FUNCTION kappa.list_usage(OUT funcid oid, OUT userid oid, OUT calls int8, OUT rows int8,
                                 OUT unbatched_calls int8, OUT compilations int8, OUT compile_time float8,
                                 OUT copy_time float8, OUT kernel_time float8, OUT faults int8, OUT registers int4)
RETURNS SETOF record
LANGUAGE c PARALLEL RESTRICTED ROWS 100 AS 'MODULE_PATHNAME', 'kappa_list_usage';

CREATE VIEW kappa.stat_functions AS
SELECT u.funcid, n.nspname AS schemaname, p.proname AS funcname,
       pg_catalog.sum(u.calls)::pg_catalog.int8 AS calls,
       pg_catalog.sum(u.rows)::pg_catalog.int8 AS rows,
       pg_catalog.sum(u.unbatched_calls)::pg_catalog.int8 AS unbatched_calls,
       pg_catalog.sum(u.compilations)::pg_catalog.int8 AS compilations,
       pg_catalog.sum(u.compile_time) AS compile_time,
       pg_catalog.sum(u.copy_time) AS copy_time,
       pg_catalog.sum(u.kernel_time) AS kernel_time,
       pg_catalog.sum(u.faults)::pg_catalog.int8 AS faults,
       pg_catalog.max(u.registers) AS registers
FROM kappa.list_usage() u
JOIN pg_catalog.pg_proc p ON p.oid OPERATOR(pg_catalog.=) u.funcid
JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) p.pronamespace
GROUP BY u.funcid, n.nspname, p.proname;
COMMENT ON VIEW kappa.stat_functions IS 'what each cuda function of this database has done';
GRANT SELECT ON kappa.stat_functions TO PUBLIC;

CREATE FUNCTION kappa.stat_reset() RETURNS void
LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'kappa_stat_reset';
COMMENT ON FUNCTION kappa.stat_reset IS 'empties kappa.stat_functions for this database';
REVOKE EXECUTE ON FUNCTION kappa.stat_reset FROM PUBLIC;

CREATE FUNCTION kappa.trace(sql text) RETURNS json
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'kappa_trace';
COMMENT ON FUNCTION kappa.trace IS 'runs SQL, and returns a Chrome trace of its workers and streams';

-- Runs with the caller's rights. Every name that it builds is quoted and has its schema.
CREATE PROCEDURE kappa.import_shards(relation text, servers name[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := parse_ident(relation);
    schema_name name := CASE cardinality(parts) WHEN 2 THEN parts[1] ELSE 'public' END;
    table_name name := parts[cardinality(parts)];
    parent text := quote_ident(schema_name) || '.' || quote_ident(table_name);
    children text[];
    child text;
    server name;
BEGIN
    IF relation IS NULL OR cardinality(parts) > 2 OR coalesce(cardinality(servers), 0) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'kappa.import_shards needs a view and at least one server',
            HINT = 'Call it as kappa.import_shards(''schema.view'', ''{server1,server2}'').';
    END IF;
    FOREACH server IN ARRAY servers LOOP
        EXECUTE format('IMPORT FOREIGN SCHEMA %1$I LIMIT TO (%2$I) FROM SERVER %3$I INTO %1$I',
                       schema_name, table_name, server);
        IF to_regclass(parent) IS NULL THEN
            RAISE undefined_table USING MESSAGE = format('server "%s" has no view or table %s', server, parent),
                HINT = 'Create it on every shard first.';
        END IF;
        EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (async_capable ''true'', fetch_size ''10000'')', parent);
        EXECUTE format('ALTER FOREIGN TABLE %s RENAME TO %I', parent, table_name || '_' || server);
        children := children || format('%I.%I', schema_name, table_name || '_' || server);
    END LOOP;
    EXECUTE format('CREATE TABLE %s (LIKE %s, CONSTRAINT rows_are_on_the_shards CHECK (false) NO INHERIT)',
                   parent, children[1]);
    FOREACH child IN ARRAY children LOOP
        EXECUTE format('ALTER FOREIGN TABLE %s INHERIT %s', child, parent);
    END LOOP;
END
$$;
COMMENT ON PROCEDURE kappa.import_shards IS 'one table over a view of several postgres_fdw servers, read at the same time';

CREATE FUNCTION kappa.launching() RETURNS kappa.module LANGUAGE cuda AS $$
  constexpr int BLOCK = 256;

  // Enough blocks to cover `items`.
  __host__ __device__ inline unsigned blocks_for(int64_t items, int64_t per_block = BLOCK) {
    return (unsigned)((items + per_block - 1) / per_block);
  }

  __device__ int64_t grid_index() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

  // Every thread of the block must call it.
  __device__ double block_sum(double mine) {
    return kappa::team_reduce(mine, [](double a, double b) { return a + b; });
  }

  // Doubles that are not negative have the order of their bits.
  __device__ void raise_to(double *largest, double value) {
    if (value > *largest) atomicMax((long long *)largest, __double_as_longlong(value));
  }
$$;
COMMENT ON FUNCTION kappa.launching IS 'module: grid sizes, indexes and reductions for kernels';

CREATE FUNCTION kappa.option_math() RETURNS kappa.module LANGUAGE cuda AS $$
  __device__ double normal_cdf(double x) { return 0.5 * erfc(-x * 0.7071067811865476); }
  __device__ double normal_pdf(double x) { return 0.3989422804014327 * exp(-0.5 * x * x); }

  // Each comparison is written so that NaN fails it.
  __device__ void check_option(double spot, double strike, double years, double rate, double volatility,
                               double dividend) {
    kappa::require(spot > 0 && strike > 0 && spot < 1e100 && strike < 1e100,
                   "spot and strike must be positive and below 1e100", "Filter out the rows that have no price.");
    // With the limit on the rates, this keeps the formulas' ratios and tail probabilities within a double's range.
    kappa::require(spot < 1e50 * strike && strike < 1e50 * spot, "spot and strike must be within a factor of 1e50",
                   "Give both in the same unit.");
    kappa::require(years >= 0 && isfinite(years), "years must be finite and not negative",
                   "Filter out the options that have expired.");
    kappa::require(volatility >= 0 && isfinite(volatility), "volatility must be finite and not negative",
                   "Give it for a year, as a fraction: 0.2 for 20%.");
    kappa::require(volatility * volatility * years < 1e100, "volatility is too high",
                   "Give it for a year, as a fraction: 0.2 for 20%.");
    kappa::require(fabs(rate * years) + fabs(dividend * years) < 300, "rate or dividend is out of range",
                   "Give each for a year, as a fraction: 0.05 for 5%.");
  }

  __device__ double payoff(bool is_call, double asset, double strike) {
    return fmax(is_call ? asset - strike : strike - asset, 0.0);
  }

  // Black's formula, from the present values of a lognormal asset and of the strike. `spread` is the standard
  // deviation of the asset's logarithm at expiry.
  __device__ double black(bool is_call, double asset, double strike, double spread) {
    if (spread == 0) return payoff(is_call, asset, strike);
    double sign = is_call ? 1 : -1, middle = log(asset / strike) / spread;
    return fmax(sign * (asset * normal_cdf(sign * (middle + spread / 2)) -
                        strike * normal_cdf(sign * (middle - spread / 2))), 0.0);
  }
$$;
COMMENT ON FUNCTION kappa.option_math IS
  'module: the normal distribution, Black''s formula and checks of an option''s terms';

CREATE FUNCTION kappa.series() RETURNS kappa.module LANGUAGE cuda AS $$
  // Each thread of a team takes one run of a partition's rows. The first thread takes all of a short partition.
  __device__ int64_t run_length(int64_t rows) { return max((rows + blockDim.x - 1) / blockDim.x, (int64_t)16); }

  __device__ double finite_at(const kappa::column<double> &x, int64_t i) {
    kappa::require(isfinite(x[i]), "x is NaN or infinite", "Replace such values with NULL, which is skipped.");
    return x[i];
  }

  __device__ int64_t first_present(const kappa::column<double> &x) {
    int64_t i = 0;
    while (i < x.size() && x.is_null(i)) i++;
    return i;
  }

  // Calls write(i, state) with element(0) to element(i) combined. A thread first combines the run before its own,
  // so that the team's scan gives it all that precedes its rows.
  template <class State, class Element, class Combine, class Write>
  __device__ void scan_rows(int64_t rows, State identity, Element element, Combine combine, Write write) {
    int64_t length = run_length(rows), start = threadIdx.x * length;
    State state = identity;
    if (rows > length) {
      for (int64_t i = max(start - length, (int64_t)0); i < start && start < rows; i++)
        state = combine(state, element(i));
      state = kappa::team_scan(state, combine);
    }
    for (int64_t i = start; i < min(start + length, rows); i++) write(i, state = combine(state, element(i)));
  }
$$;
COMMENT ON FUNCTION kappa.series IS 'module: a team''s parallel scan over the rows of a window''s partition';

-- Whatever includes this must turn fused multiply-add off, as Wide relies on each operation being rounded.
CREATE FUNCTION kappa.least_squares() RETURNS kappa.module LANGUAGE cuda AS $$
  #include "launching"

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

  // Rows of `size` terms: 1, then x, each times the row's scale if there are scales, and then y.
  struct Design {
    const double *x, *y, *scales;
    int64_t rows;
    int size;

    __device__ double term(int64_t row, int j) const {
      double value = j == 0 ? 1 : j == size - 1 ? y[row] : x[row * (size - 2) + j - 1];
      return scales && j < size - 1 ? scales[row] * value : value;
    }
  };

  // A thread for each cell of the upper triangle, in each slice of the rows.
  __global__ void multiply_terms(Design design, int slices, Wide *partial) {
    int64_t index = grid_index(), slice = index / design.size / design.size;
    int a = index / design.size % design.size, b = index % design.size;
    if (slice >= slices || a > b) return;
    Wide sum = {};
    for (int64_t row = design.rows * slice / slices, end = design.rows * (slice + 1) / slices; row < end; row++)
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

  inline void add_to_gram(Design design, Wide *gram) {
    int cells = design.size * design.size, slices = 1 + min((int)sqrt((double)design.rows), (1 << 18) / cells);
    kappa::buffer<Wide> partial((int64_t)slices * cells);
    multiply_terms<<<blocks_for(partial.size()), BLOCK>>>(design, slices, partial);
    add_slices<<<blocks_for(cells), BLOCK>>>(partial, slices, design.size, gram);
  }

  constexpr double SMALLEST_SUM = 1e-250;  // a smaller sum has lost digits to underflow

  struct Fit {
    std::vector<double> coefficients;  // none if the terms are too nearly dependent
    double total_squares, residual_squares;
  };

  // Gauss-Jordan elimination in place, which leaves the inverse beside the solution. Its diagonal tells how much
  // the other terms inflate each one's variance.
  inline Fit solve(Wide *gram, int size, double most_inflation) {
    auto at = [&](int a, int b) -> Wide & { return gram[a * size + b]; };
    int last = size - 1;
    std::vector<double> squares(last);
    for (int j = 0; j < last; j++) squares[j] = at(j, j).high;
    Fit fit = {};
    for (int j = 0; j < last; j++) {
      if (!(at(j, j).high * most_inflation > squares[j]) || squares[j] < SMALLEST_SUM) return {};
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
      fit.coefficients.push_back(at(j, last).high);
    }
    return fit;
  }
  #endif
$$;
COMMENT ON FUNCTION kappa.least_squares IS 'module: the normal equations, in twice the precision of float8';

CREATE FUNCTION kappa.vector_tiles() RETURNS kappa.module LANGUAGE cuda AS $$
  #include "launching"

  // Vectors are stored in panels of 16, as [panel][dimension][vector]. A thread compares 4 rows with a whole panel
  // in registers, so five wide loads feed 64 sums, and all threads of a warp read the same panel.
  constexpr int PANEL = 16, TILE_ROWS = 4, TILE_BLOCK = 128;

  __host__ __device__ inline int64_t panel_floats(int64_t vectors, int dimensions) {
    return (int64_t)blocks_for(vectors, PANEL) * PANEL * dimensions;
  }

  // Where a vector's first element is. The next is PANEL floats further on.
  __host__ __device__ inline int64_t panel_place(int64_t vector, int dimensions) {
    return vector / PANEL * PANEL * dimensions + vector % PANEL;
  }

  // A thread for each vector.
  __global__ void to_panels(const float *flat, int64_t vectors, int dimensions, bool normalise, float *panels) {
    int64_t vector = grid_index();
    if (vector >= vectors) return;
    const float *from = flat + vector * dimensions;
    float *to = panels + panel_place(vector, dimensions);
    double squares = 0;
    for (int j = 0; j < dimensions; j++) {
      to[j * PANEL] = from[j];
      squares += (double)from[j] * from[j];
    }
    // Within this bound no distance or product overflows.
    kappa::require(squares < 1e36, "a vector has NaN or infinity in it, or a length over 1e18",
                   "Filter out such rows, or scale the vectors down.");
    if (!normalise) return;
    kappa::require(squares > 0, "a vector of zeros has no cosine distance", "Filter out such rows.");
    double scale = 1 / sqrt(squares);
    for (int j = 0; j < dimensions; j++) to[j * PANEL] = (float)(to[j * PANEL] * scale);
  }

  struct alignas(16) RowSlice { float of[TILE_ROWS]; };
  struct alignas(16) PanelSlice { float of[PANEL]; };

  // Squared distances, or negated inner products. Differences are squared as they are, since |a|^2 - 2ab + |b|^2
  // loses every digit for vectors that are far from the origin.
  template <bool IS_PRODUCT>
  __device__ __forceinline__ void compare_tile(const float *rows, int64_t first_row, const float *targets,
                                               int64_t first_target, int dimensions, float (&sums)[TILE_ROWS][PANEL]) {
    rows += panel_place(first_row, dimensions);
    targets += first_target * dimensions;
    #pragma unroll 4
    for (int j = 0; j < dimensions; j++) {
      RowSlice row = *(const RowSlice *)(rows + j * PANEL);
      PanelSlice target = *(const PanelSlice *)(targets + j * PANEL);
      #pragma unroll
      for (int r = 0; r < TILE_ROWS; r++)
        #ifdef KAPPA_CPU  // g++ vectorises this only while it is a loop
        #pragma GCC unroll 1
        #else
        #pragma unroll
        #endif
        for (int t = 0; t < PANEL; t++) {
          float difference = row.of[r] - target.of[t];
          sums[r][t] += IS_PRODUCT ? -row.of[r] * target.of[t] : difference * difference;
        }
    }
  }
$$;
COMMENT ON FUNCTION kappa.vector_tiles IS 'module: distances between many vectors, a tile of registers at a time';

CREATE FUNCTION kappa.american_option(is_call bool, spot float8, strike float8, years float8, rate float8,
                                      volatility float8, dividend float8 DEFAULT 0, steps int4 DEFAULT 512)
RETURNS float8 LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 10000 AS $$
  #include "option_math"
  constexpr int MOST_STEPS = 2000;  // what fits in shared memory
  #pragma kappa team(128)
  check_option(spot, strike, years, rate, volatility, dividend);
  kappa::require(steps >= 1 && steps <= MOST_STEPS, "steps must be from 1 to 2000", "Leave it out to get 512.");
  if (years == 0) return payoff(is_call, spot, strike);

  // A Cox-Ross-Rubinstein tree. Its variance falls short by the fraction (drift / move)^2, so where that would pass 1%
  // the whole tree is tilted along the drift.
  double move = volatility * sqrt(years / steps), discount = exp(-rate * years / steps);
  double drift = (rate * years - dividend * years) / steps, tilt = fabs(drift) > 0.1 * move ? drift : 0;
  double odds = move > 0 ? (expm1(drift - tilt) - expm1(-move)) / (2 * sinh(move)) : 0.5;
  kappa::require(fabs(log(spot)) + (move + fabs(tilt)) * steps < 700,
                 "volatility is too high for a tree of so many steps",
                 "Give it as a fraction, 0.2 for 20%, or lower steps.");
  double up = discount * odds, down = discount * (1 - odds), rise = exp(move - tilt);

  __shared__ double value[2][MOST_STEPS + 1], asset[MOST_STEPS + 1];
  for (int i = threadIdx.x; i <= steps; i += team_size) {
    asset[i] = spot * exp(tilt * steps + move * (2 * i - steps));
    value[steps % 2][i] = payoff(is_call, asset[i], strike);
  }
  for (int step = steps - 1; step >= 0; step--) {
    __syncthreads();
    const double *later = value[(step + 1) % 2];
    for (int i = threadIdx.x; i <= step; i += team_size) {
      asset[i] *= rise;
      value[step % 2][i] = fmax(up * later[i + 1] + down * later[i], payoff(is_call, asset[i], strike));
    }
  }
  __syncthreads();
  return value[0][0];
$$;
COMMENT ON FUNCTION kappa.american_option IS 'the price of an American option, on a binomial tree';

CREATE FUNCTION kappa.asian_option(is_call bool, spot float8, strike float8, years float8, rate float8,
                                   volatility float8, dividend float8 DEFAULT 0, observations int4 DEFAULT 12,
                                   paths int4 DEFAULT 65536, seed int8 DEFAULT 0,
                                   OUT price float8, OUT standard_error float8)
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 100000 AS $$
  #pragma kappa nullable(standard_error)
  #include "launching"
  #include "option_math"

  // With few rows, several blocks share each row's paths, so that even one option fills the GPU.
  constexpr int WANTED_BLOCKS = 4096;

  struct Terms {
    const bool *is_call;
    const double *spot, *strike, *years, *rate, *volatility, *dividend;
    const int *observations, *paths;
    const int64_t *seed;
  };
  struct Sums { double values, squares; };

  // The option on the geometric mean has a formula, so paths only estimate how much more this one is worth.
  __global__ void simulate(Terms t, Sums *slices) {
    int row = blockIdx.x, steps = t.observations[row];
    double spot = t.spot[row], strike = t.strike[row], volatility = t.volatility[row];
    check_option(spot, strike, t.years[row], t.rate[row], volatility, t.dividend[row]);
    kappa::require(steps >= 1 && t.paths[row] >= 2, "there must be at least 1 observation and 2 paths",
                   "Leave them out to get the defaults.");
    // A call's value then lies in paths too rare to be drawn, and the standard error would not show it.
    kappa::require(!t.is_call[row] || exp(volatility * volatility * t.years[row]) <= t.paths[row],
                   "volatility is too high for so few paths", "Give it as a fraction, 0.2 for 20%, or raise paths.");
    if (blockIdx.y * BLOCK >= t.paths[row]) return;
    double step = t.years[row] / steps, shock = volatility * sqrt(step);
    double drift = (t.rate[row] - t.dividend[row] - volatility * volatility / 2) * step;

    Sums mine = {};
    for (unsigned path = blockIdx.y * BLOCK + threadIdx.x; path < t.paths[row]; path += gridDim.y * BLOCK) {
      kappa::rng random(t.seed[row], path);
      double logarithm = 0, logarithms = 0, levels = 0;
      for (int i = 0; i < steps; i++) {
        logarithm += drift + shock * random.normal();
        logarithms += logarithm;
        levels += exp(logarithm);
      }
      double excess = payoff(t.is_call[row], spot * levels / steps, strike) -
                      payoff(t.is_call[row], spot * exp(logarithms / steps), strike);
      mine = {mine.values + excess, mine.squares + excess * excess};
    }
    mine = kappa::team_reduce(mine, [](Sums a, Sums b) { return Sums{a.values + b.values, a.squares + b.squares}; });
    if (threadIdx.x == 0) slices[(int64_t)row * gridDim.y + blockIdx.y] = mine;
  }

  __global__ void conclude(Terms t, int count, const Sums *slices, int slice_count, double *price,
                           kappa::column<double> error) {
    int64_t row = grid_index();
    if (row >= count) return;
    Sums all = {};
    for (const Sums *slice = slices + row * slice_count; slice < slices + (row + 1) * slice_count; slice++)
      all = {all.values + slice->values, all.squares + slice->squares};
    kappa::require(isfinite(all.squares * t.paths[row]), "the simulated prices overflow",
                   "Give rate and dividend for a year, as fractions: 0.05 for 5%.");
    double n = t.observations[row], paths = t.paths[row], years = t.years[row];
    double variance = t.volatility[row] * t.volatility[row], discount = exp(-t.rate[row] * years);
    double log_mean = (t.rate[row] - t.dividend[row] - variance / 2) * years * (n + 1) / (2 * n);
    double log_variance = variance * years * (n + 1) * (2 * n + 1) / (6 * n * n);
    double forward = t.spot[row] * exp(log_mean + log_variance / 2);
    double geometric = black(t.is_call[row], forward, t.strike[row], sqrt(log_variance));
    price[row] = discount * fmax(geometric + all.values / paths, 0.0);
    error[row] = discount * sqrt(fmax(all.squares - all.values * all.values / paths, 0.0) / (paths - 1) / paths);
    // No path has paid, though one could have, so an error of 0 would pass a bound off as the exact price.
    if (all.squares == 0 && n > 1 && log_variance > 0) error.set_null(row);
  }

  #pragma kappa host
  Terms terms = {is_call, spot, strike, years, rate, volatility, dividend, observations, paths, seed};
  int slice_count = blocks_for(WANTED_BLOCKS, max(rows, (int64_t)1));
  kappa::buffer<Sums> slices(rows * slice_count);
  simulate<<<dim3(rows, slice_count), BLOCK>>>(terms, slices);
  conclude<<<blocks_for(rows), BLOCK>>>(terms, rows, slices, slice_count, price, standard_error);
$$;
COMMENT ON FUNCTION kappa.asian_option IS
  'the Monte Carlo price of an option on the arithmetic mean of evenly spaced observations, and its standard error';

CREATE FUNCTION kappa.black_scholes(is_call bool, spot float8, strike float8, years float8, rate float8,
                                    volatility float8, dividend float8 DEFAULT 0)
RETURNS float8 LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "option_math"
  #pragma kappa row
  check_option(spot, strike, years, rate, volatility, dividend);
  return black(is_call, spot * exp(-dividend * years), strike * exp(-rate * years), volatility * sqrt(years));
$$;
COMMENT ON FUNCTION kappa.black_scholes IS 'the Black-Scholes-Merton price of a European option';

CREATE FUNCTION kappa.conjugate_gradient(matrix kappa.input, rhs kappa.input, tolerance float8 DEFAULT 1e-10,
                                         max_iterations int4 DEFAULT 10000)
RETURNS TABLE (category text, i int4, value float8, iterations int4, residual float8, converged bool)
LANGUAGE cuda STABLE AS $$
  #pragma kappa input matrix(i int4, j int4, value float8)
  #pragma kappa input rhs(i int4, value float8)
  #include "launching"

  constexpr int DOT_ITEMS = 8;  // for each thread
  constexpr int UNWATCHED_ITERATIONS = 16;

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
                                int *counts) {
    int64_t e = grid_index();
    if (e >= entries) return;
    kappa::require(min(i[e], j[e]) >= first && (int64_t)max(i[e], j[e]) - first < n,
                   "the matrix has an i or j that rhs lacks", "Give rhs a row for every unknown, even where it is 0.");
    kappa::require(isfinite(value[e]), "the matrix has NaN or infinity in it", "Filter out or replace such values.");
    atomicAdd(&counts[i[e] - first], 1);
  }

  // Fills each row from its end, which leaves `ends` holding the starts.
  __global__ void place_entries(const int *i, const int *j, const double *value, int entries, int first, int *ends,
                                int *columns, double *values) {
    int64_t e = grid_index();
    if (e >= entries) return;
    int place = atomicSub(&ends[i[e] - first], 1) - 1;
    columns[place] = j[e] - first;
    values[place] = value[e];
  }

  // y = A x, with LANES threads for each row.
  template <int LANES>
  __global__ void spmv(Sparse a, const double *__restrict__ x, double *__restrict__ y) {
    int64_t row = grid_index() / LANES;
    if (row >= a.n) return;
    double sum = 0;
    for (unsigned e = a.starts[row] + threadIdx.x % LANES, end = a.starts[row + 1]; e < end; e += LANES)
      sum += a.values[e] * x[a.columns[e]];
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
  kappa::require(matrix.rows <= INT32_MAX && rhs.rows < INT32_MAX, "the system is too large",
                 "The matrix can have 2147483647 entries.");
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
  kappa::buffer<double> values(entries);
  count_entries<<<blocks_for(entries), BLOCK>>>(matrix.i, matrix.j, matrix.value, entries, first, n, starts);
  int end = 0;
  for (int &count : starts.host()) count = end += count;
  starts.upload();
  place_entries<<<blocks_for(entries), BLOCK>>>(matrix.i, matrix.j, matrix.value, entries, first, starts, columns,
                                                values);
  Sparse a = {starts, columns, values, n};

  kappa::buffer<Scalars> scalars(1);
  Scalars *s = scalars, seen = {1, -1};
  auto multiply = [&](const double *from, double *to) {
    if (entries >= 32 * (int64_t)n) spmv<32><<<blocks_for(32 * (int64_t)n), BLOCK>>>(a, from, to);
    else spmv<1><<<blocks_for(n), BLOCK>>>(a, from, to);
  };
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
  for (double element : solution) peak = max(peak, fabs(element));
  kappa::require(peak == 0 || peak * scale >= DBL_MIN, "the solution underflows", "Scale rhs up.");
  for (int e = 0; e < n; e++) {
    kappa::require(isfinite(solution[e] * scale), "the solution overflows", "Scale rhs down.");
    emit(first + e, solution[e] * scale, seen.iterations, residual, !(seen.squares > goal));
  }
$$;
COMMENT ON FUNCTION kappa.conjugate_gradient IS
  'solves a sparse symmetric positive definite system, from matrix(i, j, value) and rhs(i, value)';

CREATE FUNCTION kappa.drawdown(x float8) RETURNS float8 LANGUAGE cuda WINDOW IMMUTABLE PARALLEL SAFE AS $$
  #pragma kappa nullable(x)
  #include "series"
  #pragma kappa team
  scan_rows(
      rows, 0.0, [&](int64_t i) { return x.is_null(i) ? 0 : finite_at(x, i); },
      [](double a, double b) { return fmax(a, b); },
      [&](int64_t i, double peak) {
        if (x.is_null(i)) return result.set_null(i);
        kappa::require(x[i] >= 0 && peak > 0, "x must start above 0 and never be negative",
                       "Give prices or a portfolio's value, not returns or profits.");
        result[i] = (peak - x[i]) / peak;
      });
$$;
COMMENT ON FUNCTION kappa.drawdown IS 'the fall from the highest value so far, as a fraction of it';

CREATE FUNCTION kappa.ema(x float8, alpha float8) RETURNS float8 LANGUAGE cuda WINDOW IMMUTABLE PARALLEL SAFE AS $$
  #pragma kappa nullable(x)
  #pragma kappa uniform(alpha)
  #include "series"

  // What some rows do to the average before them.
  struct Step { double kept, added; };

  #pragma kappa team
  kappa::require(alpha > 0 && alpha <= 1, "alpha must be above 0 and at most 1",
                 "For a span of n rows, use 2.0 / (n + 1).");
  int64_t first = first_present(x);
  scan_rows(
      rows, Step{1, 0},
      [&](int64_t i) {
        double weight = i == first ? 1 : alpha;
        return x.is_null(i) ? Step{1, 0} : Step{1 - weight, weight * finite_at(x, i)};
      },
      [](Step a, Step b) { return Step{a.kept * b.kept, a.added * b.kept + b.added}; },
      [&](int64_t i, Step all) {
        if (i < first) result.set_null(i); else result[i] = all.added;
      });
$$;
COMMENT ON FUNCTION kappa.ema IS 'the exponential moving average, which gives the newest value the weight alpha';

CREATE FUNCTION kappa.greeks(is_call bool, spot float8, strike float8, years float8, rate float8, volatility float8,
                             dividend float8 DEFAULT 0,
                             OUT delta float8, OUT gamma float8, OUT vega float8, OUT theta float8, OUT rho float8)
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "option_math"
  #pragma kappa row
  check_option(spot, strike, years, rate, volatility, dividend);
  double sign = is_call ? 1 : -1, spread = volatility * sqrt(years);
  double asset = spot * exp(-dividend * years), cash = strike * exp(-rate * years);
  kappa::require(asset > 0 || cash > 0, "the present values of spot and strike underflow", "Scale both up.");
  kappa::require(spread > 0 || asset != cash, "at the money, the Greeks need years and volatility above 0",
                 "Filter out the options that have expired.");
  double d1 = log(asset / cash) / spread + spread / 2, density = asset * normal_pdf(d1);
  // The portfolio that replicates the option.
  double held = sign * asset * normal_cdf(sign * d1), borrowed = sign * cash * normal_cdf(sign * (d1 - spread));
  delta = held / spot;
  gamma = density > 0 ? density / spot / spot / spread : 0;
  vega = density * sqrt(years);
  theta = dividend * held - rate * borrowed - (density > 0 ? density * spread / (2 * years) : 0);
  rho = years * borrowed;
$$;
COMMENT ON FUNCTION kappa.greeks IS 'delta, gamma, vega, theta and rho of a European option, for a unit change of each';

CREATE FUNCTION kappa.haversine(latitude1 float8, longitude1 float8, latitude2 float8, longitude2 float8,
                                radius float8 DEFAULT 6371.0088)
RETURNS float8 LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  __device__ double sine(double degrees) { return sin(degrees * (M_PI / 180)); }
  __device__ double squared_sine(double degrees) { return sine(degrees) * sine(degrees); }

  #pragma kappa row
  kappa::require(fabs(latitude1) <= 90 && fabs(latitude2) <= 90 && fabs(longitude1) <= 360 && fabs(longitude2) <= 360,
                 "a latitude must be within 90 degrees, and a longitude within 360", "Give each latitude first.");
  kappa::require(radius > 0 && radius < 1e300, "radius must be positive and below 1e300",
                 "Leave it out to get kilometres on the Earth.");
  // The haversine of the angle, and that of the angle to the antipode, which keeps its digits on the far side.
  double across = sine(90 - fabs(latitude1)) * sine(90 - fabs(latitude2)), along = (longitude2 - longitude1) / 2;
  double near = squared_sine((latitude2 - latitude1) / 2) + across * squared_sine(along);
  double far = squared_sine((latitude2 + latitude1) / 2) + across * squared_sine(90 - along);
  return 2 * radius * atan2(sqrt(near), sqrt(far));
$$;
COMMENT ON FUNCTION kappa.haversine IS
  'the great-circle distance between two places, in kilometres unless radius says otherwise';

CREATE FUNCTION kappa.histogram(input kappa.input, bins int4 DEFAULT 10, lowest float8 DEFAULT NULL,
                                highest float8 DEFAULT NULL)
RETURNS TABLE (category text, bin int4, low float8, high float8, count int8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(x float8)
  #pragma kappa nullable(lowest, highest, input.x)
  #pragma kappa options(--fmad=false)

  constexpr int MOST_BINS = 10000;  // what fits in shared memory
  struct Range { double low, high; };

  #pragma kappa team
  kappa::require(bins >= 1 && bins <= MOST_BINS, "bins must be from 1 to 10000", "For more, group by width_bucket().");
  kappa::require(input.rows <= UINT32_MAX, "a category has too many rows", "Group by width_bucket().");
  kappa::require(lowest.has_value() == highest.has_value(), "lowest and highest must be given together",
                 "Leave both out to span each category's values.");
  __shared__ unsigned counts[MOST_BINS + 2];
  for (int bin = threadIdx.x; bin < bins + 2; bin += team_size) counts[bin] = 0;

  Range range = {lowest.value_or(INFINITY), highest.value_or(-INFINITY)};
  if (!lowest.has_value()) {
    for (int64_t i = threadIdx.x; i < input.rows; i += team_size)
      if (!input.x.is_null(i)) range = {fmin(range.low, input.x[i]), fmax(range.high, input.x[i])};
    range = kappa::team_reduce(range, [](Range a, Range b) { return Range{fmin(a.low, b.low), fmax(a.high, b.high)}; });
    if (range.low > range.high) range = {0, 1};
    // Values that are equal, or all but, still get bins with distinct edges.
    double least = 2 * bins * DBL_EPSILON * fmax(fabs(range.low), fabs(range.high));
    double margin = range.low == range.high ? fmax(least, 0.5) : range.high - range.low < least ? least : 0;
    range = {range.low - margin, range.high + margin};
  }
  double width = (range.high - range.low) / bins;
  kappa::require(isfinite(width) && width > fmax(DBL_EPSILON * fmax(fabs(range.low), fabs(range.high)), DBL_MIN),
                 "the range is empty, infinite or too narrow for so many bins",
                 "Give a finite lowest below highest, or use fewer bins.");
  auto low_edge = [&](int bin) { return bin > bins ? range.high : range.low + (bin - 1) * width; };

  __syncthreads();
  for (int64_t i = threadIdx.x; i < input.rows; i += team_size) {
    if (input.x.is_null(i)) continue;
    double x = input.x[i];
    kappa::require(!isnan(x), "x is NaN", "Replace such values with NULL, which is skipped.");
    int bin = x < range.low ? 0 : x > range.high ? bins + 1 : min((int)((x - range.low) / width) + 1, bins);
    // The quotient is rounded, and it is the edges that are reported.
    if (bin >= 1 && bin <= bins) bin += (bin < bins && x >= low_edge(bin + 1)) - (x < low_edge(bin));
    atomicAdd(&counts[bin], 1u);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins + 2; bin += team_size)
    if (counts[bin] > 0 || (bin >= 1 && bin <= bins))
      emit(bin, bin == 0 ? -INFINITY : low_edge(bin), bin > bins ? INFINITY : low_edge(bin + 1), (int64_t)counts[bin]);
$$;
COMMENT ON FUNCTION kappa.histogram IS 'counts of input(x) in bins of equal width, in each category';

CREATE FUNCTION kappa.implied_volatility(is_call bool, spot float8, strike float8, years float8, rate float8,
                                         price float8, dividend float8 DEFAULT 0)
RETURNS float8 LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "option_math"
  #pragma kappa row
  check_option(spot, strike, years, rate, 0, dividend);
  kappa::require(price >= 0 && isfinite(price), "price must be finite and not negative", "Filter out such quotes.");
  double asset = spot * exp(-dividend * years), cash = strike * exp(-rate * years);

  // By parity, the time value is the price of whichever option is out of the money. Within rounding of either
  // bound, a price says nothing about the volatility. Only well out of the money does a tiny one keep its digits.
  double intrinsic = payoff(is_call, asset, cash), time_value = price - intrinsic;
  double noise = 64 * DBL_EPSILON * fmax(asset, cash);
  double least = intrinsic > 0 || fabs(asset - cash) <= noise ? noise : 0;
  if (years == 0 || time_value <= least || time_value >= fmin(asset, cash) - noise) return kappa::null;

  // Newton's method on the logarithm, which is concave and stays well scaled for tiny prices. A step that leaves
  // the bracket gives way to bisection, so the bracket closes long before the loop ends.
  double moneyness = log(asset / cash), low = 0, high = 128, spread = 0.1 + sqrt(2 * fabs(moneyness));
  for (int step = 0; step < 200; step++) {
    double value = black(asset < cash, asset, cash, spread);
    (value < time_value ? low : high) = spread;
    double next = spread + log(time_value / value) * value / (asset * normal_pdf(moneyness / spread + spread / 2));
    if (fabs(next - spread) <= 1e-12 * spread) return next / sqrt(years);
    spread = next > low && next < high ? next : (low + high) / 2;
    if (high - low <= 1e-12 * spread) return spread / sqrt(years);
  }
  return kappa::null;
$$;
COMMENT ON FUNCTION kappa.implied_volatility IS
  'the volatility at which black_scholes gives this price, or NULL if the price determines none';

CREATE FUNCTION kappa.jacobi(grid float8[], tolerance float8 DEFAULT 1e-9, max_iterations int4 DEFAULT 1000000)
RETURNS float8[] LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 100000 AS $$
  #pragma kappa team(512)
  int height = grid.dim(0), width = grid.dim(1);
  kappa::require(width > 0 && grid.dim(2) == 0, "grid must have two dimensions",
                 "Build it with array_agg over its rows.");
  kappa::require(tolerance >= 0 && max_iterations >= 1, "tolerance must be at least 0, and max_iterations at least 1",
                 "Leave them out to get the defaults.");

  __shared__ kappa::array<double> copies[2];
  if (threadIdx.x == 0)
    for (auto &copy : copies) copy = kappa::new_array<double>(height, width);
  __syncthreads();
  for (int cell = threadIdx.x; cell < grid.size(); cell += team_size) {
    kappa::require(fabs(grid[cell]) < 1e300, "grid has NaN, infinity or a value above 1e300 in it",
                   "Replace such values, or scale the grid down. Inner cells can start at 0.");
    copies[0][cell] = copies[1][cell] = grid[cell];
  }
  __syncthreads();

  for (int sweep = 0; sweep < max_iterations; sweep++) {
    const double *from = copies[sweep % 2].data();
    double *to = copies[1 - sweep % 2].data();
    bool has_moved = false;
    // Each warp takes whole rows.
    for (int i = 1 + threadIdx.x / 32; i < height - 1; i += team_size / 32)
      for (int cell = i * width + 1 + threadIdx.x % 32; cell < (i + 1) * width - 1; cell += 32) {
        double mean = (from[cell - width] + from[cell + width] + from[cell - 1] + from[cell + 1]) / 4;
        has_moved |= fabs(mean - from[cell]) > tolerance;
        to[cell] = mean;
      }
    if (!__syncthreads_or(has_moved)) return copies[1 - sweep % 2];
  }
  kappa::require(false, "the grid did not converge", "Raise max_iterations or tolerance.");
  return kappa::null;
$$;
COMMENT ON FUNCTION kappa.jacobi IS
  'relaxes a grid''s inner cells to the mean of their neighbours, with its border fixed';

CREATE FUNCTION kappa.kalman(x float8, process_variance float8, measurement_variance float8) RETURNS float8
LANGUAGE cuda WINDOW IMMUTABLE PARALLEL SAFE AS $$
  #pragma kappa nullable(x)
  #pragma kappa uniform(process_variance, measurement_variance)
  #include "series"

  // The filter as a scan, in units of the measurement's variance. Given the level before some rows, the level after
  // them is normal, with mean `kept * before + added` and this variance. The last two fields are what the rows say
  // about the level before them: a precision, and that times a mean.
  struct Span { double kept, added, variance, precision, evidence; };

  __device__ Span joined(Span a, Span b) {
    double trust = 1 / (1 + a.variance * b.precision);
    return {b.kept * trust * a.kept,
            b.kept * trust * (a.added + a.variance * b.evidence) + b.added,
            b.kept * trust * a.variance * b.kept + b.variance,
            a.kept * trust * b.precision * a.kept + a.precision,
            a.kept * trust * (b.evidence - b.precision * a.added) + a.evidence};
  }

  #pragma kappa team
  double drift = process_variance / measurement_variance, doubt = 1 / (1 + drift);
  kappa::require(process_variance >= 0 && measurement_variance > 0 && isfinite(drift) && isfinite(measurement_variance),
                 "the variances must be finite, and that of the measurement positive",
                 "Give the variance of the level's change for each row, then that of the noise.");
  int64_t first = first_present(x);
  scan_rows(
      rows, Span{1},
      [&](int64_t i) {
        if (x.is_null(i)) return Span{1, 0, drift};
        double seen = finite_at(x, i);
        return i == first ? Span{0, seen, 1} : Span{doubt, drift * doubt * seen, drift * doubt, doubt, doubt * seen};
      },
      [](Span a, Span b) { return joined(a, b); },
      [&](int64_t i, Span all) {
        kappa::require(isfinite(all.added), "the filter overflows", "Scale x down, or bring the variances closer.");
        if (i < first) result.set_null(i); else result[i] = all.added;
      });
$$;
COMMENT ON FUNCTION kappa.kalman IS 'the Kalman filter''s estimate of a random walk that is measured with noise';

CREATE FUNCTION kappa.kmeans(input kappa.input, k int4, seed int8 DEFAULT 0, starts real[] DEFAULT NULL,
                             max_iterations int4 DEFAULT 300, tolerance float8 DEFAULT 1e-6)
RETURNS TABLE (category text, cluster int4, center float8[], size int8, inertia float8, iterations int4, converged bool)
LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(x real[])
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

  // A row's random numbers depend on its contents and not on its place, so the result is the same however workers
  // share the scan. Equal rows are numbered in a hash table, so that each has a chance of its own.
  __global__ void make_keys(const float *points, int64_t count, int dimensions, Tally *tallies, int64_t slots,
                            uint64_t *keys) {
    int64_t row = grid_index();
    if (row >= count) return;
    const float *point = points + panel_place(row, dimensions);
    uint64_t hash = 0;
    for (int j = 0; j < dimensions; j++)
      hash = ((hash ^ hash >> 32) + __float_as_uint(point[j * PANEL])) * 0x9E3779B97F4A7C15 | 1;
    for (int64_t slot = (hash >> 32) % slots;; slot = (slot + 1) % slots) {
      uint64_t owner = atomicCAS(&tallies[slot].hash, (uint64_t)0, hash);
      if (owner != 0 && owner != hash) continue;
      keys[row] = hash + atomicAdd(&tallies[slot].rows, (uint64_t)1);
      return;
    }
  }

  // The largest of odds / exponential wins in proportion to the odds.
  __global__ void draw(const float *points, int64_t count, int dimensions, const float *centers, int chosen,
                       uint64_t seed, const uint64_t *keys, float *nearest, Round *round) {
    int64_t row = grid_index();
    if (row >= count) return;
    const float *point = points + panel_place(row, dimensions);
    if (chosen > 0) {
      const float *latest = centers + panel_place(chosen - 1, dimensions);
      float distance = 0;
      for (int j = 0; j < dimensions * PANEL; j += PANEL) distance += (point[j] - latest[j]) * (point[j] - latest[j]);
      nearest[row] = fminf(nearest[row], distance);
    }
    float odds = chosen > 0 ? nearest[row] : 1;
    kappa::rng random(seed, keys[row], chosen);
    for (int trial = 0; trial < TRIALS && odds > 0; trial++) {
      // The exponential is at least the uniform that it is made from, which rules out nearly every row.
      float uniform = (float)(random.bits() | 1) * 0x1.fffffep-33f;
      if (2 * odds < uniform * __uint_as_float(round->drawn[trial] >> 32)) continue;
      atomicMax(&round->drawn[trial], (uint64_t)__float_as_uint(odds / -log1pf(-uniform)) << 32 | (row + 1));
    }
  }

  // A thread for each trial.
  __global__ void fetch_trials(const float *points, int dimensions, const Round *round, float *trials) {
    uint64_t lot = round->drawn[threadIdx.x];
    kappa::require(lot != 0, "k is above the number of distinct rows",
                   "Lower k, or leave out the categories that have too few rows.");
    const float *point = points + panel_place((uint32_t)lot - 1, dimensions);
    for (int j = 0; j < dimensions; j++) trials[j * PANEL + threadIdx.x] = point[j * PANEL];
  }

  __global__ void weigh(const float *points, int64_t count, int dimensions, const float *trials, const float *nearest,
                        Round *round) {
    Round::Sums mine = {};
    int64_t first = ((int64_t)blockIdx.x * TILE_BLOCK * TILES_PER_WEIGHER + threadIdx.x) * TILE_ROWS;
    for (int i = 0; i < TILES_PER_WEIGHER && first < count; i++, first += TILE_BLOCK * TILE_ROWS) {
      float sums[TILE_ROWS][PANEL] = {};
      compare_tile<false>(points, first, trials, 0, dimensions, sums);
      #pragma unroll
      for (int r = 0; r < TILE_ROWS; r++)
        for (int trial = 0; trial < TRIALS && first + r < count; trial++)
          mine.of[trial] += fminf(nearest[first + r], sums[r][trial]);
    }
    mine = kappa::team_reduce(mine, [](Round::Sums a, Round::Sums b) {
      for (int trial = 0; trial < TRIALS; trial++) a.of[trial] += b.of[trial];
      return a;
    });
    for (int trial = 0; trial < TRIALS && threadIdx.x == 0; trial++) atomicAdd(&round->left.of[trial], mine.of[trial]);
  }

  // A later trial must win by more than the rounding of the sums, which changes from run to run.
  __global__ void adopt(const float *trials, int dimensions, const Round *round, float *center) {
    int best = 0;
    for (int trial = 1; trial < TRIALS; trial++)
      if (round->left.of[trial] < round->left.of[best] * (1 - 1e-9)) best = trial;
    for (int j = threadIdx.x; j < dimensions; j += blockDim.x) center[j * PANEL] = trials[j * PANEL + best];
  }

  // Lloyd's iterations.
  __global__ void __launch_bounds__(TILE_BLOCK, 4)
  assign(const float *points, int64_t count, int dimensions, const float *centers, int k, int *labels, float *nearest,
         double *has_moved) {
    int64_t first = grid_index() * TILE_ROWS;
    if (first >= count) return;
    float best[TILE_ROWS];
    int label[TILE_ROWS] = {};
    for (float &distance : best) distance = INFINITY;
    for (int panel = 0; panel < k; panel += PANEL) {
      float sums[TILE_ROWS][PANEL] = {};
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

  // A cluster's totals are its coordinates, its size and its inertia. Threads along x take one row's, so that their
  // atomics share a memory transaction, and blocks take turns with the copies, so that they seldom collide.
  __global__ void add_rows(const float *flat, int64_t count, int dimensions, const int *labels, const float *nearest,
                           int k, unsigned copy_count, double *copies) {
    int64_t row = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= count) return;
    double *totals = copies + ((int64_t)(blockIdx.x % copy_count) * k + labels[row]) * (dimensions + 2);
    for (int j = threadIdx.x; j < dimensions + 2; j += blockDim.x)
      atomicAdd(&totals[j], j < dimensions ? flat[row * dimensions + j] : j == dimensions ? 1.0 : nearest[row]);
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
  int dimensions = input.x.width();
  kappa::require(dimensions > 0, "the vectors are empty", "Give every x at least one element.");

  kappa::buffer<float> points(panel_floats(count, dimensions)), centers(panel_floats(k, dimensions)), nearest(count);
  to_panels<<<blocks_for(count), BLOCK>>>(input.x.flat(), count, dimensions, false, points);
  if (starts.has_value()) {
    kappa::require(starts->dim(0) == k && starts->size() == (int64_t)k * dimensions,
                   "starts must have k rows, each as long as x", "Build it with array_agg(x) over k rows.");
    to_panels<<<blocks_for(k), BLOCK>>>(starts->data(), k, dimensions, false, centers);
  } else {
    kappa::buffer<Round> rounds(k);
    kappa::buffer<float> trials(panel_floats(TRIALS, dimensions));
    unsigned weighers = blocks_for(count, TILE_BLOCK * TILE_ROWS * TILES_PER_WEIGHER);
    kappa::buffer<Tally> tallies(count + count / 2);
    kappa::buffer<uint64_t> keys(count);
    make_keys<<<blocks_for(count), BLOCK>>>(points, count, dimensions, tallies, tallies.size(), keys);
    nearest.fill(INFINITY);
    for (int i = 0; i < k; i++) {
      Round *round = rounds.data() + i;
      draw<<<blocks_for(count), BLOCK>>>(points, count, dimensions, centers, i, seed, keys, nearest, round);
      fetch_trials<<<1, TRIALS>>>(points, dimensions, round, trials);
      weigh<<<weighers, TILE_BLOCK>>>(points, count, dimensions, trials, nearest, round);
      adopt<<<1, 32>>>(trials, dimensions, round, centers.data() + panel_place(i, dimensions));
    }
  }

  int64_t stride = dimensions + 2, total_count = k * stride;
  unsigned copy_count = max(min(min((1 << 18) / total_count, count / 1024), (int64_t)256), (int64_t)1);
  dim3 adders(4, BLOCK / 4);
  kappa::buffer<int> labels(count);
  kappa::buffer<double> mean_buffer((int64_t)k * dimensions);
  auto means = mean_buffer.host();
  auto panels = centers.host();
  for (int64_t i = 0; i < means.size(); i++)
    means[i] = panels[panel_place(i / dimensions, dimensions) + i % dimensions * PANEL];

  double earlier_inertia = 0;
  for (int iteration = 0;; iteration++) {
    kappa::buffer<double> copies(copy_count * total_count), report(total_count + 1);
    assign<<<blocks_for(count, TILE_BLOCK * TILE_ROWS), TILE_BLOCK>>>(points, count, dimensions, centers, k, labels,
                                                                      nearest, report.data() + total_count);
    add_rows<<<blocks_for(count, adders.y), adders>>>(input.x.flat(), count, dimensions, labels, nearest, k, copy_count,
                                                      copies);
    add_copies<<<blocks_for(total_count), BLOCK>>>(copies, copy_count, total_count, report);
    auto totals = report.host();
    auto size = [&](int c) { return totals[c * stride + dimensions]; };
    auto inertia = [&](int c) { return totals[c * stride + dimensions + 1]; };

    double all_inertia = 0;
    for (int c = 0; c < k; c++) all_inertia += inertia(c);
    bool converged =
        iteration > 0 && (totals[total_count] == 0 || fabs(earlier_inertia - all_inertia) < tolerance * all_inertia);
    if (converged || iteration == max_iterations) {
      for (int c = 0; c < k; c++)
        emit(c + 1, kappa::view<double>{&means[(int64_t)c * dimensions], dimensions}, (int64_t)size(c), inertia(c),
             iteration, converged);
      return;
    }
    earlier_inertia = all_inertia;
    for (int c = 0; c < k; c++)
      for (int j = 0; j < dimensions && size(c) > 0; j++) {  // an empty cluster stays where it is
        double mean = totals[c * stride + j] / size(c);
        panels[panel_place(c, dimensions) + j * PANEL] = means[(int64_t)c * dimensions + j] = mean;
      }
    centers.upload();
  }
$$;
COMMENT ON FUNCTION kappa.kmeans IS 'k clusters of input(x) in each category, from seeded k-means++ or given starts';

CREATE FUNCTION kappa.knn(input kappa.input, queries kappa.input, k int4, metric text DEFAULT 'l2')
RETURNS TABLE (category text, query_id int8, rank int4, id int8, distance float8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(id int8, x real[])
  #pragma kappa input queries(id int8, x real[])
  #include "vector_tiles"

  // Rows are taken in slabs. One kernel lists, for each query, the slab's rows that beat its k-th best so far, and
  // another moves those into the query's heap. After the first few slabs the lists are nearly empty.
  constexpr int64_t MOST_CANDIDATES = 1 << 22;

  enum Metric { L2, COSINE, INNER_PRODUCT };
  struct Candidate { float distance; int row; };
  struct Neighbour { float distance; int64_t id; };

  inline bool spells(kappa::bytes text, const char *word) {
    for (char letter : text)
      if (letter != *word++) return false;
    return !*word;
  }

  // Ties go to the smaller id, so the order of the rows does not matter.
  __device__ bool is_nearer(Neighbour a, Neighbour b) {
    return a.distance < b.distance || (a.distance == b.distance && a.id < b.id);
  }

  // The farthest is at the top of a heap.
  __device__ void replace_top(Neighbour *heap, int64_t size, Neighbour added) {
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
      if (child + 1 < size && is_nearer(heap[child], heap[child + 1])) child++;
      if (!is_nearer(added, heap[child])) break;
      heap[at] = heap[child];
    }
    heap[at] = added;
  }

  // Blocks that run together take the same rows, each with its own panel of queries.
  template <bool IS_PRODUCT>
  __global__ void __launch_bounds__(TILE_BLOCK, 4)
  find_candidates(const float *points, const int64_t *ids, int start, int slab, const float *queries, int query_count,
                  int dimensions, const Neighbour *heaps, int k, Candidate *candidates, int *counts) {
    unsigned panels = blocks_for(query_count, PANEL);
    int first_query = blockIdx.x % panels * PANEL;
    int first = (blockIdx.x / panels * TILE_BLOCK + threadIdx.x) * TILE_ROWS;
    if (first >= slab) return;
    float sums[TILE_ROWS][PANEL] = {};
    compare_tile<IS_PRODUCT>(points, start + first, queries, first_query, dimensions, sums);
    #pragma unroll
    for (int t = 0; t < PANEL; t++) {
      int64_t query = first_query + t;
      if (query >= query_count) break;
      Neighbour worst = heaps[query * k];
      #pragma unroll
      for (int r = 0; r < TILE_ROWS; r++) {
        int row = start + first + r;
        if (sums[r][t] <= worst.distance && first + r < slab && is_nearer({sums[r][t], ids[row]}, worst))
          candidates[query * slab + atomicAdd(&counts[query], 1)] = {sums[r][t], row};
      }
    }
  }

  // From the end of the list: in a table whose rows come ever nearer, the others then fail at once.
  __global__ void keep_nearest(const Candidate *candidates, int *counts, int slab, const int64_t *ids, int query_count,
                               Neighbour *heaps, int k) {
    int64_t query = grid_index();
    if (query >= query_count) return;
    Neighbour *heap = heaps + query * k;
    for (int i = counts[query] - 1; i >= 0; i--) {
      Candidate found = candidates[query * slab + i];
      Neighbour neighbour = {found.distance, ids[found.row]};
      if (is_nearer(neighbour, heap[0])) replace_top(heap, k, neighbour);
    }
    counts[query] = 0;
  }

  __global__ void sort_heaps(Neighbour *heaps, int query_count, int k) {
    int64_t query = grid_index();
    if (query >= query_count) return;
    Neighbour *heap = heaps + query * k;
    for (int size = k - 1; size > 0; size--) {
      Neighbour farthest = heap[0];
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
  int dimensions = queries.x.width();
  kappa::require(dimensions > 0 && input.x.width() == dimensions,
                 "the rows and the queries differ in length, or are empty",
                 "Give every x the same number of elements.");

  auto &targets = kappa::state<float>("queries", panel_floats(queries.rows, dimensions));
  auto &heaps = kappa::state<Neighbour>("heaps", queries.rows * k);
  if (first_chunk) {
    to_panels<<<blocks_for(queries.rows), BLOCK>>>(queries.x.flat(), queries.rows, dimensions, kind == COSINE, targets);
    heaps.fill({INFINITY, 0});
  }
  kappa::buffer<float> points(panel_floats(input.rows, dimensions));
  to_panels<<<blocks_for(input.rows), BLOCK>>>(input.x.flat(), input.rows, dimensions, kind == COSINE, points);

  int64_t largest_slab = max(MOST_CANDIDATES / queries.rows, (int64_t)PANEL);
  kappa::buffer<Candidate> candidates(queries.rows * min(largest_slab, input.rows));
  kappa::buffer<int> counts(queries.rows);
  for (int64_t start = 0, slab; start < input.rows; start += slab) {
    // No more rows than have been seen, of which about k then qualify.
    slab = min(min(largest_slab, chunk_offset + start + 4 * PANEL) / PANEL * PANEL, input.rows - start);
    auto find = kind == INNER_PRODUCT ? find_candidates<true> : find_candidates<false>;
    find<<<blocks_for(slab, TILE_BLOCK * TILE_ROWS) * blocks_for(queries.rows, PANEL), TILE_BLOCK>>>(
        points, input.id, start, slab, targets, queries.rows, dimensions, heaps, k, candidates, counts);
    keep_nearest<<<blocks_for(queries.rows, 32), 32>>>(candidates, counts, slab, input.id, queries.rows, heaps, k);
  }
  if (!last_chunk) return;

  sort_heaps<<<blocks_for(queries.rows, 32), 32>>>(heaps, queries.rows, k);
  auto nearest = heaps.host();
  auto query_ids = queries.id.host();
  for (int64_t i = 0; i < nearest.size(); i++) {
    // Between unit vectors, one minus the cosine is half the squared distance.
    double sum = nearest[i].distance;
    emit(query_ids[i / k], (int)(i % k + 1), nearest[i].id, kind == L2 ? sqrt(sum) : kind == COSINE ? sum / 2 : sum);
  }
$$;
COMMENT ON FUNCTION kappa.knn IS
  'the exact k nearest rows of input(id, x) to each of queries(id, x), by l2, cosine or inner_product';

CREATE FUNCTION kappa.levenshtein(a text, b text) RETURNS int4 LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  constexpr int MOST_CHARACTERS = 4096;

  // A character's bytes as one number, which is all that a test for equality needs.
  __device__ uint32_t next_character(const uint8_t *&at) {
    uint32_t character = *at++;
    for (int rest = kappa::character_size(character) - 1; rest > 0; rest--) character = character << 8 | *at++;
    return character;
  }

  __device__ int count_characters(kappa::bytes text) {
    int count = 0;
    for (int64_t at = 0; at < text.size(); at += kappa::character_size(text[at])) count++;
    return count;
  }

  // Myers's algorithm ("A fast bit-vector algorithm for approximate string matching based on dynamic programming",
  // 1999). It keeps only whether the table rises or falls from each cell to the next, for a strip of 32 rows at a time.
  template <int BITS>
  __device__ int edit_distance(const uint8_t *down, int height, const uint8_t *across, int width) {
    uint32_t edge_rises[MOST_CHARACTERS / 32], edge_falls[MOST_CHARACTERS / 32];  // below the strip before
    int distance = height;
    for (int top = 0; top < height; top += 32) {
      int strip = min(32, height - top);
      uint32_t planes[BITS] = {};  // each has one bit of every character of the strip
      for (int i = 0; i < strip; i++) {
        uint32_t character = BITS == 8 ? *down++ : next_character(down);
        for (int bit = 0; bit < BITS; bit++) planes[bit] |= (character >> bit & 1) << i;
      }
      uint32_t rises = ~0u, falls = 0;
      const uint8_t *at = across;
      for (int left = 0; left < width; left += 32) {
        uint32_t rises_in = top ? edge_rises[left / 32] : ~0u, falls_in = top ? edge_falls[left / 32] : 0;
        uint32_t rises_out = 0, falls_out = 0;
        for (int j = 0; j < min(32, width - left); j++) {
          uint32_t character = BITS == 8 ? *at++ : next_character(at), equal = ~0u;
          for (int bit = 0; bit < BITS; bit++) equal &= planes[bit] ^ ((character >> bit & 1) - 1);
          uint32_t kept = equal | falls, fall_in = falls_in >> j & 1;
          equal |= fall_in;
          uint32_t carried = (((equal & rises) + rises) ^ rises) | equal;
          uint32_t side_rises = falls | ~(carried | rises), side_falls = rises & carried;
          rises_out |= (side_rises >> (strip - 1) & 1) << j;
          falls_out |= (side_falls >> (strip - 1) & 1) << j;
          side_rises = side_rises << 1 | (rises_in >> j & 1);
          rises = side_falls << 1 | fall_in | ~(kept | side_rises);
          falls = side_rises & kept;
        }
        if (top + strip == height) distance += __popc(rises_out) - __popc(falls_out);
        else edge_rises[left / 32] = rises_out, edge_falls[left / 32] = falls_out;
      }
    }
    return distance;
  }

  #pragma kappa row
  int in_a = count_characters(a), in_b = count_characters(b), height = max(in_a, in_b), width = min(in_a, in_b);
  kappa::require(width <= MOST_CHARACTERS, "the shorter text has more than 4096 characters", "Cut it with left().");
  const uint8_t *down = in_a > in_b ? a.data() : b.data(), *across = in_a > in_b ? b.data() : a.data();
  return in_a == a.size() && in_b == b.size() ? edit_distance<8>(down, height, across, width)
                                              : edit_distance<32>(down, height, across, width);
$$;
COMMENT ON FUNCTION kappa.levenshtein IS 'the fewest insertions, deletions and replacements of characters from a to b';

CREATE FUNCTION kappa.linear_regression(input kappa.input)
RETURNS TABLE (category text, coefficients float8[], r2 float8, status text) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(y float8, x float8[])
  #pragma kappa options(--fmad=false)
  #include "least_squares"

  // Of the sums' 32 digits, this leaves about 7.
  constexpr double MOST_INFLATION = 1e24;

  // The sum of y's squares cannot tell zeros from values whose squares vanish.
  __global__ void note_nonzero(const double *y, int64_t rows, int *found) {
    int64_t i = grid_index();
    if (i < rows && y[i] != 0) *found = 1;
  }

  #pragma kappa host per_chunk
  int &size = kappa::host_state<int>("size");
  if (first_chunk) size = term_count(input.x.width());
  kappa::require(input.x.width() + 2 == size, "the arrays must have one length",
                 "Give every x the same number of elements.");
  auto &gram = kappa::state<Wide>("gram", size * size);
  add_to_gram({input.x.flat(), input.y, nullptr, input.rows, size}, gram);
  auto &has_nonzero_y = kappa::state<int>("has_nonzero_y", 1);
  note_nonzero<<<blocks_for(input.rows), BLOCK>>>(input.y, input.rows, has_nonzero_y);
  if (!last_chunk) return;

  auto sums = gram.host();
  double y_squares = sums[size * size - 1].high;
  kappa::require(y_squares >= SMALLEST_SUM || !has_nonzero_y.get(0), "y is too small to square", "Scale y up.");
  Fit fit = solve(sums.data(), size, MOST_INFLATION);
  if (fit.coefficients.empty()) emit(kappa::null, kappa::null, "singular");
  else if (fit.total_squares * MOST_INFLATION <= y_squares) emit(fit.coefficients, kappa::null, "ok");
  else emit(fit.coefficients, fmin(fmax(1 - fit.residual_squares / fit.total_squares, 0.0), 1.0), "ok");
$$;
COMMENT ON FUNCTION kappa.linear_regression IS
  'least squares over input(y, x) in each category, with the intercept first';

-- The sum of exp(x) is scaled * exp(largest), so that nothing overflows.
CREATE TYPE kappa.log_sum_exp_state AS (largest float8, scaled float8);
COMMENT ON TYPE kappa.log_sum_exp_state IS 'the state of the aggregate log_sum_exp';

CREATE FUNCTION kappa.log_sum_exp_math() RETURNS kappa.module LANGUAGE cuda AS $$
  __device__ log_sum_exp_state merged(log_sum_exp_state a, log_sum_exp_state b) {
    // Equal infinities have no difference.
    double ratio = a.largest == b.largest ? 1 : exp(-fabs(a.largest - b.largest));
    if (a.largest > b.largest) return {a.largest, a.scaled + ratio * b.scaled};
    return {b.largest, ratio * a.scaled + b.scaled};
  }
$$;
COMMENT ON FUNCTION kappa.log_sum_exp_math IS 'module: the sum of two scaled sums of exponentials';

CREATE FUNCTION kappa.log_sum_exp_add(s kappa.log_sum_exp_state, x float8) RETURNS kappa.log_sum_exp_state
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "log_sum_exp_math"
  #pragma kappa row
  kappa::require(!isnan(x), "x is NaN", "Leave such rows out with FILTER.");
  return merged(s, {x, 1});
$$;
COMMENT ON FUNCTION kappa.log_sum_exp_add IS 'the transition function of log_sum_exp';

CREATE FUNCTION kappa.log_sum_exp_merge(a kappa.log_sum_exp_state, b kappa.log_sum_exp_state)
RETURNS kappa.log_sum_exp_state LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "log_sum_exp_math"
  #pragma kappa row
  return merged(a, b);
$$;
COMMENT ON FUNCTION kappa.log_sum_exp_merge IS 'the combine function of log_sum_exp';

CREATE FUNCTION kappa.log_sum_exp_final(s kappa.log_sum_exp_state) RETURNS float8 IMMUTABLE STRICT PARALLEL SAFE
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT s.largest + ln(nullif(s.scaled, 0))
$$;
COMMENT ON FUNCTION kappa.log_sum_exp_final IS 'the final function of log_sum_exp';

CREATE AGGREGATE kappa.log_sum_exp(x float8) (
  STYPE = kappa.log_sum_exp_state, INITCOND = '(-Infinity,0)', SFUNC = kappa.log_sum_exp_add,
  COMBINEFUNC = kappa.log_sum_exp_merge, FINALFUNC = kappa.log_sum_exp_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE kappa.log_sum_exp(float8) IS 'ln(sum(exp(x))), without overflow or underflow';

CREATE FUNCTION kappa.logistic_regression(input kappa.input, penalty float8 DEFAULT 0, max_iterations int4 DEFAULT 100)
RETURNS TABLE (category text, coefficients float8[], log_loss float8, status text) LANGUAGE cuda STABLE AS $$
  #pragma kappa input input(y float8, x float8[])
  #pragma kappa options(--fmad=false)
  #include "least_squares"

  // Where the classes can be separated, coefficients grow for ever and the weights vanish. This gives up before
  // rounding can pass for a solution.
  constexpr double MOST_INFLATION = 1e14;

  struct Progress { double loss, largest_move; };

  // A step of Newton's method is a least-squares fit to these targets, with the rows scaled.
  __global__ void linearise(const double *x, const double *y, int64_t count, int width, const double *coefficients,
                            double *logits, double *scales, double *targets, Progress *progress) {
    int64_t row = grid_index();
    double loss = 0;
    if (row < count) {
      kappa::require(y[row] >= 0 && y[row] <= 1, "y must be from 0 to 1",
                     "For labels such as -1 and 1, give (y > 0)::int.");
      double logit = coefficients[0];
      for (int j = 0; j < width; j++) logit += coefficients[j + 1] * x[row * width + j];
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
  kappa::buffer<double> on_device(width + 1), logits(input.rows), scales(input.rows), targets(input.rows);
  std::vector<double> coefficients(width + 1), step;
  double best = INFINITY;
  bool is_full_step = false;

  for (int iteration = 0; iteration <= max_iterations; iteration++) {
    kappa::buffer<Progress> progress(1);
    on_device.copy_from(coefficients);
    linearise<<<blocks_for(input.rows), BLOCK>>>(input.x.flat(), input.y, input.rows, width, on_device, logits, scales,
                                                 targets, progress);
    Progress now = progress.get(0);
    if (is_full_step && now.largest_move < 1e-7) return emit(coefficients, now.loss / input.rows, "ok");

    double cost = now.loss;
    for (int j = 1; j <= width; j++) cost += penalty / 2 * coefficients[j] * coefficients[j];
    is_full_step = iteration == 0 || cost <= best * (1 + 1e-9);
    if (!is_full_step) {  // it went too far
      for (int j = 0; j <= width; j++) coefficients[j] -= step[j] /= 2;
      continue;
    }
    best = cost;

    kappa::buffer<Wide> gram(size * size);
    add_to_gram({input.x.flat(), targets, scales, input.rows, size}, gram);
    auto sums = gram.host();
    for (int j = 1; j <= width; j++) {
      Wide *row = &sums[j * size];
      row[j] = row[j] + Wide{penalty};
      row[size - 1] = row[size - 1] + Wide{-penalty * coefficients[j]};
    }
    step = solve(sums.data(), size, MOST_INFLATION).coefficients;
    if (step.empty() && iteration == 0) return emit(kappa::null, kappa::null, "singular");
    if (step.empty()) break;
    for (int j = 0; j <= width; j++) coefficients[j] += step[j];
  }
  emit(kappa::null, kappa::null, "no convergence");
$$;
COMMENT ON FUNCTION kappa.logistic_regression IS
  'maximum likelihood over input(y, x) in each category, with the intercept first and an optional L2 penalty';

CREATE FUNCTION kappa.matmul(a float8[], b float8[]) RETURNS float8[]
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE COST 10000 AS $$
  #include "launching"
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

  __global__ void multiply(const Matrices a, const Matrices b, const Product *products, int64_t threads,
                           double *cells) {
    int64_t thread = grid_index(), row = 0;
    if (thread >= threads) return;
    for (int64_t end = a.size(); end - row > 1;) {
      int64_t middle = (row + end) / 2;
      (products[middle].first_thread <= thread ? row : end) = middle;
    }
    Product p = products[row];
    int64_t top = (thread - p.first_thread) / p.width * STRIP, column = (thread - p.first_thread) % p.width;
    const double *left = a[row].data() + top * p.depth, *right = b[row].data() + column;
    int height = min(STRIP, (int)(p.height - top));
    double sums[STRIP] = {};
    for (int k = 0; k < p.depth; k++, right += p.width)
      #pragma unroll
      for (int i = 0; i < STRIP; i++)
        if (i < height) sums[i] += left[i * p.depth + k] * *right;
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
  auto lefts = a.host(), rights = b.host();
  std::vector<kappa::array<double>> results(rows);
  int64_t threads = 0, cell_count = 0;
  for (int64_t row = 0; row < rows; row++) {
    kappa::array<double> left = lefts[row], right = rights[row];
    kappa::require(left.size() > 0 && right.size() > 0 && !left.dim(2) && !right.dim(2),
                   "a and b must have one or two dimensions", "Give one matrix in each, and filter out empty arrays.");
    // An array of one dimension is a row on the left, and a column on the right.
    int height = left.dim(1) ? left.dim(0) : 1, depth = right.dim(0), width = max(right.dim(1), 1);
    kappa::require(left.size() / height == depth, "the shapes of a and b do not match",
                   "A row of a must be as long as a column of b.");
    int64_t size = (int64_t)height * width;
    kappa::require(size < 1 << 27, "the product is too large for an array", "Multiply a few rows of a at a time.");
    planned[row] = {threads, cell_count, height, depth, width};
    results[row] = left.dim(1) && right.dim(1) ? kappa::array<double>{nullptr, size, {height, width}}
                                               : kappa::array<double>{nullptr, size, {(int)size}};
    threads += (int64_t)blocks_for(height, STRIP) * width;
    cell_count += size;
  }
  products.upload();

  kappa::buffer<double> cells(cell_count);
  multiply<<<blocks_for(threads), BLOCK>>>(a, b, products, threads, cells);
  double *fetched = cells.host().data();
  for (int64_t row = 0; row < rows; row++) results[row].items = fetched + planned[row].first_cell;
  result = results;
$$;
COMMENT ON FUNCTION kappa.matmul IS 'the matrix product of two arrays';

-- The mean is counted from origin, one of the values, as a large mean would round its small steps away. m2, m3 and m4
-- are sums of powers of the distance from the mean.
CREATE TYPE kappa.moments_state AS (n int8, origin float8, mean float8, m2 float8, m3 float8, m4 float8);
CREATE TYPE kappa.moments AS (n int8, mean float8, stddev float8, skewness float8, kurtosis float8);
COMMENT ON TYPE kappa.moments_state IS 'the state of the aggregate moments';
COMMENT ON TYPE kappa.moments IS 'the result of the aggregate moments';

CREATE FUNCTION kappa.moments_math() RETURNS kappa.module LANGUAGE cuda AS $$
  __device__ moments_state merged(moments_state a, moments_state b) {
    if (a.n == 0 || b.n == 0) return a.n == 0 ? b : a;
    double share = 1.0 / (a.n + b.n), p = a.n * share, q = b.n * share;
    double d = (b.origin - a.origin) + (b.mean - a.mean), gap = d * d * a.n * q;
    return {a.n + b.n, a.origin, a.mean + q * d, a.m2 + b.m2 + gap,
            a.m3 + b.m3 + d * (gap * (p - q) + 3 * (p * b.m2 - q * a.m2)),
            a.m4 + b.m4 + d * d * (gap * (p * p - p * q + q * q) + 6 * (p * p * b.m2 + q * q * a.m2)) +
                4 * d * (p * b.m3 - q * a.m3)};
  }
$$;
COMMENT ON FUNCTION kappa.moments_math IS 'module: the moments of two sets of values taken together';

CREATE FUNCTION kappa.moments_add(s kappa.moments_state, x float8) RETURNS kappa.moments_state
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "moments_math"
  #pragma kappa row
  kappa::require(fabs(x) < 1e70, "x is NaN, infinite or above 1e70", "Leave such rows out with FILTER.");
  return merged(s, {1, x, 0, 0, 0, 0});
$$;
COMMENT ON FUNCTION kappa.moments_add IS 'the transition function of moments';

CREATE FUNCTION kappa.moments_merge(a kappa.moments_state, b kappa.moments_state) RETURNS kappa.moments_state
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "moments_math"
  #pragma kappa row
  return merged(a, b);
$$;
COMMENT ON FUNCTION kappa.moments_merge IS 'the combine function of moments';

-- Below a variance of 1e-150 the fourth powers vanish. Far below, so could the quotient, which is an error in SQL.
CREATE FUNCTION kappa.moments_final(s kappa.moments_state) RETURNS kappa.moments IMMUTABLE STRICT PARALLEL SAFE
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT ROW(s.n,
             CASE WHEN s.n > 0 THEN s.origin + s.mean END,
             CASE WHEN s.m2 > s.n * 1e-150::float8 THEN sqrt(s.m2 / (s.n - 1))
                  WHEN s.n > 1 THEN sqrt(s.m2) / sqrt(s.n - 1) END,
             CASE WHEN s.m2 > s.n * 1e-150::float8 THEN s.m3 / s.m2 / sqrt(s.m2 / s.n) END,
             CASE WHEN s.m2 > s.n * 1e-150::float8 THEN s.m4 / s.m2 / (s.m2 / s.n) - 3 END)::kappa.moments
$$;
COMMENT ON FUNCTION kappa.moments_final IS 'the final function of moments';

CREATE AGGREGATE kappa.moments(x float8) (
  STYPE = kappa.moments_state, INITCOND = '(0,0,0,0,0,0)', SFUNC = kappa.moments_add,
  COMBINEFUNC = kappa.moments_merge, FINALFUNC = kappa.moments_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE kappa.moments(float8) IS 'n, mean, sample standard deviation, skewness and excess kurtosis';

CREATE FUNCTION kappa.point_in_polygon(points kappa.input, polygons kappa.input)
RETURNS TABLE (category text, point_id int8, polygon_id int8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input points(id int8, x float8, y float8)
  #pragma kappa input polygons(id int8, vertices point[])
  #pragma kappa options(--fmad=false)
  #include "launching"

  using Outlines = kappa::column<kappa::array<kappa::point>>;
  struct alignas(32) Box { double left, right, bottom, top; };

  __device__ void check_place(kappa::point p) {
    kappa::require(fabs(p.x) < 1e150 && fabs(p.y) < 1e150, "a coordinate is NaN, infinite or above 1e150",
                   "Filter out such rows.");
  }

  __global__ void find_boxes(const Outlines outlines, Box *boxes) {
    int64_t i = grid_index();
    if (i >= outlines.size()) return;
    kappa::require(outlines[i].size() >= 3, "a polygon has fewer than 3 vertices", "Filter out such rows.");
    Box box = {INFINITY, -INFINITY, INFINITY, -INFINITY};
    for (kappa::point v : outlines[i]) {
      check_place(v);
      box = {fmin(box.left, v.x), fmax(box.right, v.x), fmin(box.bottom, v.y), fmax(box.top, v.y)};
    }
    // Products of smaller distances would vanish, which reads as a point on an edge.
    double extents[] = {box.right - box.left, box.top - box.bottom};
    for (double extent : extents)
      kappa::require(extent == 0 || extent > 1e-100, "a polygon is thinner than 1e-100", "Scale the coordinates up.");
    boxes[i] = box;
  }

  // Counts the outline's turns around the point, by the edges that cross the ray to its right. An edge gives the same
  // product, negated, when a neighbouring polygon runs along it the other way, so no point falls between the two.
  __device__ bool contains(kappa::array<kappa::point> outline, kappa::point p) {
    int turns = 0;
    kappa::point a = outline[outline.size() - 1];
    for (kappa::point b : outline) {
      double side = (a.x - p.x) * (b.y - p.y) - (b.x - p.x) * (a.y - p.y);
      if (side == 0 && (a.x - p.x) * (b.x - p.x) <= 0 && (a.y - p.y) * (b.y - p.y) <= 0) return true;
      if ((a.y > p.y) != (b.y > p.y) && (side > 0) == (b.y > a.y)) turns += side > 0 ? 1 : -1;
      a = b;
    }
    return turns != 0;
  }

  // Pairs that do not fit are only counted.
  __global__ void join(const int64_t *ids, const double *x, const double *y, int64_t count, const int64_t *outline_ids,
                       const Outlines outlines, const Box *boxes, int64_t room, int64_t *found, int64_t *point_ids,
                       int64_t *polygon_ids) {
    int64_t row = grid_index();
    if (row >= count) return;
    kappa::point p = {x[row], y[row]};
    check_place(p);
    for (int64_t i = 0; i < outlines.size(); i++) {
      Box box = boxes[i];
      if (p.x < box.left || p.x > box.right || p.y < box.bottom || p.y > box.top || !contains(outlines[i], p)) continue;
      int64_t place = atomicAdd(found, (int64_t)1);
      if (place < room) point_ids[place] = ids[row], polygon_ids[place] = outline_ids[i];
    }
  }

  #pragma kappa host per_chunk
  auto &boxes = kappa::state<Box>("boxes", polygons.rows);
  if (first_chunk) find_boxes<<<blocks_for(polygons.rows), BLOCK>>>(polygons.vertices, boxes);
  for (int64_t room = 2 * points.rows;;) {
    kappa::buffer<int64_t> found(1), point_ids(room), polygon_ids(room);
    join<<<blocks_for(points.rows), BLOCK>>>(points.id, points.x, points.y, points.rows, polygons.id, polygons.vertices,
                                             boxes, room, found, point_ids, polygon_ids);
    int64_t pairs = found.get(0);
    if (pairs <= room) return emit_columns(pairs, point_ids, polygon_ids);
    room = pairs;
  }
$$;
COMMENT ON FUNCTION kappa.point_in_polygon IS
  'joins points(id, x, y) to the polygons(id, vertices) that they are in or on';

-- Only the text of a polygon shows its vertices, so that must have all their digits.
CREATE FUNCTION kappa.vertices(outline polygon) RETURNS point[] IMMUTABLE STRICT PARALLEL SAFE
SET extra_float_digits = 1
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT ARRAY(SELECT vertex[1]::point FROM regexp_matches(outline::text, '[(][^()]+[)]', 'g') vertex)
$$;
COMMENT ON FUNCTION kappa.vertices IS 'a polygon in the form that point_in_polygon takes';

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
    power[k] = (k == 0 || 2 * k == n ? 1 : 2) * (terms[k].x * terms[k].x + terms[k].y * terms[k].y) * interval / n;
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

CREATE FUNCTION kappa.rolling_zscore(x float8, width int4) RETURNS float8
LANGUAGE cuda WINDOW IMMUTABLE PARALLEL SAFE AS $$
  #pragma kappa nullable(x)
  #pragma kappa uniform(width)
  #include "series"

  // Sums of distances from a pivot, scaled so that their squares neither overflow nor vanish. Their rounding error
  // follows the largest that the squares have been.
  struct Frame {
    double pivot, scale, n, sum, squares, most_squares;

    __device__ void change(const kappa::column<double> &x, int64_t i, double sign) {
      if (i < 0 || x.is_null(i)) return;
      double distance = (finite_at(x, i) - pivot) * scale;
      n += sign, sum += sign * distance, squares += sign * distance * distance;
      most_squares = fmax(most_squares, squares);
    }
    __device__ double scatter() const { return squares - sum * (sum / n); }
  };

  #pragma kappa team
  kappa::require(width >= 2, "width must be at least 2", "It counts the current row and those before it.");
  int64_t start = threadIdx.x * run_length(rows), end = min(start + run_length(rows), rows);
  Frame frame = {};
  bool is_started = false;
  for (int64_t i = start; i < end; i++) {
    if (is_started) frame.change(x, i, 1), frame.change(x, i - width, -1);
    if (x.is_null(i)) {
      result.set_null(i);
      continue;
    }
    // Starts afresh when too few digits are left, as after an outlier has gone.
    if (!is_started || !(frame.scatter() >= 1e-4 * frame.most_squares && frame.most_squares < 1e200)) {
      int64_t first = max(i - width + 1, (int64_t)0);
      double farthest = DBL_MIN;
      for (int64_t j = first; j < i; j++)
        if (!x.is_null(j)) farthest = fmax(farthest, fabs(finite_at(x, j) - finite_at(x, i)));
      frame = {x[i], 1 / farthest};
      for (int64_t j = first; j <= i; j++) frame.change(x, j, 1);
      is_started = true;
    }
    kappa::require(isfinite(frame.squares), "the range of x overflows", "Scale x down.");
    double from_mean = (x[i] - frame.pivot) * frame.scale - frame.sum / frame.n;
    if (frame.scatter() > 0) result[i] = from_mean / sqrt(frame.scatter() / (frame.n - 1));
    else result.set_null(i);
  }
$$;
COMMENT ON FUNCTION kappa.rolling_zscore IS
  'how many sample standard deviations x is from the mean of the last width rows';
