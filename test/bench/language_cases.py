"""The kernel language: team bodies, text, the CPU device, and compile times."""

import os
from typing import Any

import numpy as np

from bench import client, tables
from bench.black_scholes import ARGUMENTS, filter_query
from bench.measure import Failure, Rows, Timing, check, median, once, timed
from bench.session import Session

STEPS, TEAM = 1024, 256

# A European call on a Cox-Ross-Rubinstein tree; one block walks back one tree.
BINOMIAL_TREE = f"""
    __device__ double binomial_tree(double spot, double strike, double years) {{
      __shared__ double value[2][{STEPS} + 1];
      double dt = years / {STEPS}, move = 0.3 * sqrt(dt), growth = exp(0.02 * dt);
      double p = (growth - exp(-move)) / (exp(move) - exp(-move)), up = p / growth, down = (1 - p) / growth;
      __syncthreads();
      for (int i = threadIdx.x; i <= {STEPS}; i += {TEAM})
        value[{STEPS} % 2][i] = fmax(spot * exp(move * (2 * i - {STEPS})) - strike, 0.0);
      for (int step = {STEPS} - 1; step >= 0; step--) {{
        __syncthreads();
        for (int i = threadIdx.x; i <= step; i += {TEAM})
          value[step & 1][i] = up * value[~step & 1][i + 1] + down * value[~step & 1][i];
      }}
      return threadIdx.x == 0 ? value[0][0] : 0;
    }}"""

BINOMIAL_FUNCTION = f"""
    CREATE OR REPLACE FUNCTION binomial(spot float8, strike float8, years float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
    {BINOMIAL_TREE}
    #pragma kappa team({TEAM})
    return binomial_tree(spot, strike, years);
    $$"""

BINOMIAL_KERNEL = f"""
    {BINOMIAL_TREE}
    extern "C" __global__ void binomial(const float *spot, const int *strike, const double *years, double *result) {{
      double price = binomial_tree(spot[blockIdx.x], strike[blockIdx.x], years[blockIdx.x]);
      if (threadIdx.x == 0) result[blockIdx.x] = price;
    }}"""

EDIT_DISTANCE = """
    CREATE OR REPLACE FUNCTION edit_distance(a text, b text) RETURNS int4
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
    int n = a.size(), m = b.size(), cost[65];
    if (m > 64) {
      kappa::raise("edit_distance takes at most 64 bytes");
      return 0;
    }
    for (int j = 0; j <= m; j++) cost[j] = j;
    for (int i = 0; i < n; i++) {
      int diagonal = cost[0]++;
      for (int j = 1; j <= m; j++) {
        int replace = diagonal + (a[i] != b[j - 1]);
        diagonal = cost[j];
        cost[j] = min(replace, min(diagonal, cost[j - 1]) + 1);
      }
    }
    return cost[m];
    $$"""

# Each n makes a source that the compile cache has not seen.
NEW_ROW_BODY = """
    CREATE OR REPLACE FUNCTION new_row_{n}(x float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return sqrt(x) + {n}; $$"""

NEW_HOST_BODY = """
    CREATE OR REPLACE FUNCTION new_host_{n}(x float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
    __global__ void root(const double *x, int n, double *out) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) out[i] = sqrt(x[i]) + {n};
    }}
    #pragma kappa host
    root<<<(rows + 255) / 256, 256>>>(x, rows, result);
    $$"""


def binomial_in_numpy(columns: client.Columns) -> Rows:
    spot, strike, years = (column.astype("f8")[:, None] for column in columns.values())
    move, growth = 0.3 * np.sqrt(years / STEPS), np.exp(0.02 * years / STEPS)
    p = (growth - np.exp(-move)) / (np.exp(move) - np.exp(-move))
    value = np.maximum(spot * np.exp(move * (2 * np.arange(STEPS + 1) - STEPS)) - strike, 0)
    for _ in range(STEPS):
        value = (p * value[:, 1:] + (1 - p) * value[:, :-1]) / growth
    return [(float(value.sum()),)]


def binomial_in_cupy(cupy: Any, columns: client.Columns) -> Timing:
    kernel = cupy.RawKernel(BINOMIAL_KERNEL, "binomial")
    on_device = [cupy.asarray(column) for column in columns.values()]
    result = cupy.empty(len(on_device[0]), "f8")

    def work() -> Rows:
        kernel((len(result),), (TEAM,), (*on_device, result))
        return [(float(result.sum()),)]

    work()  # compiles
    return timed(work)


def binomial(session: Session) -> None:
    """binomial pricing, a team for each row, about 1 s of GPU work"""
    session.db.execute(BINOMIAL_FUNCTION)

    def query(table: str) -> str:
        return f"SELECT sum(binomial({ARGUMENTS})) FROM {table}"

    table = session.load(tables.star("few_options", 64))
    few = client.fetch_measures(session, table)
    session.time_kappa("kappa, 64 rows, checked against NumPy", query(table), binomial_in_numpy(few))
    cupy = client.load_cupy(session)
    if not cupy:
        session.report.skip("time relative to CuPy", "needs a GPU and CuPy")
        return

    trial_rows = 32768
    trial = binomial_in_cupy(cupy, {name: np.resize(column, trial_rows) for name, column in few.items()})
    table = session.load(tables.star("options", min(session.rows, round(trial_rows / trial.seconds))))
    session.use_workers(table, 2)
    baseline = binomial_in_cupy(cupy, client.fetch_measures(session, table))
    session.report.time("CuPy, arrays already on the GPU", baseline)
    session.report.within("CuPy", session.time_kappa("kappa", query(table), baseline.rows), baseline, at_most=1.15)


def load_word_pairs(session: Session) -> str:
    return session.load(tables.word_pairs(session.rows * 10_000_000 // tables.FULL_ROWS))


def levenshtein(session: Session) -> None:
    """Levenshtein distance over pairs of short strings, 10 M at full size"""
    if not session.query("SELECT 1 FROM pg_available_extensions WHERE name = 'fuzzystrmatch'"):
        session.report.skip("speed-up over fuzzystrmatch", "needs that extension")
        return
    session.db.execute("CREATE EXTENSION IF NOT EXISTS fuzzystrmatch")
    session.db.execute(EDIT_DISTANCE)
    table = load_word_pairs(session)
    session.use_workers(table, session.workers)
    sql = session.time_sql("fuzzystrmatch", f"SELECT sum(levenshtein(a, b)) FROM {table}")
    ours = session.time_kappa("kappa", f"SELECT sum(edit_distance(a, b)) FROM {table}", sql.rows)
    session.report.faster("fuzzystrmatch", ours, sql, at_least=5)


def cpu(session: Session) -> None:
    """the Black-Scholes row function on the CPU device"""
    table = session.star()
    session.db.execute("SET kappa.device = cpu")
    session.db.execute(session.formula.row_function)
    # The CPU device may use every core, so SQL gets a process for each.
    session.use_workers(table, len(os.sched_getaffinity(0)) - 1)
    query = filter_query(session.formula.call, table)
    if "cpu" not in (device := str(session.kappa_node(query)["Device"])).lower():
        raise Failure(f"ran on the device {device}")
    sql = session.time_sql("the formula in SQL", filter_query(session.formula.sql, table))
    session.report.faster("SQL", session.time_kappa("kappa", query, sql.rows), sql, at_least=3)


def create(session: Session) -> None:
    """CREATE FUNCTION of a source that is not cached"""

    def time_new(kind: str, source: str, n: int) -> Timing:
        def work() -> Rows:
            session.db.execute(source.format(n=n))
            return []

        timing = once(work)
        check(session.query(f"SELECT new_{kind}_{n}(9)"), [(3.0 + n,)])
        return timing

    for kind, source, limit in (("row", NEW_ROW_BODY, 500), ("host", NEW_HOST_BODY, 1500)):
        timings = [time_new(kind, source, n) for n in range(3)]
        session.report.time(f"a {kind} body", median(timings))
        session.report.takes(f"the first {kind} body", timings[0].seconds, at_most_ms=limit)
