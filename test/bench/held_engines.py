"""As many sessions as there are engines make a call and then wait for something else. One more must not wait."""

import math
from contextlib import ExitStack, closing
from dataclasses import dataclass

from bench.measure import check, once
from bench.session import Session
from support import wait_until

AT_ONCE_MS = 50
RADIUS = 6371.0088
SETUP = f"""
    CREATE TABLE IF NOT EXISTS contested AS SELECT 1 AS i, 0::float8 AS v;
    CREATE OR REPLACE FUNCTION arc(degrees float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return degrees * {math.pi / 180 * RADIUS}; $$"""
CALLS = {"ready-made": "kappa.haversine(0, 0, 0, {})", "cuda": "arc({})"}  # both give a length along the equator


@dataclass(frozen=True)
class Holder:
    sql: str  # {} is a call that depends on i
    waiting: str  # true of pg_stat_activity once it has got that far


MANY_ROWS = "SELECT i, {} FROM generate_series(1, 200000) i"
SLEEPER = "DO $$ DECLARE i int4 := 90 * random(); d float8; BEGIN d := {}; %s PERFORM pg_sleep(60); END $$"
HOLDERS = {
    "idle cursors": Holder(f"BEGIN; DECLARE c CURSOR FOR {MANY_ROWS}; FETCH c", "state = 'idle in transaction'"),
    "slow clients": Holder(f"COPY ({MANY_ROWS}) TO STDOUT", "wait_event = 'ClientWrite'"),
    "sleepers": Holder(SLEEPER % "", "wait_event = 'PgSleep'"),
    "committed sleepers": Holder(SLEEPER % "COMMIT;", "wait_event = 'PgSleep'"),
    "row lock waits": Holder("UPDATE contested SET v = {}", "wait_event IN ('transactionid', 'tuple')"),
}


def count_holders(session: Session, condition: str = "true") -> int:
    return len(session.query(f"SELECT FROM pg_stat_activity WHERE application_name = 'holder' AND {condition}"))


def end_holders(session: Session) -> None:
    session.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'holder'")
    wait_until(lambda: count_holders(session) == 0)


def time_call(session: Session, call: str, degrees: int) -> float:
    timing = once(lambda: session.query(f"SELECT {call.format(degrees)}"))
    check(timing.rows, [(math.radians(degrees) * RADIUS,)])
    return timing.seconds


def one_more(session: Session, kind: str, holders: str) -> None:
    call, holder = CALLS[kind], HOLDERS[holders]
    count = int(session.value("SHOW kappa.max_engines"))
    if session.value("SELECT to_regproc('arc') IS NULL"):
        session.db.execute(SETUP)
    time_call(session, call, 1)
    with ExitStack() as stack:
        locker = stack.enter_context(closing(session.cluster.connect()))
        locker.execute("BEGIN; SELECT FROM contested FOR UPDATE")
        for _ in range(count):
            db = stack.enter_context(closing(session.cluster.connect(application_name="holder")))
            db.pgconn.send_query(holder.sql.format(call.format("i % 90")).encode())  # nobody reads the answer
        stack.callback(end_holders, session)
        wait_until(lambda: count_holders(session, holder.waiting) == count, seconds=10)
        session.db.execute("SET statement_timeout = '2s'")
        seconds = time_call(session, call, 2)
    session.report.takes(f"a {kind} call beside {count} {holders}", seconds, AT_ONCE_MS)
