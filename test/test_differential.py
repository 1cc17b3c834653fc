"""Random queries that mix every kind of body with guards and unfused built-ins, against their SQL twins."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support import assert_same, configure, define, kappa_nodes, plan_nodes, use_workers

# Each fails for zero, so a row that should have been guarded or filtered out is noticed.
BODIES = {
    "row": 'if (n == 0) kappa::raise("zero"); return 60 / n;',
    "team": '#pragma kappa team(2)\nif (n == 0) kappa::raise("zero"); return 60 / n;',
    "host": """
        #pragma kappa host
        auto from = n.host();
        auto to = result.host();
        for (int64_t i = 0; i < rows; i++) {
          if (from[i] == 0) kappa::raise("zero");
          to[i] = 60 / from[i];
        }
        result.upload();
    """,
}
CALLS = st.sampled_from(["cuda_row", "cuda_row", "cuda_team", "cuda_host"])
FORMS = st.sampled_from(
    [
        "CASE WHEN {a} <> 0 THEN {f}({a}) ELSE {b} END",
        "CASE {a} WHEN 0 THEN {b} ELSE {f}({a}) END",
        "CASE WHEN {a} = 0 THEN {b} ELSE (60 / ({a})::numeric)::int4 END",
        "coalesce(nullif({a}, 2), {f}(nullif({b}, 0)))",
        "({a} = 0 OR {f}({a}) > {b})::int4",
        "({a} <> 0 AND {f}({a}) > {b})::int4",
        "{f}(length(({a})::text)) - {b}",
    ]
)
NUMBERS = st.recursive(
    st.sampled_from(["x", "y", "x - y", "(SELECT 3)"]),
    lambda inner: st.builds(lambda form, f, a, b: form.format(f=f, a=f"({a})", b=f"({b})"), FORMS, CALLS, inner, inner),
    max_leaves=3,
)
QUERIES = st.sampled_from(
    [
        "SELECT id, label, {a}, cuda_row(id) FROM t WHERE {b} > 0",
        "SELECT y, sum({a}) FILTER (WHERE {b} > 0), max(cuda_row(id)) FROM t GROUP BY 1",
        "SELECT id, cuda_row(id), {a} FROM t WHERE {b} IS NOT NULL ORDER BY id LIMIT 40 OFFSET 5",
        "SELECT id, v, cuda_row(id) FROM t LEFT JOIN (SELECT id + 1 AS id, {a} AS v FROM t WHERE {b} < 9) s USING (id)",
    ]
)


@pytest.fixture
def table(db):
    for kind, body in BODIES.items():
        define(db, f"cuda_{kind}(n int4) RETURNS int4", body)
        db.execute(f"""
            CREATE FUNCTION sql_{kind}(n int4) RETURNS int4 LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
            AS 'BEGIN RETURN 60 / n; END'""")
    db.execute("""
        CREATE TABLE t AS
        SELECT id, 'row ' || id AS label, nullif(id % 7 - 2, 4) AS x, nullif(id % 5 - 1, 3) AS y
        FROM generate_series(1, 500) id;
        ANALYZE t""")


@pytest.mark.usefixtures("table")
@settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(QUERIES, NUMBERS, NUMBERS)
def test_random_queries(db, form, a, b):
    query = form.format(a=f"({a})", b=f"({b})")
    for chunk_rows, streams, workers in [(65536, 4, 0), (37, 1, 0), (64, 3, 2)]:
        configure(db, chunk_rows=chunk_rows, streams=streams)
        use_workers(db, workers, "t")
        assert kappa_nodes(plan_nodes(db, query))
        assert_same(db, query)
