"""One throwaway cluster, reached through a Unix socket only."""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg

from harness.installation import Installation, clean_environment, give_to_server

Connection = psycopg.Connection[tuple[Any, ...]]

PORT = 5432  # only names the socket file, in the cluster's own directory
RESTART_MESSAGE = "terminating any other active server processes"  # what the log says after a crash
TOOLKIT = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
DEFAULTS: dict[str, object] = {
    "listen_addresses": "",
    "port": PORT,
    "fsync": False,
    "max_worker_processes": 48,
    "max_parallel_workers": 32,
    "timezone": "UTC",
    "log_line_prefix": "%m [%p] %a ",
}


@functools.cache
def has_gpu() -> bool:
    """Asks NVML, which unlike CUDA leaves no state behind in this process."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    count = ctypes.c_uint()
    return nvml.nvmlInit_v2() == 0 and nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0 and count.value > 0


def has_toolkit() -> bool:
    return any(TOOLKIT.glob("include/nvrtc.h")) or any(TOOLKIT.glob("targets/*/include/nvrtc.h"))


def toolkit_version() -> tuple[int, ...]:
    library = next(TOOLKIT.glob("lib*/libnvrtc-builtins.so.*.*"))
    return tuple(int(suffix[1:]) for suffix in library.suffixes[1:3])


def cross_compile_settings() -> dict[str, object]:
    """With NVRTC but no GPU, tests run on the CPU and also check that each source compiles for a GPU."""
    is_wanted = os.environ.get("KAPPA_CROSS_COMPILE") != "off"
    return {"kappa.cross_compile": "sm_90"} if is_wanted and has_toolkit() and not has_gpu() else {}


class Cluster:
    def __init__(self, installation: Installation, directory: Path, env: Mapping[str, str] | None = None) -> None:
        self.installation = installation
        self.bindir = installation.bindir
        self.directory = directory
        self.data_dir = directory / "data"
        self.compile_cache = self.data_dir / "pgsql_tmp.kappa" / "pgsql_tmp.cache"
        self.log_file = directory / "server.log"
        self.host = str(directory)
        self.port = PORT
        self.env = {"HOME": str(directory), "TMPDIR": str(directory), **(env or {})}

    @classmethod
    def create(
        cls,
        installation: Installation,
        settings: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        preload: bool = True,
        shared_cache: bool = False,
    ) -> "Cluster":
        """A new, running cluster. The extension is not created in it."""
        cluster = cls(installation, installation.private_dir(), env)
        installation.make_data_dir(cluster.data_dir)
        if shared_cache:
            cluster.share_compile_cache()
        cluster.configure({**DEFAULTS, "unix_socket_directories": cluster.host})
        # The tests take plain SQL for their reference, so it stays in PostgreSQL unless one asks otherwise.
        # Most clusters would never use what kappa.precompile compiles.
        own = {"shared_preload_libraries": "kappa", "kappa.offload": "off", "kappa.precompile": "off"}
        preloaded = own if preload else {}
        cluster.configure({**preloaded, **(settings or {})})
        cluster.start()
        return cluster

    def share_compile_cache(self) -> None:
        """Before the first start."""
        self.compile_cache.parent.mkdir(mode=0o700, exist_ok=True)
        give_to_server(self.compile_cache.parent)
        self.compile_cache.symlink_to(self.installation.shared_compile_cache())
        # `make matrix` outgrows the default, and one server would evict a program that another has just found.
        self.configure({"kappa.compile_cache_size": "4GB"})

    def make_standby(self) -> "Cluster":
        """A base backup that follows this cluster once it is started."""
        standby = Cluster(self.installation, self.installation.private_dir())
        # Without a slot, a checkpoint could remove WAL before the standby has connected and fetched it.
        options = ["--create-slot", f"--slot=standby_{uuid.uuid4().hex}", "--write-recovery-conf"]
        self.run("pg_basebackup", *options, "--checkpoint=fast", "--no-sync", "-D", standby.data_dir)
        standby.configure({"unix_socket_directories": standby.host})
        return standby

    def copy(self) -> "Cluster":
        """Both this cluster and its copy are stopped afterwards."""
        self.stop()
        twin = Cluster(self.installation, self.installation.private_dir())
        subprocess.run(["cp", "--archive", self.data_dir, twin.data_dir], check=True)
        twin.configure({"unix_socket_directories": twin.host})
        return twin

    def configure(self, settings: Mapping[str, object]) -> None:
        """Appends to postgresql.conf, for the next start or reload."""
        with (self.data_dir / "postgresql.conf").open("a") as conf:
            for name, value in settings.items():
                escaped = str(value).replace("\\", "\\\\").replace("'", "''")
                conf.write(f"{name} = '{escaped}'\n")

    def start(self) -> None:
        result = self.run("pg_ctl", "start", "-D", self.data_dir, "-l", self.log_file, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"the server did not start:\n{result.stderr}{self.log_text()[-4000:]}")

    def stop(self, mode: str = "fast") -> None:
        if self.is_running():
            self.run("pg_ctl", "stop", f"--mode={mode}", "-D", self.data_dir)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def remove(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory, ignore_errors=True)

    def is_running(self) -> bool:
        return self.run("pg_ctl", "status", "-D", self.data_dir, check=False).returncode == 0

    @property
    def pid(self) -> int:
        """The postmaster's."""
        return int((self.data_dir / "postmaster.pid").read_text().split()[0])

    def log_text(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def client_env(self) -> dict[str, str]:
        """The variables that point any libpq program at this cluster."""
        return {"PGHOST": self.host, "PGPORT": str(self.port), "PGUSER": "postgres"}

    def run(self, program: str, *args: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs pg_ctl, pg_dump or the like on this cluster, as the server's user."""
        return self.installation.run(program, *args, env={**self.client_env(), **self.env}, check=check)

    def connect(self, dbname: str = "postgres", user: str = "postgres", **options: Any) -> Connection:
        # Prepares only on request: a plan cached by surprise would ignore settings that a test changes.
        options = {"autocommit": True, "prepare_threshold": sys.maxsize, **options}
        return psycopg.connect(host=self.host, port=self.port, dbname=dbname, user=user, **options)

    def create_extension(self) -> Connection:
        """Returns the connection that created it."""
        connection = self.connect()
        connection.execute("CREATE EXTENSION kappa")
        return connection

    def psql(self, script: str, dbname: str = "postgres") -> subprocess.CompletedProcess[str]:
        """Runs a script up to its first error, which shows in the return code and stderr."""
        return subprocess.run(
            [self.bindir / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--dbname", dbname],
            input=script,
            env={**clean_environment(), **self.client_env()},
            capture_output=True,
            text=True,
            check=False,
        )
