"""Dumps, upgrades, standbys, dropping and reinstalling, and builds that do not match."""

import contextlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import REPO, Cluster, Installation
from harness.cluster import RESTART_MESSAGE
from harness.installation import build_dir, pg_config, temporary_root
from soak.fixtures import bystander, connect_to, prepare, wait_until_running
from soak.processes import restart_engines
from soak.workload import SHAPES, Mode, check, expected
from stored_support import assert_definitions_hold, create_definitions
from support import define, fails, value

OLD_PG_CONFIG = "/usr/lib/postgresql/15/bin/pg_config"


def add_dependent_objects(db):
    """Their names sort before those of what they need."""
    db.execute("CREATE SCHEMA zone")
    define(db, "zone.factor() RETURNS kappa.module", "constexpr int factor = 2;")
    define(
        db,
        "doubling() RETURNS kappa.module",
        '#include "zone.factor"\n__device__ int times(int x) { return factor * x; }',
    )
    define(db, "doubled(x int4) RETURNS int4", '#include "doubling"\n#pragma kappa row\nreturn times(x);')
    db.execute("""
        CREATE TABLE derived (id int4 CHECK (doubled(id) < 100), twice int4 GENERATED ALWAYS AS (doubled(id)) STORED);
        CREATE INDEX ON derived (doubled(id + doubled(0)));
        INSERT INTO derived SELECT generate_series(1, 5)""")
    for name, shape in SHAPES.items():
        db.execute(f"CREATE VIEW b_{name} AS {shape.query(salt=1)}")
        db.execute(f"CREATE MATERIALIZED VIEW a_{name} AS {shape.query(salt=2)}")
    db.execute("""
        CREATE MATERIALIZED VIEW z_source AS TABLE serial;
        CREATE MATERIALIZED VIEW a_chained AS SELECT sum(id::int8 * v) FROM in_flow(kappa.table('z_source'), 3, 0)""")


def assert_all_is_there(db):
    for name in SHAPES:
        assert value(db, f"TABLE b_{name}") == expected(1)
        assert value(db, f"TABLE a_{name}") == expected(2)
    assert value(db, "TABLE a_chained") == expected(3)
    db.execute("INSERT INTO derived VALUES (6); REFRESH MATERIALIZED VIEW a_chained; SET enable_seqscan = off")
    assert value(db, "SELECT sum(twice) FROM derived WHERE doubled(id + doubled(0)) > 2") == 40
    for needed in ["FUNCTION zone.factor", "FUNCTION doubling", "FUNCTION in_aggregate", "MATERIALIZED VIEW z_source"]:
        with fails("2BP01"):
            db.execute(f"DROP {needed}")


@pytest.fixture
def database(cluster):
    """Makes databases in the shared cluster, beside a bystander in its own."""
    with bystander(prepare(cluster)), cluster.connect() as admin, contextlib.ExitStack() as stack:

        def create(name):
            admin.execute(f"CREATE DATABASE {name}")
            stack.callback(admin.execute, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
            return name

        yield create


def test_dump_and_parallel_restore(cluster, database):
    with connect_to(prepare(cluster, database("original")), dbname="original") as db:
        add_dependent_objects(db)
    dump = cluster.directory / "original.dump"
    cluster.run("pg_dump", "--format=custom", "--file", dump, "original")
    cluster.run("pg_restore", "--jobs=4", "--exit-on-error", "--dbname", database("restored"), dump)
    with connect_to(cluster, dbname="restored") as db:
        assert_all_is_there(db)


def test_drop_and_reinstall(cluster, database):
    catalogs = ["pg_proc", "pg_type", "pg_class", "pg_namespace", "pg_language", "pg_depend", "pg_description"]
    census = "SELECT " + ", ".join(f"(SELECT count(*) FROM {catalog})" for catalog in catalogs)
    db = connect_to(cluster, dbname=database("passing"))
    empty = db.execute(census).fetchone()
    for _ in range(2):
        prepare(cluster, "passing")
        for name in SHAPES:
            check(db, name)
        with fails("2BP01"):
            db.execute("DROP EXTENSION kappa")
        db.execute("DROP EXTENSION kappa CASCADE; DROP SCHEMA workload CASCADE")
        assert db.execute(census).fetchone() == empty

    prepare(cluster, "passing")
    with ThreadPoolExecutor(1) as pool, cluster.connect() as admin:
        running = pool.submit(db.execute, SHAPES["scan"].query(Mode.SPIN))
        wait_until_running(admin, db.info.backend_pid)
        admin.execute("DROP DATABASE passing WITH (FORCE)")
        with fails("57P01"):
            running.result()


def test_hot_standby(own_cluster):
    primary = own_cluster({"max_standby_streaming_delay": 0})
    standby = primary.make_standby()
    assert not (standby.data_dir / "pgsql_tmp.kappa").exists()
    standby.share_compile_cache()
    standby.start()
    try:
        with bystander(standby), connect_to(standby) as db:
            assert value(db, "SELECT pg_is_in_recovery()")
            for name in SHAPES:
                check(db, name, table="parallel")
            with fails("38000"):
                db.execute(SHAPES["scan"].query(Mode.BAD_ADDRESS))

            # Replay must be able to get a runaway kernel out of its way.
            with ThreadPoolExecutor(1) as pool, connect_to(standby) as observer, connect_to(primary) as writer:
                running = pool.submit(db.execute, SHAPES["scan"].query(Mode.SPIN, table="parallel"))
                wait_until_running(observer, db.info.backend_pid)
                writer.execute("DROP TABLE parallel")
                with fails("40001"):
                    running.result(timeout=10)
                standby.run("pg_ctl", "promote", "-D", standby.data_dir)
                check(observer, "flow")
    finally:
        standby.remove()


@contextlib.contextmanager
def older_installation():
    """An installation belongs to one PostgreSQL, so another process keeps this one until its input closes."""
    program = (
        "import sys; from harness import Installation\n"
        "with Installation.temporary() as old: print('at', old.root, old.bindir, flush=True); sys.stdin.read()"
    )
    env = {**os.environ, "PG_CONFIG": OLD_PG_CONFIG, "PYTHONPATH": str(REPO / "test")}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as keeper:
        _, root, bindir = next(line for line in keeper.stdout if line.startswith("at ")).split()
        old = Installation(Path(root))
        old.bindir = Path(bindir)
        yield old


@pytest.mark.timeout(600)  # may have to build kappa for the older server
def test_upgrade_from_15(installation, new_cluster):
    if not Path(OLD_PG_CONFIG).with_name("postgres").exists() or re.search(r" 15\b", pg_config("version")):
        pytest.skip("needs PostgreSQL 15 beside a newer one")
    new = new_cluster(shared_cache=True)
    new.stop()
    with older_installation() as older:
        old = prepare(Cluster.create(older, shared_cache=True))
        with connect_to(old) as db:
            add_dependent_objects(db)
            db.execute("CREATE SCHEMA app; SET search_path = app")
            create_definitions(db)
            # 15.20 gives columns an option that 18.6 rejects, which would stop the upgrade of any table.
            db.execute("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text LIKE '%pg_attver%'")
        old.stop()
        if not re.search(r" 1[67]\b", pg_config("version")):  # checksums are the default from 18 on
            older.run("pg_checksums", "--enable", "--no-sync", "-D", old.data_dir)
        folders = ["-b", older.bindir, "-B", new.bindir, "-d", old.data_dir, "-D", new.data_dir, "-s", new.directory]
        upgrade = installation.run(
            "pg_upgrade", "--no-sync", "-U", "postgres", *folders, cwd=new.directory, check=False
        )
    logs = [log.read_text()[-2500:] for log in new.data_dir.rglob("pg_upgrade_dump_*.log")]
    assert upgrade.returncode == 0, "\n".join([upgrade.stdout[-1000:], *logs])
    new.start()
    with connect_to(new) as db:
        assert_all_is_there(db)
        assert_definitions_hold(db, "app")
        with fails("2BP01", "a_nested"):
            db.execute("DROP FUNCTION bucket")


def test_builds_that_differ_refuse_each_other():
    own = Installation(temporary_root())
    try:
        own.copy_postgres()
        own.install_kappa()
        cluster = Cluster.create(own)
        db = cluster.create_extension()
        define(db, "f(x int4) RETURNS int4", "return x;")
        program = own.pkglibdir / "kappa-engine"
        image = program.read_bytes()
        (build_id,) = re.findall(r'"(\w{32})"', (build_dir() / "build_id.c").read_text())

        def install(contents):
            program.unlink()
            program.write_bytes(contents)
            program.chmod(0o755)

        install(image.replace(build_id.encode(), b"0" * 32))
        with fails("55000", "another build", "restart"):  # by the engine that is still running
            define(db, "g(x int4) RETURNS int4", "return -x;")
        restart_engines(cluster)
        with fails("55000", "another build", "restart"):  # by the backend
            db.execute("SELECT f(1)")
        install(image)
        assert value(db, "SELECT f(1)") == 1
        assert RESTART_MESSAGE not in cluster.log_text()
    finally:
        own.remove()
