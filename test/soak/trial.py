"""One soak on a cluster: a storm, and what the server holds before and after it."""

import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import psutil

from harness import Cluster
from harness.cluster import RESTART_MESSAGE
from soak import processes, workload
from soak.fixtures import prepare
from soak.processes import Holdings
from soak.storm import Client, Storm, failure_of, plan
from soak.workload import SHAPES, TABLES, Mode
from support import value, wait_until

SETTINGS: dict[str, object] = {
    "kappa.engine_idle_timeout": "500ms",
    "kappa.pinned_memory": "32MB",
    "autovacuum": False,
    "jit": False,
}
PROGRESS_SECONDS = 10
MEGABYTE = 1 << 20
# What allocators keep for reuse differs from one moment to the next.
SLACK_BYTES = {"backends": 4 * MEGABYTE, "supervisor": MEGABYTE, "engine": 24 * MEGABYTE}
# An engine's connection to the supervisor, for news of the table cache, comes and goes.
SLACK_DESCRIPTORS = 1
ALLOCATED_SLACK_BYTES = 64 << 10
DEVICE_SLACK_BYTES = 64 * MEGABYTE


@dataclass
class State:
    holdings: dict[str, Holdings]
    allocated: int  # in use in each backend's memory contexts, on average
    device_memory: int
    scratch_files: int


@dataclass
class Result:
    counts: Counter[str] = field(default_factory=Counter)
    cancel_seconds: list[float] = field(default_factory=list)
    states: dict[str, State] = field(default_factory=dict)
    seconds: float = 0
    server_restarts: int = 0
    engine_restarts: int = 0

    def problems(self) -> list[str]:
        found = [f"the server restarted {self.server_restarts} times"] if self.server_restarts else []
        start = self.states["start"]
        for moment, state in self.states.items():
            for name, now in state.holdings.items():
                then = start.holdings[name]
                is_larger = now.memory - then.memory > SLACK_BYTES[name] * now.processes
                if (
                    is_larger
                    or now.processes != then.processes
                    or now.descriptors > then.descriptors + SLACK_DESCRIPTORS
                ):
                    found.append(f"{name} {moment}: {now}, from {then}")
            if state.allocated - start.allocated > ALLOCATED_SLACK_BYTES:
                found.append(f"allocated in a backend {moment}: {state.allocated}, from {start.allocated}")
            if state.device_memory - start.device_memory > DEVICE_SLACK_BYTES:
                found.append(f"device memory {moment}: {state.device_memory}, from {start.device_memory}")
            if state.scratch_files > start.scratch_files:
                found.append(f"{state.scratch_files} scratch files {moment}, from {start.scratch_files}")
        return found


def run_every_shape(client: Client, rounds: int = 1) -> None:
    """Also with the errors that an engine survives."""
    for salt in range(rounds):
        for name, shape in SHAPES.items():
            assert failure_of(client.db, shape.query(Mode.RAISE)).sqlstate == "P0001"
            workload.check(client.db, name, salt, "cached" if salt % 2 else "serial")


def measure(cluster: Cluster, clients: list[Client], is_gpu: bool) -> State:
    backends = [psutil.Process(client.db.info.backend_pid) for client in clients]
    supervisor = processes.supervisor(cluster)
    time.sleep(1.2)  # an idle engine gives freed memory back after a second
    groups = {"backends": backends, "supervisor": [supervisor], "engine": supervisor.children(recursive=True)}
    return State(
        {name: Holdings.of(group) for name, group in groups.items()},
        sum(int(value(client.db, "SELECT sum(used_bytes) FROM pg_backend_memory_contexts")) for client in clients)
        // len(clients),
        processes.used_gpu_memory(processes.descendants(cluster)) if is_gpu else 0,
        sum(len(list((cluster.data_dir / name).iterdir())) for name in ("pgsql_tmp.kappa/scratch", "pg_stat_tmp")),
    )


def settle(cluster: Cluster, clients: list[Client]) -> None:
    """Leaves one engine, which has done the same work each time."""
    workload.cache(clients[0].db)
    wait_until(lambda: len(processes.engines(cluster)) == 1)
    processes.restart_engines(cluster)
    workload.check(clients[0].db)
    wait_until(lambda: len(processes.engines(cluster)) == 1)
    for client in clients:
        workload.check(client.db)
    run_every_shape(clients[0], 3)


def has_failed(share: Future[None]) -> bool:
    return share.done() and share.exception() is not None


def soak(cluster: Cluster, seed: int, client_count: int, statements: int, faults: int) -> Result:
    """Raises at the first wrong answer or unexpected error. The cluster needs SETTINGS."""
    with prepare(cluster).connect() as db:
        is_cpu = value(db, "SHOW kappa.device") == "cpu" or value(db, "SELECT count(*) FROM kappa.devices") == 1
    storm = Storm(cluster, "cpu" if is_cpu else "gpu")
    clients = [Client(storm, f"{seed} {number}") for number in range(client_count)]
    actions = plan(seed, statements, faults)
    result = Result()

    def warm_up(client: Client) -> None:
        client.caught_fault(Mode.RAISE)
        client.is_active(0)  # the view takes room in PostgreSQL's caches
        for name in SHAPES:
            for table in TABLES:
                workload.check(client.db, name, table=table)
        for table in TABLES:
            workload.check_ready_made(client.db, table=table)

    with ThreadPoolExecutor(client_count) as pool:
        workload.cache(clients[0].db)
        warm_up(clients[0])  # alone, or several engines would compile each program
        list(pool.map(warm_up, clients[1:]))
        settle(cluster, clients)
        result.states["start"] = measure(cluster, clients, not is_cpu)
        started = time.monotonic()
        running = [pool.submit(client.perform, actions[i::client_count]) for i, client in enumerate(clients)]
        try:
            while wait(running, PROGRESS_SECONDS, FIRST_EXCEPTION).not_done and not any(map(has_failed, running)):
                print(f"{sum(client.counts.total() for client in clients)} of {len(actions)} done")
        finally:
            storm.is_over = True
        for share in running:
            share.result()
        result.seconds = time.monotonic() - started

    result.engine_restarts = processes.total(clients[0].db, "restarts")
    settle(cluster, clients)
    # Engines are short-lived in the storm, so one that lasts is watched afterwards.
    run_every_shape(clients[0], max(statements // 400, 3))
    result.states["end"] = measure(cluster, clients, not is_cpu)
    result.server_restarts = cluster.log_text().count(RESTART_MESSAGE)
    for client in clients:
        result.counts += client.counts
        result.cancel_seconds += client.cancel_seconds
        client.db.close()
    return result
