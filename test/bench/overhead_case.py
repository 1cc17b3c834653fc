"""What kappa costs the queries that it leaves to PostgreSQL."""

import math
import os
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.measure import Failure, Report, Rows, Timing, check
from bench.session import Session
from harness import Cluster
from harness.installation import clean_environment

ACCOUNTS = 100_000  # at pgbench's scale 1
ROUNDS, ROUND_SECONDS = 32, 0.04
QUERIES = {
    "a small aggregate": "SELECT bid, count(*), sum(tbalance) FROM pgbench_tellers WHERE tid < :aid GROUP BY 1",
    "an aggregate by index": "SELECT count(*), max(aid) FROM pgbench_accounts WHERE aid BETWEEN :aid AND :aid + 20",
    "a lookup with a join": "SELECT aid, bbalance FROM pgbench_accounts JOIN pgbench_branches USING (bid)"
    " WHERE aid = :aid",
}


@contextmanager
def on_one_core() -> Iterator[None]:
    """Programs started meanwhile inherit it. A client and a backend that take turns on a core vary least."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def start_server(session: Session, stack: ExitStack, with_kappa: bool) -> Cluster:
    settings = {"autovacuum": False, **({"kappa.offload": "auto"} if with_kappa else {})}
    server = Cluster.create(session.cluster.installation, settings, preload=with_kappa)
    stack.callback(server.remove)
    server.run("pgbench", "--initialize", "--quiet")
    if with_kappa:
        with server.create_extension() as db:
            db.execute("SELECT kappa.cache('pgbench_accounts')")
    return server


def answer(server: Cluster, sql: str) -> Rows:
    with server.connect() as db:
        return db.execute(sql.replace(":aid", "7")).fetchall()


def seconds_each(server: Cluster, script: str, transactions: int) -> float:
    """pgbench's default protocol plans each statement anew. The slowest tenth, a cold start and stalls, is left out."""
    options = "--no-vacuum", "--random-seed=1", "--log", f"--log-prefix={server.directory}/latencies"
    command = [f"{server.bindir}/pgbench", *options, f"--transactions={transactions}", script]
    # Changing the user, as Cluster.run does, takes a fork, and after other cases this process is very large.
    run = subprocess.run(command, env={**clean_environment(), **server.client_env()}, check=False, capture_output=True)
    if run.returncode != 0:
        raise Failure(f"pgbench failed: {run.stderr.decode()}")
    (log,) = server.directory.glob("latencies.*")
    microseconds = sorted(int(line.split()[2]) for line in log.read_text().splitlines())
    log.unlink()
    return statistics.fmean(microseconds[: math.ceil(0.9 * transactions)]) / 1e6


def compare(report: Report, label: str, script: str, with_kappa: Cluster, without: Cluster) -> None:
    """Short rounds in pairs, each server first in turn. The median of the pairs' ratios ignores drift and stalls."""
    seconds: dict[Cluster, list[float]] = {with_kappa: [], without: []}
    transactions = math.ceil(ROUND_SECONDS / min(seconds_each(server, script, 500) for server in seconds))
    for turn in range(ROUNDS):
        for server in (with_kappa, without) if turn % 2 else (without, with_kappa):
            seconds[server].append(seconds_each(server, script, transactions))
    for side, server in (("stock", without), ("kappa", with_kappa)):
        report.time(f"{label}, 1,000 times: {side}", Timing(1000 * statistics.median(seconds[server]), [], ROUNDS))
    ratios = [ours / theirs for ours, theirs in zip(*seconds.values(), strict=True)]
    low, ratio, high = statistics.quantiles(ratios)
    uncertainty = 1.57 * (high - low) / math.sqrt(ROUNDS)  # a box plot's notch: the median's 95% interval
    report.line(f"{label}: extra time", f"{ratio - 1:+.1%}", f"give or take {uncertainty:.1%}")
    report.target(f"time relative to no kappa, {label}", f"{ratio:.2f}x", "at most 1.02x", ratio <= 1.02)


def overhead(session: Session) -> None:
    """pgbench -S and small queries under auto with a table cached, against a server without kappa"""
    with on_one_core(), ExitStack() as stack:
        with_kappa, without = start_server(session, stack, True), start_server(session, stack, False)
        compare(session.report, "pgbench -S", "--select-only", with_kappa, without)
        script = without.installation.root / "small_query.sql"
        for label, sql in QUERIES.items():
            check(answer(with_kappa, sql), answer(without, sql))
            script.write_text(f"\\set aid random(1, {ACCOUNTS})\n{sql};\n")
            script.chmod(0o644)
            compare(session.report, label, f"--file={script}", with_kappa, without)
