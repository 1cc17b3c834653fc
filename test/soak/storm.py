"""What a storm is made of, and what its clients share."""

import math
import os
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from harness import Cluster
from soak import plain, ready_made, workload

ROLES = ["ann", "bob", "cy", "di"]
# For each core. Clients that never paused would leave no processor for starting engines.
DASHBOARD_STATEMENTS_A_SECOND = 50
LEAST_TICK_SECONDS = 0.1


class Kind(str, Enum):
    PLAIN = "plain"
    READY_MADE = "ready-made"
    CUDA = "cuda"


Action = tuple[str, Kind]  # a method of Client, and the statements that it uses
STOPS = ["timeout", "cancel", "terminate"]
# What a dashboard does, by weight.
DASHBOARD: dict[Action, int] = {
    ("query", Kind.PLAIN): 1400,
    ("query", Kind.READY_MADE): 560,
    ("fault", Kind.PLAIN): 20,
    ("fault", Kind.READY_MADE): 20,
    **{(stop, kind): 1 for stop in STOPS for kind in (Kind.PLAIN, Kind.READY_MADE)},
}


@dataclass(frozen=True)
class Recipe:
    """Most clients are dashboards. The others are authors, who also call users' functions, and misbehave."""

    clients: int
    statements: int  # of the authors. The storm ends after these, or after the seconds
    faults: int
    seconds: float = math.inf
    seed: int = 1
    own_kills: int = 10
    shapes: dict[Kind, list[str]] = field(
        default_factory=lambda: {
            Kind.PLAIN: list(plain.SHAPES),
            Kind.READY_MADE: list(ready_made.CHECKS),
            Kind.CUDA: list(workload.SHAPES),
        }
    )
    stopped_kinds: tuple[Kind, ...] = tuple(Kind)

    @property
    def authors(self) -> int:
        """Few, as they queue for the same few engines."""
        return max(self.clients // 8, min(self.clients, 4))

    def role_of(self, client: int) -> str:
        """Most authors share a role, since an engine is replaced each time that its role changes."""
        if client < self.authors:
            return ROLES[1] if client == self.authors - 1 and client > 0 else ROLES[0]
        return ROLES[client % len(ROLES)]

    def plan(self) -> list[Action]:
        """The authors' actions."""
        stops, caught = max(self.faults // 20, 1), self.faults // 5
        shares = Counter({("fault", Kind.CUDA): self.faults - caught, ("caught_fault", Kind.CUDA): caught})
        shares.update({(stop, Kind.CUDA): stops for stop in STOPS})
        shares.update({("cancel", kind): stops for kind in self.stopped_kinds if kind != Kind.CUDA})
        for kind in (Kind.PLAIN, Kind.READY_MADE):
            shares.update({("query", kind): self.statements // 10, ("fault", kind): stops})
        shares["query", Kind.CUDA] = self.statements - shares.total()
        actions = list(shares.elements())
        random.Random(self.seed).shuffle(actions)
        return actions


class Storm:
    def __init__(self, cluster: Cluster, device: str, recipe: Recipe) -> None:
        self.cluster = cluster
        self.device = device
        self.recipe = recipe
        self.is_over = threading.Event()
        rate = DASHBOARD_STATEMENTS_A_SECOND * (os.cpu_count() or 1)
        self.tick_seconds = max((recipe.clients - recipe.authors) / rate, LEAST_TICK_SECONDS)

    def await_tick(self) -> bool:
        """All dashboards refresh at the same moment. Returns whether the storm goes on."""
        return not self.is_over.wait(self.tick_seconds - time.monotonic() % self.tick_seconds)
