"""Timing, comparing answers, and printing figures beside their targets."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Rows = list[tuple[Any, ...]]

SLOW_SECONDS = 1.0  # a run this long is steady enough alone
REPEATING_SECONDS = 0.3  # for faster work
RELATIVE_TOLERANCE = 1e-9  # sums are added up in different orders


class Failure(Exception):
    """A wrong answer, or a plan that does not measure what its case claims."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    rows: Rows
    runs: int = 1


def check(rows: Rows, expected: Rows, tolerance: float = RELATIVE_TOLERANCE) -> None:
    """Compares answers in any order."""

    def same(a: Any, b: Any) -> bool:
        both_floats = isinstance(a, float) and isinstance(b, float)
        return math.isclose(a, b, rel_tol=tolerance) if both_floats else bool(a == b)

    if len(rows) != len(expected) or not all(
        len(row) == len(other) and all(map(same, row, other))
        for row, other in zip(sorted(rows), sorted(expected), strict=True)
    ):
        raise Failure(f"wrong answer: {sorted(rows)[:8]}, expected {sorted(expected)[:8]}")


def once(work: Callable[[], Rows]) -> Timing:
    start = time.perf_counter()
    rows = work()
    return Timing(time.perf_counter() - start, rows)


def median(timings: list[Timing]) -> Timing:
    return Timing(statistics.median(timing.seconds for timing in timings), timings[0].rows, len(timings))


def timed(work: Callable[[], Rows]) -> Timing:
    """Slow work runs once. Faster work gives the median of 3 to 101 runs, whose answers must agree."""
    timings = [once(work)]
    if timings[0].seconds < SLOW_SECONDS:
        while len(timings) < 3 or (len(timings) < 101 and sum(t.seconds for t in timings) < REPEATING_SECONDS):
            timings.append(once(work))
            check(timings[-1].rows, timings[0].rows)
    return median(timings)


@dataclass
class Report:
    met: int = 0
    missed: list[str] = field(default_factory=list)
    skipped: int = 0
    case: str = ""

    def line(self, label: str, value: str, note: str = "") -> None:
        print(f"  {label:<52}{value:>14}  {note}".rstrip(), flush=True)

    def time(self, label: str, timing: Timing, note: str = "") -> Timing:
        runs = "one run" if timing.runs == 1 else f"median of {timing.runs}"
        self.line(label, f"{timing.seconds * 1000:,.3f} ms", f"{runs}; {note}" if note else runs)
        return timing

    def target(self, label: str, value: str, target: str, met: bool) -> None:
        self.line(f"=> {label}", value, f"target {target}: {'met' if met else 'MISSED'}")
        if met:
            self.met += 1
        else:
            self.missed.append(f"{self.case}: {label} is {value}, target {target}")

    def faster(self, label: str, ours: Timing, baseline: Timing, at_least: float) -> None:
        ratio = baseline.seconds / ours.seconds
        self.target(f"speed-up over {label}", f"{ratio:.2f}x", f"at least {at_least}x", ratio >= at_least)

    def within(self, label: str, ours: Timing, baseline: Timing, at_most: float) -> None:
        ratio = ours.seconds / baseline.seconds
        self.target(f"time relative to {label}", f"{ratio:.2f}x", f"at most {at_most}x", ratio <= at_most)

    def takes(self, label: str, seconds: float, at_most_ms: float) -> None:
        self.target(label, f"{seconds * 1000:,.3f} ms", f"at most {at_most_ms} ms", seconds * 1000 <= at_most_ms)

    def skip(self, label: str, reason: str) -> None:
        self.line(f"=> {label}", "skipped", reason)
        self.skipped += 1
