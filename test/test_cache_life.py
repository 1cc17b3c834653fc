"""Loading, reloading, evicting and dropping cached tables, and what survives which process."""

import contextlib
import signal

import psutil
import pytest

from cache_support import RANGE_BYTES, SETTINGS, cache, reconfigure, row_sources, uncache_all, valid_share
from cache_support import cache_cluster as cache_cluster  # the fixture `cluster`
from soak.processes import engines, restart_engines, supervisor
from support import (
    assert_same,
    collect_notices,
    configure,
    define_f,
    fails,
    rows,
    use_workers,
    value,
    wait_until,
)

COUNT = 9000


@pytest.fixture(autouse=True)
def _clean_up(db):
    define_f(db)
    yield
    uncache_all(db)
    for name in ("kappa.cache_size", "kappa.cache_naptime"):
        reconfigure(db, name, SETTINGS[name])


def create(db, table="t", count=COUNT):
    """Two ranges at the default count."""
    db.execute(f"CREATE TABLE {table} (id int4, x float8) WITH (fillfactor = 10)")
    db.execute(f"INSERT INTO {table} SELECT i, i FROM generate_series(1, {count}) i")


def total(table="t"):
    return f"SELECT sum(cuda_f(x)) FROM {table}"


def assert_whole(db, table="t"):
    assert row_sources(db, total(table)) == (value(db, f"SELECT count(*) FROM {table}"), 0)
    assert_same(db, total(table))


def maps_a_range(cluster):
    """On the CPU device."""
    for engine in engines(cluster):
        with contextlib.suppress(psutil.NoSuchProcess):
            if any("kappa-range" in mapping.path for mapping in engine.memory_maps()):
                return True
    return False


def test_view(db):
    create(db)
    cache(db, "t")
    assert_whole(db)
    ((columns, size, share, hits),) = rows(db, "SELECT columns, size, valid_share, hits FROM kappa.cached_tables")
    assert (columns, share, hits) == (["id", "x"], 1, 2)
    assert 8 * COUNT <= size <= 2 * RANGE_BYTES
    db.execute("DELETE FROM t WHERE ctid < '(100,0)'")
    assert valid_share(db, "t") == pytest.approx(1 - 100 / value(db, "SELECT pg_relation_size('t') / 8192"))
    assert rows(db, "SELECT missing_pages, stale_since <= now() FROM kappa.cached_tables") == [(100, True)]
    db.execute("SELECT kappa.uncache('t'); SELECT kappa.uncache('t')")
    assert not rows(db, "TABLE kappa.cached_tables")
    assert row_sources(db, total()) == (0, 0)


def test_a_table_stays_cached_while_the_extension_is_uncommitted(new_cluster):
    server = new_cluster({"kappa.cache_naptime": "20ms"}, shared_cache=True)
    db, other = server.connect(), server.connect()
    create(db, count=10)
    with db.transaction():
        db.execute("CREATE EXTENSION kappa; SELECT kappa.cache('t')")
        other.execute("INSERT INTO t VALUES (0, 0)")
        db.execute("SELECT pg_sleep(0.5)")
    assert value(db, "SELECT count(*) FROM kappa.cached_tables") == 1
    wait_until(lambda: valid_share(db, "t") == 1)


def test_view_does_not_wait_for_a_lock(db, connect):
    create(db, count=10)
    cache(db, "t")
    with connect().transaction() as locker:
        locker.connection.execute("LOCK t")
        assert rows(db, "SELECT valid_share, size > 0 FROM kappa.cached_tables") == [(None, True)]


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ("CREATE UNLOGGED TABLE t (x int4)", "unlogged"),
        ("CREATE TEMPORARY TABLE t (x int4)", "temporary"),
        ("CREATE VIEW t AS SELECT 1 AS x", "not a table"),
        (
            "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE t () SERVER s",
            "foreign",
        ),
        (
            "CREATE TABLE t (x int4) PARTITION BY LIST (x); CREATE UNLOGGED TABLE part PARTITION OF t DEFAULT",
            '"part", because it is an unlogged',
        ),
        (
            "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler; CREATE TABLE t (x int4) USING other",
            "access method",
        ),
    ],
)
def test_tables_that_are_refused(db, definition, reason):
    db.execute(definition)
    with fails("42809", reason, hint=True):
        db.execute("SELECT kappa.cache('t')")
    assert not rows(db, "TABLE kappa.cached_tables")


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("NULL", "22004"),
        ("4000000000", "42P01"),
        ("'pg_class'", "42809"),
        ("'t', '{}'", "22023"),
        ("'t', '{x,NULL}'", "22023"),
        ("'t', '{y}'", "42703"),
        ("'t', '{ctid}'", "42703"),
    ],
)
def test_bad_arguments(db, arguments, sqlstate):
    create(db, count=1)
    with fails(sqlstate):
        db.execute(f"SELECT kappa.cache({arguments})")


def test_loading_is_parallel(db):
    create(db, count=2 * COUNT)
    use_workers(db, 2)
    notices = collect_notices(db)
    db.execute("SET client_min_messages = debug1; SELECT kappa.cache('t'); RESET client_min_messages")
    assert "kappa.cache loads with 2 workers" in notices
    assert_whole(db)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET x = -x WHERE id % 500 = 0",
        "INSERT INTO t TABLE t",
        "DELETE FROM t WHERE id > 100",
        "VACUUM FULL t",
        "TRUNCATE t; INSERT INTO t VALUES (1, 2)",
        "ALTER TABLE t DROP x, ADD x float8 DEFAULT 3",
        "ALTER TABLE t ALTER x TYPE real",
    ],
)
def test_reloads_without_anyone_asking(db, change):
    create(db)
    cache(db, "t")
    db.execute(change)
    assert valid_share(db, "t") < 1
    assert value(db, "SELECT why_behind FROM kappa.cached_tables") == "new or changed pages wait to be loaded"
    reconfigure(db, "kappa.cache_naptime", "20ms")
    wait_until(lambda: valid_share(db, "t") == 1)
    assert_whole(db)


def test_a_growing_table_keeps_few_ranges(db):
    create(db, count=10)
    cache(db, "t")
    for _ in range(20):
        db.execute("INSERT INTO t SELECT i, i FROM generate_series(1, 50) i; ")
        db.execute("SELECT kappa.cache('t')")
    grown = value(db, "SELECT size FROM kappa.cached_tables")
    db.execute("SELECT kappa.uncache('t'), kappa.cache('t')")
    assert grown == value(db, "SELECT size FROM kappa.cached_tables")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_tables_are_remembered(new_cluster, mode):
    server = new_cluster({"kappa.cache_naptime": "20ms"}, shared_cache=True)
    db = server.create_extension()
    define_f(db)
    for table in ("t", "forgotten"):
        create(db, table)
        cache(db, table, ["x"])
    db.execute("SELECT kappa.uncache('forgotten')")
    server.restart(mode)
    db = server.connect()
    assert rows(db, "SELECT relation::text, columns FROM kappa.cached_tables") == [("t", ["x"])]
    wait_until(lambda: valid_share(db, "t") == 1)
    assert_whole(db)


def cache_in_other_database(server, db):
    db.execute("CREATE DATABASE other")
    with server.connect("other") as other:
        other.execute("CREATE EXTENSION kappa")
        define_f(other)
        create(other, count=10)
        cache(other, "t")
        assert_whole(other)


def test_loader_that_is_cancelled_while_it_connects(new_cluster):
    """A standby's conflict with recovery does that. Its database keeps its tables, and the others get their turns."""
    server = new_cluster(SETTINGS, shared_cache=True)
    db, locker = server.create_extension(), server.connect()
    cache_in_other_database(server, db)
    create(db, count=10)
    cache(db, "t")
    db.execute("DELETE FROM t WHERE id = 1")
    cancelled = set()

    def cancel_loader():
        cancelled.update(rows(db, "SELECT pid, pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted"))
        return len(cancelled) >= 3 and valid_share(db, "t") == 1

    with locker.transaction(force_rollback=True):
        locker.execute("ALTER DATABASE other RENAME TO locked")
        reconfigure(db, "kappa.cache_naptime", "20ms")
        wait_until(cancel_loader)
    assert valid_share(server.connect("other"), "t") == 1


@pytest.mark.parametrize(
    "removal",
    ["DROP DATABASE other", "UPDATE pg_database SET datconnlimit = -2 WHERE datname = 'other'"],
    ids=["dropped", "half dropped"],
)
def test_tables_of_a_dropped_database_are_forgotten(new_cluster, removal):
    server = new_cluster({**SETTINGS, "kappa.device": "cpu"}, shared_cache=True)
    db = server.connect()
    cache_in_other_database(server, db)
    assert maps_a_range(server)
    db.execute(removal)
    reconfigure(db, "kappa.cache_naptime", "20ms")
    wait_until(lambda: not maps_a_range(server))


def test_new_partition_follows_its_parent_unless_uncached(db):
    db.execute("CREATE TABLE t (id int4, x float8) PARTITION BY LIST (id); CREATE TABLE old PARTITION OF t DEFAULT")
    db.execute("SELECT kappa.cache('t', '{x}'); SELECT kappa.uncache('old')")
    db.execute("CREATE TABLE young PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 1), (2, 2)")
    reconfigure(db, "kappa.cache_naptime", "20ms")
    wait_until(lambda: valid_share(db, "young") == 1)
    assert rows(db, "SELECT relation::text, columns FROM kappa.cached_tables") == [("young", ["x"])]
    assert row_sources(db, total()) == (1, 1)


def test_least_recently_used_ranges_go_first(db):
    """Each table has five ranges, and the cache has room for about twelve. It cannot compress arrays."""

    def sizes():
        return dict(rows(db, "SELECT relation::text, size FROM kappa.cached_tables"))

    reconfigure(db, "kappa.cache_size", "24MB")
    for table in "abc":
        db.execute(f"CREATE TABLE {table} (x float8, v float8[]) WITH (fillfactor = 10)")
        db.execute(f"INSERT INTO {table} SELECT i, array_fill(0, '{{2500}}') FROM generate_series(1, 470) i")
    cache(db, "a")
    cache(db, "b")
    assert_whole(db, "a")
    cache(db, "c")
    assert valid_share(db, "a") == valid_share(db, "c") == 1 and 0 < valid_share(db, "b") < 1
    assert sum(sizes().values()) <= 24 << 20
    assert min(row_sources(db, total("b"))) > 0
    assert_same(db, total("b"))

    reconfigure(db, "kappa.cache_size", "6MB")
    wait_until(lambda: sum(sizes().values()) <= 6 << 20)
    notices = collect_notices(db)
    cache(db, "a")
    assert "only part" in notices[-1] and 0 < valid_share(db, "a") < 1
    assert "is full" in value(db, "SELECT why_behind FROM kappa.cached_tables WHERE relation = 'a'::regclass")
    assert_same(db, total("a"))


def test_by_default_it_takes_half_of_the_device(new_cluster):
    db = new_cluster({"kappa.device_memory": "64MB", "kappa.device": "cpu"}, shared_cache=True).create_extension()
    db.execute("CREATE TABLE t AS SELECT array_fill(i::float8, '{2500}') AS v FROM generate_series(1, 2000) i")
    cache(db, "t")
    # Loading stops at whole ranges of 2 MB, and how near to the limit that is varies.
    assert 24 << 20 < value(db, "SELECT size FROM kappa.cached_tables") <= 32 << 20


@pytest.mark.parametrize("removal", ["SELECT kappa.uncache('t')", "DROP TABLE t"])
def test_memory_is_given_back_even_by_idle_engines(db, connect, cluster, removal):
    configure(db, device="cpu")
    reconfigure(db, "kappa.cache_naptime", "20ms")
    wait_until(lambda: not maps_a_range(cluster))
    create(db)
    cache(db, "t")
    assert_whole(db)
    files = supervisor(cluster).num_fds()
    assert maps_a_range(cluster)
    # Neither a failed statement nor a connection that is ended keeps its ranges.
    use_workers(db, 2, "t")
    with fails("22012"):
        db.execute("SELECT cuda_f(x) FROM t WHERE cuda_f(x) > 1 ORDER BY 1 / length(left(id::text, 0))")
    reader = connect("-c kappa.device=cpu")
    reader.execute("BEGIN; DECLARE c CURSOR FOR SELECT cuda_f(x) FROM t; FETCH c")
    db.execute("SELECT pg_terminate_backend(%s)", [reader.info.backend_pid])
    db.execute(removal)
    wait_until(lambda: not maps_a_range(cluster) and supervisor(cluster).num_fds() <= files - 2)


def test_each_device_has_its_own_copy(db):
    create(db)
    cache(db, "t")
    default = value(db, "SELECT device FROM kappa.cached_tables")
    configure(db, device="cpu")
    assert row_sources(db, total()) == ((COUNT, 0) if default == "cpu" else (0, COUNT))
    db.execute("SELECT kappa.cache('t')")
    assert_whole(db)
    configure(db, device=default)
    assert_whole(db)


def test_cache_survives_engines_but_is_reloaded_after_the_supervisor(db, cluster):
    create(db)
    cache(db, "t")
    assert_whole(db)
    assert engines(cluster)
    restart_engines(cluster)
    assert_whole(db)

    old = supervisor(cluster)
    old.send_signal(signal.SIGTERM)
    wait_until(lambda: not old.is_running() and valid_share(db, "t") == 0)
    assert_same(db, total())
    reconfigure(db, "kappa.cache_naptime", "20ms")
    wait_until(lambda: valid_share(db, "t") == 1)
    assert_whole(db)


def test_kernel_cannot_write_to_the_cache(db):
    source = "if (spoil) ((volatile char *)&label[0])[0] = 'X'; return label[0];"
    db.execute(f"""
        CREATE FUNCTION initial(label text, spoil bool) RETURNS int4 LANGUAGE cuda IMMUTABLE AS $$ {source} $$;
        CREATE TABLE t AS SELECT 'a'::text AS label""")
    cache(db, "t")
    with fails("38000"):
        db.execute("SELECT initial(label, true) FROM t")
    assert row_sources(db, "SELECT initial(label, false) FROM t") == (1, 0)
    assert value(db, "SELECT initial(label, false) FROM t") == ord("a")
