"""Finds the engines quickly. A walk over all processes takes seconds beside hundreds of busy threads."""

import contextlib

import psutil

from harness import Cluster
from soak import processes


class Census:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.find_supervisor()

    def find_supervisor(self) -> None:
        self.supervisor = processes.supervisor(self.cluster)
        self.strangers = set(psutil.pids()) - {child.pid for child in self.supervisor.children()}

    def engines(self) -> tuple[list[psutil.Process], list[psutil.Process]]:
        """The exclusive and the shared ones that are alive."""
        exclusive: list[psutil.Process] = []
        shared: list[psutil.Process] = []
        pids = set(psutil.pids())
        self.strangers &= pids
        for pid in pids - self.strangers:
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                if process.ppid() != self.supervisor.pid:
                    self.strangers.add(pid)
                elif (command := process.cmdline()) and "kappa-engine" in command[0] and command[-1] != "compile":
                    (shared if command[-1] == "shared" else exclusive).append(process)
        return exclusive, shared
