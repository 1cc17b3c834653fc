"""One client that runs statements of about a second back to back, in the shared engine or in one of its own."""

import math
import statistics
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

from bench.measure import Failure, check, once
from bench.session import Session
from harness import Connection
from support import wait_until

SECONDS, TOLERANCE, PROBE_SECONDS = 1, 0.3, 0.1
SPOTS, STRIKE, YEARS, RATE, VOLATILITY, STEPS = (40, 41, 42, 43), 40, 0.5, 0.1, 0.2, 2000
SEEDS, FACTOR = 65536, 1664525
SCRAMBLE = f"""
    CREATE OR REPLACE FUNCTION scramble(seed int4, rounds int8) RETURNS int8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
      unsigned x = seed;
      for (int64_t i = 0; i < rounds; i++) x *= {FACTOR}u;
      return x;
    $$"""


@dataclass(frozen=True)
class Work:
    name: str
    engine: str  # as kappa.stat_activity shows it
    query: Callable[[int], str]  # takes time in proportion to its size
    expected: Callable[[int], object]


def call_price(spot: float) -> float:
    """Without dividends nobody exercises a call early, so the tree gives the binomial mean of its last level."""
    move = VOLATILITY * math.sqrt(YEARS / STEPS)
    odds = (math.expm1(RATE * YEARS / STEPS) - math.expm1(-move)) / (2 * math.sinh(move))

    def chance(ups: int) -> float:
        ways = math.lgamma(STEPS + 1) - math.lgamma(ups + 1) - math.lgamma(STEPS - ups + 1)
        return math.exp(ways + ups * math.log(odds) + (STEPS - ups) * math.log(1 - odds))

    payoffs = (max(spot * math.exp(move * (2 * ups - STEPS)) - STRIKE, 0) for ups in range(STEPS + 1))
    return math.exp(-RATE * YEARS) * sum(chance(ups) * payoff for ups, payoff in enumerate(payoffs))


def options_query(size: int) -> str:
    arguments = f"true, {SPOTS[0]} + i % {len(SPOTS)}, {STRIKE}, {YEARS}, {RATE}, {VOLATILITY}, 0, {STEPS}"
    return f"SELECT sum(kappa.american_option({arguments})) FROM generate_series(1, {size * len(SPOTS)}) i"


def scrambled_total(rounds: int) -> int:
    factor = pow(FACTOR, rounds, 1 << 32)
    return sum(seed * factor % (1 << 32) for seed in range(1, SEEDS + 1))


READY_MADE = Work("ready-made", "shared", options_query, lambda size: size * sum(map(call_price, SPOTS)))
OWN = Work(
    "cuda", "own", lambda size: f"SELECT sum(scramble(i, {size})) FROM generate_series(1, {SEEDS}) i", scrambled_total
)


def run(db: Connection, work: Work, size: int) -> float:
    timing = once(lambda: db.execute(work.query(size)).fetchall())
    check(timing.rows, [(work.expected(size),)])
    return timing.seconds


def calibrate(db: Connection, work: Work) -> tuple[int, float]:
    """A size that takes about a second alone, and what it did take."""
    size = 1
    run(db, work, size)  # compiles
    overhead = run(db, work, size)
    while (seconds := run(db, work, size)) < overhead + PROBE_SECONDS:
        size *= 4
    for _ in range(4):
        size = math.ceil(size * SECONDS / seconds)
        seconds = run(db, work, size)
        if abs(seconds - SECONDS) <= TOLERANCE:
            return size, seconds
    raise Failure(f"the long statement takes {seconds:.2f} s, not about {SECONDS} s")


@contextmanager
def running(session: Session, work: Work) -> Iterator[None]:
    if work is OWN:
        session.db.execute(SCRAMBLE)
    is_over = threading.Event()
    with closing(session.cluster.connect(options="-c statement_timeout=15s")) as db, ThreadPoolExecutor(1) as pool:
        size, alone = calibrate(db, work)
        sql, expected = work.query(size), [(work.expected(size),)]

        def repeat() -> list[float]:
            seconds: list[float] = []
            while not is_over.is_set():
                timing = once(lambda: db.execute(sql).fetchall())
                check(timing.rows, expected)
                seconds.append(timing.seconds)
            return seconds

        in_engine = f"SELECT FROM kappa.stat_activity WHERE pid = {db.info.backend_pid} AND engine = '{work.engine}'"
        repeating = pool.submit(repeat)
        try:
            wait_until(lambda: session.query(in_engine), seconds=3)
            yield
        finally:
            is_over.set()
        beside = repeating.result()
    note = f"{len(beside)} beside the others took {statistics.fmean(beside):.2f} s each"
    session.report.line(f"a long {work.name} statement, alone", f"{alone:.2f} s", note)
