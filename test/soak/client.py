"""One connection's seeded share of a storm: good queries, faults and cancels."""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psycopg

from harness import Connection
from soak import plain, ready_made, workload
from soak.fixtures import connect_to
from soak.storm import DASHBOARD, STOPS, Action, Kind, Storm
from soak.workload import SHAPES, TABLES, Mode, Shape
from support import value

SALTS = 1000


@dataclass(frozen=True)
class Mishap:
    """An action that did not end as it should. Only a kill can excuse it."""

    action: Action
    started: float
    ended: float
    message: str


class Client:
    def __init__(self, storm: Storm, number: int) -> None:
        self.storm = storm
        self.random = random.Random(f"{storm.recipe.seed} {number}")
        self.role = storm.recipe.role_of(number)
        self.kinds = list(Kind) if number < storm.recipe.authors else [Kind.PLAIN, Kind.READY_MADE]
        self.db = connect_to(storm.cluster, user=self.role)
        self.pid = self.db.info.backend_pid
        self.counts: Counter[Action] = Counter()
        self.places: Counter[tuple[str, str]] = Counter()  # of plain queries, by kappa.offload
        self.stop_seconds: list[tuple[Kind, float]] = []
        self.mishaps: list[Mishap] = []

    def dashboard_actions(self) -> Iterator[Action]:
        stopped = self.storm.recipe.stopped_kinds
        actions = [(name, kind) for name, kind in DASHBOARD if name not in STOPS or kind in stopped]
        weights = [DASHBOARD[action] for action in actions]
        while self.storm.await_tick():
            yield self.random.choices(actions, weights)[0]

    def perform(self, actions: Iterable[Action]) -> None:
        for name, kind in actions:
            if self.storm.is_over.is_set() or self.db.broken:
                return
            started = time.monotonic()
            try:
                getattr(self, name)(kind)
                self.counts[name, kind] += 1
            except (psycopg.Error, AssertionError) as error:
                self.mishaps.append(Mishap((name, kind), started, time.monotonic(), str(error)))

    def pick(self, kind: Kind) -> tuple[str, int, str]:
        shape = self.random.choice(self.storm.recipe.shapes[kind])
        return shape, self.random.randrange(SALTS), self.random.choice(TABLES)

    def pick_cuda(self) -> tuple[Shape, int, str]:
        name, salt, table = self.pick(Kind.CUDA)
        return SHAPES[name], salt, table

    def check(self, kind: Kind, shape: str, salt: int, table: str, mode: str = "always") -> None:
        if kind == Kind.PLAIN:
            self.places[mode, plain.check(self.db, shape, salt, table, mode)] += 1
        elif kind == Kind.READY_MADE:
            ready_made.CHECKS[shape](self.db, salt, table)
        else:
            workload.check(self.db, shape, salt, table)

    def query(self, kind: Kind) -> None:
        self.check(kind, *self.pick(kind), self.random.choice(list(plain.MODES)))

    def fault(self, kind: Kind) -> None:
        name, salt, table = self.pick(kind)
        if kind == Kind.PLAIN:
            error = failure_of(self.db, plain.statement(name, plain.OVERFLOWING_SALT, table))
            is_right = error.sqlstate == "22003"
        elif kind == Kind.READY_MADE:
            error = failure_of(self.db, ready_made.BAD_INPUT.format(table=table))
            is_right = error.sqlstate == "22023"
        else:
            shape = SHAPES[name]
            mode, fault = self.random.choice(list(workload.faults_of(shape, self.storm.device).items()))
            error = failure_of(self.db, shape.query(mode, salt, table))
            is_right = (
                error.sqlstate == fault.sqlstate and shape.is_named_in(error) and fault.words in str(error).lower()
            )
        if not is_right:
            raise error

    def caught_fault(self, _kind: Kind, mode: Mode = Mode.BAD_ADDRESS) -> None:
        """In PL/pgSQL, between two fetches from a cursor."""
        shape, salt, table = self.pick_cuda()
        with self.db.transaction():
            self.db.execute(f"DECLARE c CURSOR FOR SELECT id::int8 * in_row(id, {salt}, 0) FROM serial")
            first = self.db.execute("FETCH 10 c").fetchall()
            outcome = value(self.db, "SELECT attempt(%s)", [shape.query(mode, salt, table)])
            total = sum(row for (row,) in first + self.db.execute("FETCH ALL c").fetchall())
        assert total == workload.expected(salt), f"the cursor gave {total} for the salt {salt}"
        assert outcome == workload.DEVICE_FAULTS[mode].sqlstate, f"PL/pgSQL caught {outcome}"

    def runaway(self, kind: Kind) -> str:
        if kind == Kind.PLAIN:
            return plain.statement("aggregate", 0, plain.ENDLESS_TABLE)
        if kind == Kind.READY_MADE:
            return ready_made.ENDLESS
        shape, salt, table = self.pick_cuda()
        mode = self.random.choice([Mode.SPIN, Mode.HOST_SPIN]) if shape.has_host_body else Mode.SPIN
        return shape.query(mode, salt, table)

    def timeout(self, kind: Kind) -> None:
        milliseconds = self.random.randrange(1, 150)
        started = time.monotonic()
        error = failure_of(self.db, f"SET LOCAL statement_timeout = {milliseconds}; {self.runaway(kind)}")
        if "statement timeout" not in str(error):
            raise error
        self.stop_seconds.append((kind, time.monotonic() - started - milliseconds / 1000))

    def is_active(self, pid: int) -> bool:
        return bool(value(self.db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s AND state = 'active'", [pid]))

    def stop_victim(self, kind: Kind, function: str, sqlstate: str) -> None:
        with (
            contextlib.closing(connect_to(self.storm.cluster, user=self.role)) as victim,
            ThreadPoolExecutor(1) as pool,
        ):
            pid = victim.info.backend_pid
            running = pool.submit(failure_of, victim, self.runaway(kind))
            while not running.done() and not self.is_active(pid):
                time.sleep(0.005)
            time.sleep(self.random.uniform(0, 0.15))
            started = time.monotonic()
            self.db.execute(f"SELECT {function}({pid})")
            if running.result().sqlstate != sqlstate:
                raise running.result()
            self.stop_seconds.append((kind, time.monotonic() - started))

    def cancel(self, kind: Kind) -> None:
        self.stop_victim(kind, "pg_cancel_backend", "57014")

    def terminate(self, kind: Kind) -> None:
        self.stop_victim(kind, "pg_terminate_backend", "57P01")


def failure_of(db: Connection, query: str) -> psycopg.Error:
    try:
        db.execute(query)
    except psycopg.Error as error:
        return error
    raise AssertionError(f"no error from {query}")
