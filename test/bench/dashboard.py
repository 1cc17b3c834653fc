"""Many clients that repeat one prepared aggregate over a cached table. pgbench drives them and checks each answer."""

import math
import os
from dataclasses import dataclass

from bench.measure import Failure, check
from bench.session import Session
from support import wait_until

MOST_ROWS, SHOPS = 1_000_000, 1000
WARM_SECONDS, MEASURED_SECONDS = 1, 2  # in one run, since each run has new connections
QUERY = "SELECT count(*) AS n, sum(id) AS total FROM dashboard WHERE shop < :bound"
SCRIPT = rf"""
\set bound random(1, {SHOPS})
{QUERY} \gset
\if :n <> :each * :bound OR 2 * :total <> :each * :bound * ({SHOPS} * (:each - 1) + :bound - 1)
DO $$ BEGIN RAISE 'wrong answer'; END $$;
\endif
"""


@dataclass(frozen=True)
class Load:
    latencies: list[float]  # in seconds and in order, without the warm-up
    fallbacks: int

    @property
    def rate(self) -> float:
        return len(self.latencies) / MEASURED_SECONDS

    def percentile(self, percent: int) -> float:
        return self.latencies[math.ceil(len(self.latencies) * percent / 100) - 1]


def rows_of_each_shop(session: Session) -> int:
    return min(session.rows, MOST_ROWS) // SHOPS


def prepare(session: Session) -> None:
    """Leaves the table cached and the query compiled. It is quick when they already are."""
    rows = rows_of_each_shop(session) * SHOPS
    numbers = f"SELECT id, id % {SHOPS} AS shop FROM (SELECT generate_series(0, {rows - 1}) AS id) n"
    session.db.execute(f"CREATE TABLE IF NOT EXISTS dashboard AS {numbers}")
    session.db.execute("VACUUM (FREEZE, ANALYZE) dashboard")
    session.query("SELECT kappa.cache('dashboard')")
    sql = QUERY.replace(":bound", str(SHOPS))
    with session.offloading("always"):
        check(session.query(sql), [(rows, rows * (rows - 1) // 2)])
    if session.kappa_node(sql, "KappaPlan").get("Rows From Cache") != rows:
        raise Failure(f"the rows did not come from the cache:\n{session.explain(sql)}")


def scans(session: Session) -> tuple[int, int]:
    """Those that the cache served, and the tables' worth of rows read from the heap. A backend reports as it ends."""
    wait_until(lambda: not session.query("SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'"))
    session.query("SELECT pg_stat_force_next_flush()")
    ((hits, heap_rows),) = session.query("""
        SELECT sum(hits), pg_stat_get_tuples_returned(relation) FROM kappa.cached_tables
        WHERE relation = 'dashboard'::regclass GROUP BY relation""")
    return int(hits), math.ceil(heap_rows / (rows_of_each_shop(session) * SHOPS))


def run_pgbench(session: Session, clients: int) -> list[tuple[float, float]]:
    """When each statement ended, and how long it took."""
    cluster = session.cluster
    script = cluster.installation.root / "dashboard.sql"
    script.write_text(SCRIPT)
    script.chmod(0o644)
    options = ["--no-vacuum", "--protocol=prepared", f"--file={script}", f"--define=each={rows_of_each_shop(session)}"]
    options += [f"--client={clients}", f"--jobs={min(clients, max((os.cpu_count() or 1) // 2, 1))}"]
    options += [f"--time={WARM_SECONDS + MEASURED_SECONDS}", "--log", f"--log-prefix={cluster.directory}/dashboard"]
    result = cluster.run("pgbench", *options, "options='-c kappa.offload=auto -c statement_timeout=5s'", check=False)
    lines = []
    for log in cluster.directory.glob("dashboard.*"):
        lines += [line.split() for line in log.read_text().splitlines()]
        log.unlink()
    if result.returncode != 0:
        raise Failure(f"pgbench failed: {result.stderr[:600]}")
    return [(int(line[4]) + int(line[5]) / 1e6, int(line[2]) / 1e6) for line in lines]


def measure(session: Session, label: str, clients: int) -> Load:
    hits_before, heap_before = scans(session)
    statements = run_pgbench(session, clients)
    hits, heap = scans(session)
    warm = min(ended - seconds for ended, seconds in statements) + WARM_SECONDS
    latencies = sorted(seconds for ended, seconds in statements if ended >= warm)
    if not latencies:
        raise Failure("no statement ended after the warm-up")
    load = Load(latencies, max(len(statements) - (hits - hits_before), heap - heap_before))
    # A stalled client adds few samples, so a percentile alone could hide the stall.
    times = ", ".join(
        f"{name} {load.percentile(percent) * 1000:,.2f} ms"
        for name, percent in (("median", 50), ("99%", 99), ("longest", 100))
    )
    on_device = f"{len(statements) - load.fallbacks:,} of {len(statements):,} on the device"
    session.report.line(label, f"{load.rate:,.0f} tps", f"{times}; {on_device}")
    return load


def require_device(*loads: Load) -> None:
    if fallbacks := sum(load.fallbacks for load in loads):
        raise Failure(f"{fallbacks:,} statements fell back to PostgreSQL")
