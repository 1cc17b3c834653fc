"""Direct scans of every type and layout, into every kind of step, and beside everything else that a server does."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from cache_support import cache, row_sources, uncache_all
from direct_support import (  # noqa: F401
    CALL_SUM,
    PLAIN_SUM,
    SETTINGS,
    assert_direct,
    create_t,
    direct_cluster,
    direct_pages,
    offloading,
    page_count,
    pinned_pages,
    write_page,
)
from harness.cluster import RESTART_MESSAGE, has_toolkit
from offload_support import assert_like_postgres, offload
from soak.processes import shared_engines
from support import (
    assert_same,
    configure,
    create_parts,
    create_points,
    define,
    define_f,
    define_same,
    define_twins,
    fails,
    rows,
    twin,
    use_workers,
    value,
    wait_until,
)
from test_deforming import READ, create_table
from test_gpu_modes import driver  # noqa: F401

OTHER_TYPES = {
    "int8": "i * 3000000000",
    "float4": "i / 8.0",
    "date": "date '2000-01-01' + i",
    "time": "time '1:00' + i * interval '1 s'",
    "interval": "i * interval '1 day 1 s'",
    "timestamptz": "timestamptz '2026-01-01' + i * interval '1 h'",
    "varchar(300)": "repeat('é', i % 150)",
    "char(7)": "i % 50",
    "bytea": "substr(sha256(i::text::bytea), 1, i % 30)",
    "mood": "(enum_range(NULL::mood))[1 + i % 3]",
    "numeric(30,9)": "(i - 999) * 12345678901234567.123456789",
}


def test_random_layouts(db):
    chance = random.Random(2)
    query = f"SELECT {READ}, count(*) FROM t GROUP BY {READ}"
    for number in range(12):
        create_table(db, chance)
        if number % 2:
            db.execute("VACUUM t")
        assert_direct(db, query)
        assert_like_postgres(db, query)


def test_other_types_with_nulls_and_missing_values(db):
    names = [f"c{number}" for number in range(len(OTHER_TYPES))]
    db.execute("CREATE TYPE mood AS ENUM ('a', 'b', 'c'); CREATE TABLE t AS SELECT generate_series(1, 999) AS id")
    values = []
    for number, (kind, expression) in enumerate(OTHER_TYPES.items()):
        default = value(db, f"SELECT (({expression})::{kind})::text FROM (SELECT 140) s(i)")
        db.execute(f"ALTER TABLE t ADD c{number} {kind} DEFAULT '{default}'")
        values.append(f"CASE WHEN i >> {number} & 1 = 0 THEN ({expression})::{kind} END")
    db.execute(f"INSERT INTO t SELECT i, {', '.join(values)} FROM generate_series(0, 4095) i")
    query = f"SELECT {', '.join(names)}, count(*) FROM t GROUP BY {', '.join(names)}"
    assert_direct(db, query)
    assert_like_postgres(db, query)


def test_numerics_of_every_size_and_scale(db):
    chance = random.Random(3)
    numbers = ["0", "0.000", "1e30", "-1e-30", "9" * 35]
    numbers += [f"{chance.randint(-(10**size), 10**size)}e{-scale}" for size in range(1, 36) for scale in range(40)]
    db.execute("CREATE TABLE t (n numeric) WITH (fillfactor = 10); INSERT INTO t SELECT generate_series(1, 30)")
    db.execute("INSERT INTO t SELECT unnest(%s::numeric[])", [numbers])
    query = "SELECT n FROM t WHERE n IS DISTINCT FROM 1"
    assert_direct(db, query)
    assert_like_postgres(db, query)
    for unfit in ("'NaN'", "'Infinity'", "1e36", "1e-70", "1e200"):
        with db.transaction(force_rollback=True):
            db.execute(f"INSERT INTO t VALUES ({unfit})")
            assert_like_postgres(db, query)


def test_casts_for_a_function(db):
    signature = "mix(a float8, b float8, c int8, d float4, e float8, f int4) RETURNS float8"
    define_twins(db, signature, "return a + 2 * b + (double)c + d + e + f;", "a + 2 * b + c::float8 + d + e + f")
    db.execute("""
        CREATE TABLE t AS SELECT (i - 999)::int2 AS small, -i AS id, (i / 4.0)::float4 AS f, i * 0.37 - 55 AS n
        FROM generate_series(1, 3000) i""")
    query = "SELECT id, max(cuda_mix(f, id, id, small, n, small)) FROM t GROUP BY 1"
    assert_direct(db, query)
    assert_same(db, query)
    db.execute("INSERT INTO t VALUES (1, 1, 1, 1 / 3.0)")
    assert direct_pages(db, query)[1] == "a value needs PostgreSQL"
    assert_same(db, query)


def create_t_and_u(db, workers):
    create_t(db)
    db.execute("CREATE TABLE u AS SELECT id * 3 AS id, 'no. ' || id AS name FROM t; ANALYZE u")
    use_workers(db, workers, "t", "u")


@pytest.mark.parametrize("workers", [0, 2])
def test_every_first_step(db, workers):
    create_t_and_u(db, workers)
    for query, tables in {
        "SELECT count(*) FROM t": ["t"],
        "SELECT id, label, x * 2 FROM t WHERE id % 50 = 0": ["t"],
        "SELECT label, max(name) FROM t JOIN u USING (id) GROUP BY 1": ["t", "u"],
        "SELECT id, label, sum(x) OVER (PARTITION BY label ORDER BY id) FROM t": ["t"],
        "SELECT id % 9, count(*) FROM (SELECT id FROM t UNION ALL SELECT id FROM u) both_ GROUP BY 1": ["t", "u"],
    }.items():
        assert_direct(db, query, *tables, processes=workers + 1)
        assert_like_postgres(db, query)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_users_function_in_a_join_and_a_window(db, workers):
    create_t_and_u(db, workers)
    for query, tables in {
        "SELECT label, max(name), sum(cuda_f(x)) FROM t JOIN u USING (id) GROUP BY 1": ["t", "u"],
        "SELECT id, cuda_f(sum(x) OVER (PARTITION BY label ORDER BY id)) FROM t": ["t"],
    }.items():
        assert_direct(db, query, *tables, processes=workers + 1)
        with offload(db, "off"):
            expected = sorted(rows(db, twin(query)))
        assert sorted(rows(db, query)) == expected


def test_a_window_without_keys_has_the_tables_order(db):
    create_t(db)
    for query in ("row_number() OVER ()", "cuda_f(row_number() OVER ())"):
        query = f"SELECT id, label, {query} FROM t"
        for change in ("label = label WHERE false", "label = repeat('compressed', 999) WHERE id IN (5000, 15000)"):
            with db.transaction(force_rollback=True):
                db.execute(f"UPDATE t SET {change}")
                assert direct_pages(db, query)[0] > 0
                with offload(db, "off"):
                    expected = sorted(rows(db, twin(query)))
                assert sorted(rows(db, query)) == expected


def test_a_table_function_that_sorts(db):
    create_t(db)
    define(db, "echo(t kappa.input) RETURNS TABLE (id int4)", "#pragma kappa input t(id int4)\nemit(t.id);")
    query = "SELECT * FROM echo(kappa.table('t', order_by => 'id DESC'))"
    assert direct_pages(db, query)[0] > 0
    assert sorted(rows(db, query)) == [(i,) for i in range(1, 20001)]


@pytest.mark.parametrize("workers", [0, 2])
def test_partitions_and_rescans(db, workers):
    create_points(db, 20000)
    create_parts(db)
    use_workers(db, workers)
    for query in (PLAIN_SUM, CALL_SUM):
        query = query.replace("FROM t", "FROM parts")
        assert_direct(db, query, "part0", "part1", "part2", processes=workers + 1)
        assert_same(db, query, twin(query).replace("FROM parts", "FROM (TABLE points OFFSET 0) p"))
    rescanned = "SELECT k, (SELECT sum(x * k) FROM points) FROM generate_series(1, 3) k"
    db.execute("VACUUM points")
    use_workers(db, 0)
    assert direct_pages(db, rescanned) == (3 * (page_count(db, "points") - 1), None)
    assert_like_postgres(db, rescanned)


@pytest.mark.parametrize("workers", [0, 2])
def test_changed_pages_of_a_cached_table(db, workers):
    create_t(db)
    cache(db, "t")
    use_workers(db, workers, "t")
    db.execute("UPDATE t SET x = 0 WHERE id % 300 = 0")
    for query in (PLAIN_SUM, CALL_SUM):
        cached, from_heap = row_sources(db, query)
        assert cached > 0 and cached + from_heap == 20000
        assert 50 < direct_pages(db, query)[0] < 70
        with offload(db, "off"):
            expected = sorted(rows(db, twin(query)))
        assert sorted(rows(db, query)) == expected
    uncache_all(db)


def test_rows_that_outgrow_their_pages(db):
    db.execute("CREATE TABLE t AS SELECT i % 9 AS cat FROM generate_series(1, 20000) i")
    db.execute(f"ALTER TABLE t ADD label text DEFAULT '{'x' * 900}'")
    configure(db, device_memory_limit="64MB")
    query = "SELECT cat, sum(length(label)) FROM t GROUP BY 1"
    assert direct_pages(db, query)[1] == "their rows take too much memory"
    assert_like_postgres(db, query)


def test_a_null_that_a_function_cannot_take_is_reported_as_usual(db):
    create_t(db)
    define(db, "needs(x float8) RETURNS float8", "return x;", "IMMUTABLE PARALLEL SAFE")
    assert_direct(db, "SELECT sum(needs(x)) FROM t")
    db.execute("UPDATE t SET x = NULL WHERE id = 9000")
    with fails("22004", '"x" of function'):
        db.execute("SELECT sum(needs(x)) FROM t")


def test_a_failing_function_unpins_the_pages(db):
    create_t(db)
    define(db, "picky(x float8) RETURNS float8", 'if (x == 2000) kappa::raise("not that one"); return x;')
    with db.transaction():
        with fails("P0001", "not that one"), db.transaction():
            db.execute("SELECT sum(picky(x)) FROM t")
        assert pinned_pages(db) == 0
        assert_direct(db, CALL_SUM)
    with fails("22012"):
        db.execute("SELECT sum(1 / (id - 8000)) FROM t")


def test_serializable_readers_notice_writers(db, connect):
    create_t(db)
    other = connect()
    other.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE IF NOT EXISTS log (n int4); COMMIT")
    other.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE log; DELETE FROM t WHERE ctid = '(70,1)'")
    db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    assert direct_pages(db, PLAIN_SUM) == (page_count(db) - 1, None)
    db.execute("INSERT INTO log VALUES (1)")
    other.execute("COMMIT")
    with fails("40001"):
        db.execute("COMMIT")


def test_a_table_on_disk_keeps_to_its_ring(db, cluster):
    create_t(db, 200000)
    cluster.restart()
    schema = "SELECT relnamespace::regnamespace FROM pg_class WHERE relname = 't'"
    with cluster.connect() as db:
        db.execute(f"SET search_path = {value(db, schema)}, public")
        use_workers(db, 0)
        configure(db, offload="always")
        assert direct_pages(db, PLAIN_SUM)[1] == "they are read from disk"
        kept = value(db, "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('t')")
        assert kept < 400 < page_count(db) / 4
        assert_like_postgres(db, PLAIN_SUM)


def test_beside_updates_and_vacuum(db, connect):
    """Each transaction keeps the sums."""
    create_t(db)
    define_same(db)
    db.execute("CREATE INDEX ON t (id)")
    queries = ["SELECT sum(x), count(*) FROM t", "SELECT sum(x), count(cuda_same(id)) FROM t"]
    expected = rows(db, queries[0])
    is_over = threading.Event()

    def write(writer, chance):
        while not is_over.is_set():
            a, b = chance.sample(range(1, 20001), 2)
            writer.execute(f"UPDATE t SET x = x + CASE id WHEN {a} THEN 8 ELSE -8 END WHERE id IN ({a}, {b})")
            writer.execute(f"BEGIN; INSERT INTO t VALUES (0, 0, 1); DELETE FROM t WHERE id = {a}; ROLLBACK")
            writer.execute(f"WITH gone AS (DELETE FROM t WHERE id = {b} RETURNING *) INSERT INTO t TABLE gone")

    def vacuum(writer):
        while not is_over.is_set():
            writer.execute("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) t")

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(write, connect(), random.Random(4)), pool.submit(vacuum, connect())]
        try:
            for _ in range(100):
                for query in queries:
                    assert rows(db, query) == expected
            wait_until(lambda: all(direct_pages(db, query)[0] > 0 for query in queries))
        finally:
            is_over.set()
        for other in others:
            other.result()


def test_a_standby(db, cluster):
    create_t(db)
    schema = value(db, "SELECT current_schema()")
    standby = cluster.make_standby()
    try:
        standby.start()
        with standby.connect(options=f"-c search_path={schema} -c kappa.offload=always") as reader:
            assert_direct(reader, PLAIN_SUM)
            assert_like_postgres(reader, PLAIN_SUM)
    finally:
        standby.remove()


def test_pages_of_noise_end_no_engine(new_cluster):
    """Ever more bytes of a page are overwritten."""
    chance = random.Random(5)
    cluster = new_cluster({**SETTINGS, "ignore_checksum_failure": True, "kappa.offload": "always"}, shared_cache=True)
    paths = []
    with cluster.create_extension() as db:
        for number in range(40):
            db.execute(f"""
                CREATE TABLE t{number} AS SELECT repeat('x', i % 200) AS unread, nullif(i % 5, 0) AS cat
                FROM generate_series(1, 200) i""")
            db.execute(f"VACUUM t{number}")
            paths.append(value(db, f"SELECT pg_relation_filepath('t{number}')"))
    cluster.stop()
    for number, path in enumerate(paths):

        def change(page, count=2 ** (number % 14)):
            for _ in range(count):
                page[chance.randrange(24, 8192)] = chance.randrange(256)

        write_page(cluster, path, 1, change)
    cluster.start()
    outcomes = set()
    with cluster.connect() as db:
        for number in range(len(paths)):
            try:
                assert direct_pages(db, f"SELECT sum(cat) FROM t{number}")[1] is None
                outcomes.add("read")
            except psycopg.errors.DataCorrupted:
                outcomes.add("refused")
        assert value(db, "SELECT sum(restarts) FROM kappa.devices") == 0
    assert outcomes == {"read", "refused"}
    assert RESTART_MESSAGE not in cluster.log_text()


@pytest.mark.skipif(not has_toolkit(), reason="needs the CUDA toolkit")
def test_by_default_a_gpu_reads_large_tables_once_it_is_ready(new_cluster, installation, driver):  # noqa: F811
    """The stand-in's kernels do nothing, so it finds no rows."""
    env = {"LD_LIBRARY_PATH": str(driver.parent), "GPUS": "90:0:0", "GPU_FILES": str(installation.private_dir())}
    settings = {**SETTINGS, "shared_buffers": "512MB", "kappa.direct_scan": "auto", "kappa.cross_compile": ""}
    cluster = new_cluster({**settings, "kappa.offload": "always"}, env, shared_cache=True)
    with cluster.create_extension() as db:
        use_workers(db, 0)
        db.execute("""
            CREATE TABLE t WITH (fillfactor = 10) AS
            SELECT 1 AS cat, 1::float8 AS x, repeat('x', 900) FROM generate_series(1, 4200)""")
        db.execute("CREATE TABLE small AS TABLE t LIMIT 1000")
        assert direct_pages(db, PLAIN_SUM.replace("FROM t", "FROM small")) == (0, None)
        seen = []
        wait_until(lambda: seen.append(direct_pages(db, PLAIN_SUM)) or seen[-1] == (4199, None), 120)
        assert (0, "shared buffers are being mapped") in seen
        configure(db, direct_scan="always")
        db.execute("SET check_function_bodies = off")
        define_f(db)
        assert direct_pages(db, CALL_SUM) == (4199, None)


@pytest.mark.parametrize("victim", ["backend", "postmaster", "server"])
def test_the_engine_keeps_no_server_from_starting(new_cluster, victim):
    cluster = new_cluster({**SETTINGS, "kappa.offload": "always"}, shared_cache=True)
    db = cluster.create_extension()
    create_t(db)
    assert_direct(db, PLAIN_SUM)
    (engine,) = shared_engines(cluster)
    postmaster = psutil.Process(cluster.pid)
    server = [postmaster, *postmaster.children()]
    for process in {"backend": [psutil.Process(db.info.backend_pid)], "postmaster": [postmaster], "server": server}[
        victim
    ]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    db.close()

    def has_ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)
        return True

    wait_until(lambda: has_ended(engine))
    if victim != "backend":
        wait_until(lambda: all(map(has_ended, server)) and not postmaster.is_running())
        cluster.start()
    wait_until(lambda: cluster.run("pg_isready", check=False).returncode == 0)
    with cluster.connect() as db:
        assert_direct(db, PLAIN_SUM)
