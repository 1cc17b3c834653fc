"""Runs benchmark cases, checks every answer, and prints ratios beside their targets.

The exit status says whether a case failed. A missed target is reported, but is not a failure.
"""

import argparse
import sys
import time
import traceback
from collections.abc import Callable

import psycopg

from bench import (
    aggregate_cases,
    analytics_cases,
    cache_cases,
    clients_case,
    language_cases,
    memory_case,
    model_cases,
    offload_cases,
    overhead_case,
    pipeline_cases,
    risk_case,
    routine_cases,
    series_cases,
    set_cases,
    sorting_cases,
    subscripts_case,
    thrust_case,
    tpch_cases,
    window_cases,
)
from bench.measure import Failure
from bench.session import Session, start_cluster
from bench.tables import FULL_ROWS
from harness import Installation
from harness.cluster import has_gpu

# Cases run in this order. memory is first, so that no other case's high-water mark can hide growth.
GROUPS: dict[str, dict[str, Callable[[Session], None]]] = {
    "pipeline": {
        "memory": memory_case.memory,
        "flow": pipeline_cases.flow,
        "filter": pipeline_cases.filter_rows,
        "streams": pipeline_cases.streams,
        "latency": pipeline_cases.latency,
    },
    "language": {
        "binomial": language_cases.binomial,
        "levenshtein": language_cases.levenshtein,
        "subscripts": subscripts_case.subscripts,
        "cpu": language_cases.cpu,
        "create": language_cases.create,
        "thrust": thrust_case.thrust,
    },
    "aggregates": {
        "sum": aggregate_cases.sum_prices,
        "duckdb": aggregate_cases.duckdb,
        "unvacuumed": aggregate_cases.unvacuumed,
        "moments": aggregate_cases.moments,
        "numeric": aggregate_cases.numeric,
        "small": aggregate_cases.small,
    },
    "sorting": {
        "ordered_flow": sorting_cases.ordered_flow,
        "categories": sorting_cases.categories,
        "ordered_agg": sorting_cases.ordered_aggregate,
    },
    "windows": {
        "running": window_cases.running,
        "running_duck": window_cases.running_duckdb,
        "teams": window_cases.categories,
        "scaling": window_cases.scaling,
    },
    "series": {
        "bars": series_cases.bars,
        "z_scores": series_cases.z_scores,
        "top_three": series_cases.top_three,
        "percentiles": series_cases.percentiles,
        "as_of": series_cases.as_of,
    },
    "cache": {
        "cached_sum": cache_cases.prices,
        "cached_axpy": cache_cases.axpy,
        "inserted": cache_cases.inserted,
        "updated": cache_cases.updated,
        "time_range": cache_cases.time_range,
        "writes": cache_cases.writes,
    },
    "offload": {
        "plain": offload_cases.grouped,
        "plain_groups": offload_cases.many_groups,
        "plain_chain": offload_cases.chain,
        "rollup": set_cases.rollup,
        "distincts": set_cases.distinct_counts,
        "except": set_cases.set_difference,
        "first_run": offload_cases.first_run,
        "overhead": overhead_case.overhead,
        "clients": clients_case.clients,
    },
    "functions": {
        "newton": routine_cases.newton,
        "tariff": routine_cases.tariff,
        "check_digit": routine_cases.check_digit,
    },
    "models": {
        "first_model": model_cases.first_model,
        "trees": model_cases.trees,
        "perceptron": model_cases.perceptron,
    },
    "joins": {
        "risk": risk_case.risk,
        "tpch": tpch_cases.from_cache,
        "tpch_growth": tpch_cases.growth,
        "tpch_heap": tpch_cases.from_heap,
    },
    "analytics": {
        "knn": analytics_cases.knn,
        "kmeans": analytics_cases.kmeans,
        "cg": analytics_cases.conjugate_gradient,
        "asian": analytics_cases.asian,
    },
}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(
        f"{group}:\n" + "\n".join(f"  {name:<13}{case.__doc__}" for name, case in cases.items())
        for group, cases in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="cases or groups (default: all)")
    rows = FULL_ROWS if has_gpu() else FULL_ROWS // 32
    parser.add_argument("--rows", type=int, default=rows, help=f"rows in star_table (default here: {rows})")
    parser.add_argument("--workers", type=int, default=15, help="parallel workers (default: 15)")
    parser.add_argument("--timeout", type=int, default=600, help="seconds that a statement may take (default: 600)")
    parser.add_argument("--profile", action="store_true", help="print EXPLAIN ANALYZE of kappa's queries")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names).difference(GROUPS, *GROUPS.values()):
        parser.error(f"no such case: {', '.join(sorted(unknown))}; --help lists them")
    if options.rows < 1000 or options.workers < 0:
        parser.error("--rows must be at least 1000, and --workers at least 0")
    return options


def run_case(session: Session, name: str, case: Callable[[Session], None]) -> bool:
    print(f"\n{name}: {case.__doc__}", flush=True)
    session.report.case = name
    log_start = len(session.cluster.log_text())
    try:
        session.reconnect()
        case(session)
    except (Failure, psycopg.Error) as error:
        print(f"  FAILED: {error}")
        if session.db.broken:
            print(session.cluster.log_text()[log_start:][-2000:])
        return False
    except Exception:  # a baseline's library, which must not stop the other cases either
        print(f"  FAILED: {traceback.format_exc()}")
        return False
    return True


def main() -> int:
    options = parse_arguments()
    chosen = {
        name: case
        for group, cases in GROUPS.items()
        for name, case in cases.items()
        if not options.names or {group, name} & set(options.names)
    }
    start = time.monotonic()
    with Installation.temporary() as installation:
        cluster = start_cluster(installation, options.rows, options.timeout)
        session = Session(cluster, options.rows, options.workers, options.profile)
        session.print_hardware()
        print(f"Data:    {options.rows:,} rows; the CDF is {'a polynomial' if session.formula.polynomial else 'erfc'}")
        if not session.on_gpu or (options.rows, options.workers) != (FULL_ROWS, 15):
            print(f"The targets are for a GPU, {FULL_ROWS:,} rows and 15 workers.")
        failed = [name for name, case in chosen.items() if not run_case(session, name, case)]

    report = session.report
    print("", *(f"Missed in {line}" for line in report.missed), *(f"Failed: {name}" for name in failed), sep="\n")
    print(
        f"{report.met} targets met, {len(report.missed)} missed, {report.skipped} skipped; "
        f"{len(failed)} cases failed; {time.monotonic() - start:.0f} s"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
