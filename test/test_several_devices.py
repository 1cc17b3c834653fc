"""kappa.device as a list: one engine for each entry, with the same answers as one engine gives."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cache_support import cache, row_sources
from soak.processes import total
from support import (
    analyzed,
    assert_batched,
    assert_batched_same,
    assert_same,
    configure,
    create_points,
    define,
    define_f,
    define_keeper,
    define_stumble,
    fails,
    rows,
    use_workers,
    value,
    wait_until,
    wait_until_blocked,
)
from window_support import define_change

LISTS = ["cpu,cpu", *(pytest.param(devices, marks=pytest.mark.gpu_only) for devices in ("0,0", "0,cpu"))]

# Each body adds up, for a category, its words' bytes and its numbers, and scales that by the side table's sum.
DECLARATIONS = """
    #pragma kappa input t(word text, n int4)
    #pragma kappa input side(weight int4)
    #pragma kappa nullable(t.n)
    __device__ int64_t score(kappa::bytes word, kappa::optional<int32_t> n, kappa::column<int32_t> weights) {
      int64_t sum = n.value_or(-7), scale = 0;
      for (int64_t i = 0; i < word.size(); i++) sum += (i + 1) * word[i];
      for (int64_t i = 0; i < weights.size(); i++) scale += weights[i];
      return sum * scale;
    }
"""
BODIES = {
    "row": "#pragma kappa row\nemit(score(t.word, t.n, side.weight));",
    "team": """
        #pragma kappa team(32)
        int64_t sum = 0;
        for (int64_t i = 0; threadIdx.x == 0 && i < t.rows; i++)
          sum += score(t.word[i], t.n.is_null(i) ? kappa::optional<int32_t>() : t.n[i], side.weight);
        if (threadIdx.x == 0) emit(sum);
    """,
    "per_chunk": """
        __global__ void add(kappa::column<kappa::bytes> word, kappa::column<int32_t> n,
                            kappa::column<int32_t> weights, int64_t *sum) {
          for (int64_t i = 0; i < word.size(); i++)
            *sum += score(word[i], n.is_null(i) ? kappa::optional<int32_t>() : n[i], weights);
        }
        #pragma kappa host per_chunk
        auto &sum = kappa::state<int64_t>("sum", 1);
        add<<<1, 1>>>(t.word, t.n, side.weight, sum);
        if (last_chunk && pass == 0) kappa::again();
        if (last_chunk && pass == 1) emit(sum.get(0) / 2);
    """,
}
SCORE = """55 * (coalesce(n, -7) + (SELECT coalesce(sum(i * ascii(substr(word, i, 1))), 0)
                                    FROM generate_series(1, length(word)) i))"""


def create_words(db, body):
    signature = "scores(t kappa.input, side kappa.input) RETURNS TABLE (category text, score int8)"
    define(db, signature, DECLARATIONS + BODIES[body])
    db.execute("""
        CREATE TABLE words AS
        SELECT i AS id, i % 4 AS few, 'key ' || nullif(i % 97, 0) AS many, left(md5(i::text), i % 9) AS word,
               nullif(i % 13, 0) AS n
        FROM generate_series(1, 3000) i;
        CREATE TABLE weights AS SELECT generate_series(1, 10) AS weight;
        ANALYZE words""")


def scores(arguments):
    return f"SELECT * FROM scores(kappa.table('words' {arguments}), kappa.table('weights'))"


def chunks_by_device(node):
    return [int(count) for count in node["Chunks by Device"]]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("devices", LISTS)
def test_chunks_are_spread(db, devices, workers):
    configure(db, device=devices, chunk_rows=100)
    define_f(db)
    create_points(db, 5000)
    use_workers(db, workers, "points")
    query = "SELECT id, cuda_f(x) FROM points"
    assert_batched_same(db, query, ordered=workers == 0)
    node = analyzed(db, query)
    assert [name.split(" (")[0].removeprefix("gpu ") for name in node["Device"].split(", ")] == devices.split(",")
    assert min(chunks_by_device(node)) > 0
    assert sum(chunks_by_device(node)) == node["Chunks"] >= 50
    assert total(db, "busy") == 0


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("devices", LISTS)
def test_each_category_stays_on_one_engine(db, devices, body):
    configure(db, device=devices, chunk_rows=40)
    create_words(db, body)
    for workers, key, order in [(0, "few", None), (2, "few", None), (2, "many", None), (2, "many", "id DESC")]:
        use_workers(db, workers, "words")
        query = scores(f", '{key}'" + (f", '{order}'" if order else ""))
        reference = f"SELECT {key}::text, sum({SCORE}) FROM words GROUP BY 1" + (", id" if body == "row" else "")
        assert_same(db, query, reference)
        node = analyzed(db, query, "KappaFlow")
        assert node["Categories"] == (4 if key == "few" else 97)
        assert min(chunks_by_device(node)) > 0


@pytest.mark.parametrize("body", BODIES)
def test_fewer_categories_than_engines(db, body):
    configure(db, device="cpu,cpu", chunk_rows=500)
    create_words(db, body)
    each = "GROUP BY id" if body == "row" else ""
    assert_same(db, scores(""), f"SELECT NULL, sum({SCORE}) FROM words {each}")
    assert_same(db, scores(", 'id * 0'"), f"SELECT '0', sum({SCORE}) FROM words {each}")
    db.execute("TRUNCATE words")
    assert rows(db, scores(", 'few'")) == []
    assert rows(db, scores("")) == ([] if body == "row" else [(None, 0)])


def test_equal_keys_meet_whatever_their_bits(db):
    configure(db, device="cpu,cpu", chunk_rows=30)
    create_words(db, "team")
    # Infinity less itself is a NaN with the sign bit set.
    db.execute("""
        ALTER TABLE words ADD f float8, ADD u uuid;
        UPDATE words SET u = md5(few::text)::uuid,
                         f = (ARRAY[0, '-0', 'NaN', 'inf'::float8 - 'inf', NULL, 1.5, -1.5]::float8[])[1 + id % 7]""")
    for keys in ("f", "f::real, u", "few > 1, few::int2, f"):
        query = scores(f", '{keys}', 'id'").replace("*", "score")
        assert_same(db, query, f"SELECT sum({SCORE}) FROM words GROUP BY {keys}")
        node = analyzed(db, query, "KappaFlow")
        assert node["Sort"] == "device" and min(chunks_by_device(node)) > 0


def test_one_engines_share_outgrows_the_sort(db):
    configure(db, device="cpu,cpu", device_memory_limit="1MB", chunk_rows=200)
    create_words(db, "per_chunk")
    # The planner expects few rows, and one of the categories has most.
    source = "SELECT * FROM words, generate_series(1, CASE few WHEN 0 THEN 25 ELSE 1 END) copy WHERE copy + 0 = copy"
    query = f"SELECT * FROM scores(kappa.query('{source}', 'least(few, 1)', 'id'), kappa.table('weights'))"
    assert_same(db, query, f"SELECT least(few, 1)::text, sum({SCORE}) FROM ({source}) s GROUP BY 1")
    assert "device_memory_limit" in analyzed(db, query, "KappaFlow")["Sort"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("devices", LISTS)
def test_groups_of_all_engines_are_merged(db, devices, workers):
    configure(db, device=devices, chunk_rows=100)
    define_f(db)
    create_points(db, 5000)
    use_workers(db, workers, "points")
    for query in (
        "SELECT id % 50, sum(cuda_f(x)), count(*) FROM points GROUP BY 1",
        "SELECT sum(cuda_f(x)), count(*) FROM points",
    ):
        assert_same(db, query)
        assert min(chunks_by_device(analyzed(db, query, "KappaPlan"))) > 0
    # Here an engine gets no chunk, and then none does.
    for most in (7, 0):
        assert_same(db, f"SELECT sum(cuda_f(x)), count(*) FROM (SELECT x FROM points ORDER BY id LIMIT {most}) s")


@pytest.mark.parametrize("devices", LISTS)
def test_windows_and_cached_tables(db, devices):
    configure(db, device=devices, chunk_rows=100)
    define_f(db)
    define_change(db, "team")
    create_points(db, 5000)
    use_workers(db, 2, "points")
    window = "SELECT id, {} OVER (PARTITION BY id % 7 ORDER BY id) FROM points"
    for is_cached in (False, True):
        if is_cached:
            cache(db, "points")
            db.execute("INSERT INTO points SELECT id + 5000, cat, x, y FROM points WHERE id <= 300")
        assert_same(db, window.format("team_change(x, 1)"), window.format("x - lag(x)"))
        assert min(chunks_by_device(analyzed(db, window.format("team_change(x, 1)"), "KappaPlan"))) > 0
        for query in ("SELECT cat, sum(cuda_f(x)) FROM points GROUP BY 1", "SELECT id, cuda_f(x) FROM points"):
            assert_batched_same(db, query)
            assert (row_sources(db, query)[0] > 0) == is_cached


def test_a_slow_engine_gets_fewer_chunks(db):
    # Each engine has its own copy of the static, and the one that meets row 1 becomes slow.
    source = """
        #ifndef __CUDACC_RTC__
        #include <unistd.h>
        #endif
        #pragma kappa host
        static bool is_slow;
        is_slow |= id.get(0) == 1;
        usleep(is_slow ? 50000 : 0);
        result.copy_from(id);
    """
    configure(db, device="cpu,cpu", chunk_rows=10)
    define(db, "dawdle(id int4) RETURNS int4", source)
    create_points(db, 600)
    slow, quick = chunks_by_device(analyzed(db, "SELECT dawdle(id) FROM points"))
    assert 0 < slow < quick

    # Here the backend never has to wait for an answer, and must still notice which engine is behind.
    configure(db, streams=32, chunk_rows=300)
    db.execute("""CREATE FUNCTION nap(int4) RETURNS bool STABLE LANGUAGE plpgsql
                  AS 'BEGIN PERFORM pg_sleep(0.005); RETURN true; END'""")
    query = "SELECT dawdle(id) FROM generate_series(1, 9000) id WHERE id % 300 > 0 OR nap(id)"
    assert_batched(db, query)
    slow, quick = chunks_by_device(analyzed(db, query))
    assert 0 < slow < quick


@pytest.mark.parametrize("devices", LISTS)
def test_fault_and_timeout_on_any_engine(db, devices):
    configure(db, device=devices, chunk_rows=10)
    define_stumble(db)
    create_points(db, 20)
    for bad_row in (5, 15):
        with fails("38000"):
            db.execute(f"SELECT stumble((id = {bad_row})::int4) FROM points")
        assert value(db, "SELECT sum(stumble(id + 2)) FROM points") == 250
    with fails("57014"), db.transaction():
        db.execute("SET LOCAL statement_timeout = '300ms'; SELECT stumble(id * 0 + 2) FROM points")
    assert value(db, "SELECT sum(stumble(id + 2)) FROM points") == 250


def test_lists_that_cannot_be_served(db):
    define_f(db)
    for text in ["", "cpu,", "cpu cpu", "cpux", "auto,cpu", "0,gpu", "-1", "16", ",".join(["cpu"] * 17)]:
        with fails("22023", hint=True):
            configure(db, device=text)
    configure(db, device=",".join(["cpu"] * (int(value(db, "SHOW kappa.max_engines")) + 1)))
    with fails("53400", "kappa.max_engines", hint=True):
        db.execute("SELECT cuda_f(1)")
    configure(db, device="cpu, 15")
    with fails("58000", "gpu", hint=True):
        db.execute("SELECT cuda_f(1)")


def test_connections_that_each_want_most_engines(db, connect):
    define_f(db)
    create_points(db, 500)
    engines = int(value(db, "SHOW kappa.max_engines"))

    def work(count):
        connection = connect()
        configure(connection, device=",".join(["cpu"] * count), chunk_rows=50, queue_timeout="60s")
        for _ in range(10):
            assert_same(connection, "SELECT cuda_f(x) FROM points")

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(work, [1, 2, engines - 1, engines - 1, engines]))
    assert (total(db, "busy"), total(db, "waiting")) == (0, 0)


def test_deadlock_over_one_of_the_engines_is_detected(db, connect):
    define_f(db)
    define_keeper(db)
    create_points(db, 10)
    holder, waiter = connect("-c deadlock_timeout=1min"), connect("-c deadlock_timeout=100ms")
    configure(holder, device="cpu")
    configure(waiter, device=",".join(["cpu"] * int(value(db, "SHOW kappa.max_engines"))))
    pid = holder.info.backend_pid
    with ThreadPoolExecutor() as pool:
        with fails("40P01"), waiter.transaction():
            waiter.execute("SET LOCAL statement_timeout = '20s'; SELECT pg_advisory_xact_lock(3)")
            blocked = pool.submit(holder.execute, "SELECT pg_advisory_xact_lock(keeper(id + 2)) FROM points")
            wait_until_blocked(db, pid)
            waiter.execute("SELECT cuda_f(1)")
        assert blocked.result(timeout=20).rowcount == 10
    wait_until(lambda: total(db, "busy") == 0)
