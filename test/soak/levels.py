"""What the server holds while it is quiet, and whether that has grown."""

import time
from dataclasses import dataclass

import psutil

from soak import processes
from soak.client import Client
from soak.processes import Holdings
from soak.storm import Storm
from support import value, wait_until

MEGABYTE = 1 << 20
# What allocators keep for reuse differs from one moment to the next.
SLACK_BYTES = {
    "backends": 4 * MEGABYTE,
    "supervisor": MEGABYTE,
    "exclusive engine": 24 * MEGABYTE,
    "shared engine": 48 * MEGABYTE,
}
# An engine's connection to the supervisor, for news of the table cache, comes and goes.
SLACK_DESCRIPTORS = 1
# On the CPU device each loaded program has one, and a storm's faults bring a few programs of their own.
SLACK_PROGRAMS = 16
ALLOCATED_SLACK_BYTES = 64 << 10
DEVICE_SLACK_BYTES = 64 * MEGABYTE


@dataclass
class Levels:
    holdings: dict[str, Holdings]
    allocated: int  # in use in each backend's memory contexts, on average
    device_memory: int
    scratch_files: int
    shared_threads: int  # not judged, but they explain growth

    def __str__(self) -> str:
        parts = [
            f"{name} {held.memory / MEGABYTE:.1f} MB and {held.descriptors} descriptors"
            for name, held in self.holdings.items()
        ]
        parts.append(f"{self.shared_threads} threads in the shared engine")
        parts.append(f"allocated in each backend {self.allocated >> 10} kB")
        parts += [f"GPU {self.device_memory / MEGABYTE:.0f} MB"] if self.device_memory else []
        return ", ".join(parts)

    def growth_since(self, start: "Levels") -> list[str]:
        found = []
        for name, now in self.holdings.items():
            then = start.holdings[name]
            is_larger = now.memory - then.memory > SLACK_BYTES[name] * now.processes
            spare = SLACK_DESCRIPTORS + (SLACK_PROGRAMS if name == "shared engine" else 0)
            if is_larger or now.processes != then.processes or now.descriptors > then.descriptors + spare:
                found.append(f"{name}: {now}, from {then}")
        if self.allocated - start.allocated > ALLOCATED_SLACK_BYTES:
            found.append(f"allocated in a backend: {self.allocated}, from {start.allocated}")
        if self.device_memory - start.device_memory > DEVICE_SLACK_BYTES:
            found.append(f"device memory: {self.device_memory}, from {start.device_memory}")
        if self.scratch_files > start.scratch_files:
            found.append(f"{self.scratch_files} scratch files, from {start.scratch_files}")
        return found


def gpu_memory(users: list[psutil.Process]) -> int:
    """Of the whole GPUs where NVML cannot tell processes apart."""
    import pynvml

    by_process = processes.used_gpu_memory(users)
    gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return by_process or sum(pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in gpus)


def measure(storm: Storm, clients: list[Client]) -> Levels:
    cluster = storm.cluster
    supervisor = processes.supervisor(cluster)
    # A statement that fell back leaves its program to a background compiler.
    wait_until(lambda: set(supervisor.children()) <= set(processes.engines(cluster)), 120)
    time.sleep(4)  # within two idle seconds, an engine unloads spare modules and gives freed memory back
    shared = processes.shared_engines(cluster)
    groups = {
        "backends": [psutil.Process(client.pid) for client in clients],
        "supervisor": [supervisor],
        "exclusive engine": [child for child in supervisor.children(recursive=True) if child not in shared],
        "shared engine": shared,
    }
    return Levels(
        {name: Holdings.of(group) for name, group in groups.items()},
        sum(int(value(client.db, "SELECT sum(used_bytes) FROM pg_backend_memory_contexts")) for client in clients)
        // len(clients),
        gpu_memory(processes.descendants(cluster)) if storm.device == "gpu" else 0,
        sum(len(list((cluster.data_dir / name).iterdir())) for name in ("pgsql_tmp.kappa/scratch", "pg_stat_tmp")),
        sum(engine.num_threads() for engine in shared),
    )
