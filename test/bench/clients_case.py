"""Many users at once: how throughput grows with them, and whether any of them holds up the others."""

import functools
import threading
import time
from collections.abc import Callable

import psycopg

from bench import dashboard, held_engines, long_statements
from bench.measure import Failure, Timing
from bench.session import Session

CLIENTS = 32
PART_SECONDS = 25


def scaling(session: Session) -> None:
    dashboard.prepare(session)
    one = dashboard.measure(session, "1 client", 1)
    many = dashboard.measure(session, f"{CLIENTS} clients", CLIENTS)
    session.report.faster("one client", Timing(1 / many.rate, []), Timing(1 / one.rate, []), at_least=6)
    dashboard.require_device(one, many)


def beside(session: Session, work: long_statements.Work) -> None:
    dashboard.prepare(session)
    with long_statements.running(session, work):
        load = dashboard.measure(session, f"{CLIENTS} clients beside long {work.name} statements", CLIENTS)
        session.report.takes(f"99th percentile beside {work.name} statements", load.percentile(99), at_most_ms=20)
    dashboard.require_device(load)


def attempt(session: Session, name: str, part: Callable[[Session], None]) -> bool:
    """A hang may ignore cancels, so a part that overruns has the server stopped under it."""
    watchdog = threading.Timer(PART_SECONDS, session.cluster.stop, ["immediate"])
    started = time.monotonic()
    watchdog.start()
    try:
        part(session)
        return True
    except (Failure, AssertionError, psycopg.Error) as error:
        overrun = f" (stopped after {PART_SECONDS} s)" if time.monotonic() - started > PART_SECONDS else ""
        print(f"  FAILED, {name}{overrun}: {error}", flush=True)
        return False
    finally:
        watchdog.cancel()
        watchdog.join()
        session.reconnect()


def clients(session: Session) -> None:
    """32 clients of a prepared, cached aggregate, also beside long statements; a call beside sessions that wait"""
    parts: dict[str, Callable[[Session], None]] = {"scaling": scaling}
    for work in (long_statements.READY_MADE, long_statements.OWN):
        parts[f"beside {work.name} statements"] = functools.partial(beside, work=work)
    for kind in held_engines.CALLS:
        for holders in held_engines.HOLDERS:
            parts[f"{kind} call beside {holders}"] = functools.partial(
                held_engines.one_more, kind=kind, holders=holders
            )
    failed = [name for name, part in parts.items() if not attempt(session, name, part)]
    session.db.execute("DROP TABLE IF EXISTS dashboard, contested; DROP FUNCTION IF EXISTS arc, scramble")
    if failed:
        raise Failure(", ".join(failed))
