"""A seeded mix of plain SQL, cuda calls, faults, cancels and kills from many clients, with every answer checked."""

import argparse
import math
import os
import statistics
import sys
import time
from collections.abc import Mapping
from contextlib import closing

from harness import Cluster, Installation
from soak import plain
from soak.storm import Kind, Recipe
from soak.trial import Result, Trial, settings

STOP_SECONDS = 0.5
CORES_FOR_TIMING = 8  # with fewer, the time to stop is mostly the wait for a core


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in sorted(counts.items())) or "none"


def report(result: Result) -> None:
    print(f"{result.counts.total():,} statements as expected and {len(result.mishaps)} not, in {result.seconds:.0f} s")
    for kind in Kind:
        print(f"{kind.value}: {listed({name: n for (name, of), n in result.counts.items() if of == kind})}")
        if times := [seconds * 1000 for of, seconds in result.stop_seconds if of == kind]:
            print(f"  time to stop: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")
    for mode in plain.MODES:
        print(f"plain queries under {mode}: {listed({why: n for (of, why), n in result.places.items() if of == mode})}")
    for target, count in result.kills.items():
        print(f"{target.value}: ended {count} times, which cost {result.lost[target]} cuda or ready-made statements")
    print(f"server restarts {result.server_restarts}, other restarts of the shared engine {result.shared_restarts}")


def slow_stops(result: Result) -> list[str]:
    slow = sum(seconds > STOP_SECONDS for _, seconds in result.stop_seconds)
    is_judged = (os.cpu_count() or 1) >= CORES_FOR_TIMING
    return [f"{slow} statements took over {STOP_SECONDS} s to stop"] if slow and is_judged else []


def soak(cluster: Cluster, recipe: Recipe) -> bool:
    """Prints each part as soon as it is known, in case a later one fails."""
    started = time.monotonic()
    with closing(Trial(cluster, recipe)) as trial:
        start = trial.warm_up()
        print(
            f"{recipe.clients} clients, {recipe.authors} with cuda calls, ready in {time.monotonic() - started:.0f} s"
        )
        print(f"at the start: {start}")
        result = trial.run_storm()
        report(result)
        problems = result.problems() + slow_stops(result)
        for problem in problems:
            print(f"FAILED: {problem}")
        end = trial.cool_down(result)
        print(f"at the end: {end}")
    growth = end.growth_since(start)
    for problem in growth:
        print(f"FAILED: {problem}")
    print(f"{'failed' if problems or growth else 'passed'}; {time.monotonic() - started:.0f} s")
    return not problems and not growth


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--device", default="auto", help="the value of kappa.device")
    parser.add_argument("--clients", type=int, default=200, help="one in 8 also calls cuda functions (default: 200)")
    parser.add_argument("--statements", type=int, default=10000, help="of those clients (default: 10000)")
    parser.add_argument("--faults", type=int, help="one of those statements in 18, unless given")
    parser.add_argument("--seconds", type=float, default=math.inf, help="ends the storm then, if it has not ended")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    faults = options.statements // 18 if options.faults is None else options.faults
    if options.clients < 1 or options.seconds <= 0 or not 0 <= faults <= options.statements // 2:
        parser.error("--clients and --seconds must be positive, and --faults at most half of --statements")
    recipe = Recipe(options.clients, options.statements, faults, options.seconds, options.seed)

    with Installation.temporary() as installation:
        cluster = Cluster.create(installation, {**settings(recipe), "kappa.device": options.device}, shared_cache=True)
        try:
            return 0 if soak(cluster, recipe) else 1
        except BaseException:
            print(cluster.log_text()[-4000:], file=sys.stderr)
            raise


if __name__ == "__main__":
    sys.exit(main())
