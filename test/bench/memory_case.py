"""Peak memory, sampled from outside the server while a query repeats."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pynvml

from bench.black_scholes import sum_query, totals_query
from bench.measure import Failure, check
from bench.session import MEGABYTE, Session

SAMPLING_SECONDS = 1.5  # one run is over too soon to catch its workers at their peak


def resident(pid: int, kinds: str) -> int:
    """Bytes of the given kinds (Anon, Shmem) in a process."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(rf"^Rss(?:{kinds}):\s*(\d+)", status, re.MULTILINE)))


def sample_host(postmaster: psutil.Process, backend: int) -> Counter[str]:
    """Shared memory counts only in engines that have not mapped shared buffers: there it is the pinned chunks."""
    sample: Counter[str] = Counter(backend=resident(backend, "Anon"))
    for process in postmaster.children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):  # workers come and go
            if process.name() == "kappa-engine":
                has_buffers = "/SYSV" in Path(f"/proc/{process.pid}/maps").read_text()
                sample["engines"] += resident(process.pid, "Anon" if has_buffers else "Anon|Shmem")
            elif "parallel worker" in " ".join(process.cmdline()):
                sample["worker"] = max(sample["worker"], resident(process.pid, "Anon"))
    return sample


@contextlib.contextmanager
def device_sampler(on_gpu: bool) -> Iterator[Callable[[], int]]:
    """Memory in use on whole GPUs, since NVML cannot tell processes apart inside a container."""
    if not on_gpu:
        yield lambda: 0
        return
    pynvml.nvmlInit()
    try:
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        yield lambda: sum(pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in gpus)
    finally:
        pynvml.nvmlShutdown()


def peaks(session: Session, table: str) -> Counter[str]:
    session.use_workers(table, session.workers)
    expected = session.time_sql("the formula in SQL", sum_query(session.formula.sql, table)).rows
    query = totals_query(table)
    node = session.kappa_node(query, "KappaFlow")
    postmaster, backend = psutil.Process(session.cluster.pid), session.db.info.backend_pid

    def repeat() -> None:
        deadline = time.monotonic() + SAMPLING_SECONDS
        while time.monotonic() < deadline:
            check(session.query(query), expected)

    peak: Counter[str] = Counter()
    with device_sampler(session.on_gpu) as sample_device, ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        while not running.done():
            peak |= sample_host(postmaster, backend) + Counter(device=sample_device())
        running.result()
    if not peak["engines"]:
        raise Failure("found no kappa-engine process")

    # An upper bound: every worker as large as the largest, and all at their peak at once.
    peak["host"] = peak["engines"] + peak["backend"] + session.workers * peak["worker"]
    peak["statement"] = node["Peak Device Memory"]
    parts = ", ".join(f"{part} {peak[part] / MEGABYTE:.1f}" for part in ("engines", "backend", "worker"))
    session.report.line(f"host memory, {table}", f"{peak['host'] / MEGABYTE:,.1f} MB", parts)
    if session.on_gpu:
        session.report.line(f"device memory by NVML, {table}", f"{peak['device'] / MEGABYTE:,.1f} MB")
    session.report.line(f"device memory by EXPLAIN, {table}", f"{peak['statement'] / MEGABYTE:,.1f} MB")
    return peak


def memory(session: Session) -> None:
    """peak memory of the per_chunk flow, at a tenth of the rows and at all of them"""
    session.db.execute(session.formula.table_function)
    small = peaks(session, session.tenth())
    large = peaks(session, session.star())
    for kind in ("host", "device"):
        if small[kind]:
            growth = large[kind] / small[kind] - 1
            session.report.target(f"growth of {kind} memory", f"{growth:+.1%}", "within 10%", abs(growth) <= 0.1)
        else:
            session.report.skip(f"growth of {kind} memory", "needs a GPU")
