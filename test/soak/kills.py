"""Ends kappa's processes during a storm, and tells which failures that excuses."""

import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass
from enum import Enum

import psutil

from harness import Connection
from soak import processes, workload
from soak.census import Census
from soak.client import Mishap
from soak.storm import Kind, Storm
from support import wait_until


class Target(str, Enum):
    OWN = "exclusive engine"
    SHARED = "shared engine"
    SUPERVISOR = "supervisor"


ENGINE_LOST, SHARED_LOST = "the engine was ended", "the shared engine has ended"
CACHE_LOST = ["supervisor no longer has the cached", "PL/pgSQL caught 58000"]
# Whose statements a kill may cost, and with which errors. Never plain SQL's.
COSTS = {
    (Target.OWN, Kind.CUDA): [ENGINE_LOST],
    (Target.SHARED, Kind.READY_MADE): [SHARED_LOST],
    (Target.SUPERVISOR, Kind.CUDA): [ENGINE_LOST, *CACHE_LOST],
    (Target.SUPERVISOR, Kind.READY_MADE): [SHARED_LOST, *CACHE_LOST],
}
IN_FLIGHT_SECONDS = 0.005


@dataclass(frozen=True)
class Kill:
    target: Target
    sent: float
    gone: float

    def could_cause(self, mishap: Mishap) -> bool:
        words = COSTS.get((self.target, mishap.action[1]), [])
        overlaps = mishap.started <= self.gone and self.sent <= mishap.ended
        return overlaps and any(word in mishap.message for word in words)


def schedule(own_kills: int) -> list[tuple[float, Target]]:
    """By the share of the storm that has passed. The last supervisor and shared engine get time to leak."""
    own = [((number + 0.5) / own_kills, Target.OWN) for number in range(own_kills)]
    return sorted([(0.1, Target.SUPERVISOR), (0.35, Target.SHARED), (0.55, Target.SHARED), *own])


class Killer:
    def __init__(self, storm: Storm, admin: Connection) -> None:
        self.storm = storm
        self.admin = admin
        self.census = Census(storm.cluster)
        self.random = random.Random(storm.recipe.seed)
        self.pending = schedule(storm.recipe.own_kills)
        self.kills: list[Kill] = []
        self.shared = self.census.engines()[1]
        self.shared_restarts = 0  # that no kill asked for

    def watch_shared(self) -> None:
        ended = sum(not processes.is_alive(engine) for engine in self.shared)
        self.shared_restarts += ended
        if ended or not self.shared:
            self.shared = self.census.engines()[1]

    def catch_up(self, progress: float) -> None:
        """A kill is put off while there is no such process."""
        for due in [due for due in self.pending if due[0] <= progress]:
            self.watch_shared()
            if self.kill(due[1]):
                self.pending.remove(due)
                return
        self.watch_shared()

    def kill(self, target: Target) -> bool:
        exclusive, shared = self.census.engines()
        if target == Target.SUPERVISOR:
            doomed = [self.census.supervisor, *exclusive, *shared]
        elif engines := shared if target == Target.SHARED else exclusive:
            doomed = [self.random.choice(engines)]
        else:
            return False
        if target == Target.SHARED:
            self.storm.await_tick()
            time.sleep(IN_FLIGHT_SECONDS)
        sent = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            (doomed[0].terminate if target == Target.SUPERVISOR else doomed[0].kill)()
        wait_until(lambda: not any(process.is_running() for process in doomed))
        self.kills.append(Kill(target, sent, time.monotonic()))
        self.shared = [engine for engine in self.shared if engine not in doomed]
        if target == Target.SUPERVISOR:  # the cache has gone with it
            self.census.find_supervisor()
            workload.cache(self.admin)
        return True


def excuse(mishaps: list[Mishap], kills: list[Kill]) -> tuple[Counter[Target], list[Mishap]]:
    """The statements lost to each target's kills, and the rest. An exclusive engine serves one statement."""
    lost: Counter[Target] = Counter()
    unexcused = []
    unspent = sorted(kills, key=lambda kill: (kill.target == Target.OWN, kill.sent))
    for mishap in sorted(mishaps, key=lambda mishap: mishap.ended):
        if cause := next((kill for kill in unspent if kill.could_cause(mishap)), None):
            lost[cause.target] += 1
            if cause.target == Target.OWN:
                unspent.remove(cause)
        else:
            unexcused.append(mishap)
    return lost, unexcused
