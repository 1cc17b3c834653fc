"""Window functions and aggregates for the window suites, each with a twin that PostgreSQL computes itself."""

from support import PURE, Connection, Node, assert_same, define, define_twins, operators, plan_nodes

WINDOW = "WINDOW IMMUTABLE PARALLEL SAFE"

# price - lag(price, lag)
CHANGE = {
    "team": """
        #pragma kappa uniform(lag)
        #pragma kappa nullable(price)
        #pragma kappa team(4)
        for (int64_t i = threadIdx.x; i < rows; i += blockDim.x)
            if (i < lag || price.is_null(i) || price.is_null(i - lag)) result.set_null(i);
            else result[i] = price[i] - price[i - lag];
    """,
    "host": """
        #pragma kappa uniform(lag)
        #pragma kappa nullable(price)
        __global__ void subtract(kappa::column<double> price, int lag, kappa::column<double> result) {
            for (int64_t i = threadIdx.x; i < price.size(); i += blockDim.x)
                if (i < lag || price.is_null(i) || price.is_null(i - lag)) result.set_null(i);
                else result[i] = price[i] - price[i - lag];
        }
        #pragma kappa host
        subtract<<<1, 4>>>(price, lag, result);
    """,
}

EMA = f"""
    CREATE TYPE decay AS (weight float8, value float8);
    CREATE FUNCTION ema_add(s decay, x float8, alpha float8) RETURNS decay LANGUAGE cuda {PURE} AS $$
      return {{s.weight * (1 - alpha), s.value * (1 - alpha) + alpha * x}}; $$;
    CREATE FUNCTION ema_merge(a decay, b decay) RETURNS decay LANGUAGE cuda {PURE} AS $$
      return {{a.weight * b.weight, a.value * b.weight + b.value}}; $$;
    CREATE FUNCTION ema_value(s decay) RETURNS float8 LANGUAGE cuda {PURE} AS $$ return s.value; $$;
    CREATE AGGREGATE ema(float8, float8) (STYPE = decay, INITCOND = '(1,0)',
      SFUNC = ema_add, COMBINEFUNC = ema_merge, FINALFUNC = ema_value, PARALLEL = SAFE)"""

# Its state is an array: the highest price, the lowest, and the largest fall.
DRAWDOWN = f"""
    CREATE FUNCTION drawdown_add(s float8[], x float8) RETURNS float8[] LANGUAGE cuda {PURE} AS $$
      auto next = kappa::new_array<double>(3);
      next[0] = fmax(s[0], x);  next[1] = fmin(s[1], x);  next[2] = fmax(s[2], s[0] - x);
      return next; $$;
    CREATE FUNCTION drawdown_merge(a float8[], b float8[]) RETURNS float8[] LANGUAGE cuda {PURE} AS $$
      auto both = kappa::new_array<double>(3);
      both[0] = fmax(a[0], b[0]);  both[1] = fmin(a[1], b[1]);  both[2] = fmax(fmax(a[2], b[2]), a[0] - b[1]);
      return both; $$;
    CREATE FUNCTION drawdown_value(s float8[]) RETURNS float8 LANGUAGE sql {PURE} AS 'SELECT s[3]';
    CREATE AGGREGATE drawdown(float8) (STYPE = float8[], INITCOND = '{{-Infinity,Infinity,0}}',
      SFUNC = drawdown_add, COMBINEFUNC = drawdown_merge, FINALFUNC = drawdown_value, PARALLEL = SAFE)"""


def define_change(db: Connection, *bodies: str) -> None:
    for body in bodies:
        define(db, f"{body}_change(price float8, lag int4) RETURNS float8", CHANGE[body], WINDOW)


def define_aggregate(db: Connection, name: str, argument: str, options: str) -> None:
    """Create cuda_NAME and sql_NAME. In the options, @ stands for the prefix. Only cuda_NAME keeps its COMBINEFUNC."""
    for prefix in ("cuda_", "sql_"):
        combine = f", COMBINEFUNC = cuda_{name}_merge" if prefix == "cuda_" else ""
        db.execute(f"""
            CREATE AGGREGATE {prefix}{name}({argument})
            (SFUNC = {prefix}{name}_add, PARALLEL = SAFE, {options.replace("@", prefix)}{combine})""")


def define_digest(db: Connection) -> None:
    """A polynomial hash: exact, and different for any other rows or any other order of them."""
    db.execute("CREATE TYPE digest AS (hash int8, power int8)")
    define_twins(
        db,
        "digest_add(s digest, n int4) RETURNS digest",
        "return {(s.hash * 31 + n) % 1000003, s.power * 31 % 1000003};",
        "ROW((s.hash * 31 + n) % 1000003, s.power * 31 % 1000003)::digest",
    )
    merge = "return {(a.hash * b.power + b.hash) % 1000003, a.power * b.power % 1000003};"
    define(db, "cuda_digest_merge(a digest, b digest) RETURNS digest", merge, PURE)
    define_aggregate(db, "digest", "int4", "STYPE = digest, INITCOND = '(0,1)'")


def create_ticks(db: Connection, count: int = 600) -> None:
    """One large category, several small ones, some of one row, and NULL. `at` has ties and NULLs; sums are exact."""
    db.execute(f"""
        CREATE TABLE ticks AS
        SELECT id, cat, 'symbol ' || cat AS symbol, nullif(id * 37 % 41, 5) AS at,
               nullif(id * 7 % 101, 13) AS n, nullif(id * 11 % 97, 3) / 4::float8 AS price
        FROM (SELECT id, CASE WHEN id % 2 = 0 THEN 0 WHEN id % 61 = 0 THEN 100 + id ELSE nullif(id % 9, 4) END AS cat
              FROM generate_series(1, {count}) id) numbers;
        ANALYZE ticks""")


def window_nodes(nodes: list[Node]) -> list[Node]:
    plans = [node for node in nodes if node.get("Custom Plan Provider") == "KappaPlan"]
    return [operator for plan in plans for operator in operators(plan) if operator["Operator"] == "Window"]


def count_nodes(nodes: list[Node], node_type: str) -> int:
    return sum(node["Node Type"] == node_type for node in nodes)


def assert_on_device(
    db: Connection, query: str, reference: str | None = None, window_aggs: int = 0, ordered: bool = False
) -> list[Node]:
    """Assert the rows, and that only this many WindowAggs are left to PostgreSQL. Returns the Window operators."""
    nodes = plan_nodes(db, query)
    assert window_nodes(nodes), f"no KappaPlan in {nodes[0]}"
    assert count_nodes(nodes, "WindowAgg") == window_aggs, nodes[0]
    assert_same(db, query, reference, ordered)
    return window_nodes(nodes)
