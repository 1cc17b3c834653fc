"""One soak on a cluster: a storm, and what the server holds before and after it."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from harness import Cluster, Connection
from harness.cluster import RESTART_MESSAGE
from soak import kills, levels, plain, workload
from soak.census import Census
from soak.client import Client, Mishap, failure_of
from soak.fixtures import connect_to, prepare
from soak.kills import Killer, Target
from soak.levels import Levels
from soak.storm import ROLES, Action, Kind, Recipe, Storm
from soak.workload import SHAPES, TABLES, Mode
from support import define_gate, value, wait_until

PROGRESS_SECONDS, POLL_SECONDS = 5.0, 0.05
STRAGGLER_SECONDS = 60
MISHAPS_SHOWN = 10


def settings(recipe: Recipe) -> dict[str, object]:
    return {
        **plain.SETTINGS,
        "max_connections": 2 * recipe.clients + 10,  # each client may open a second, to cancel it
        "kappa.engine_idle_timeout": "500ms",
        "kappa.device_memory": "4GB",  # so that an engine keeps no more freed memory than it starts with
        "kappa.pinned_memory": "32MB",
        "autovacuum": False,
        "jit": False,
    }


@dataclass
class Result:
    seconds: float
    counts: Counter[Action]
    places: Counter[tuple[str, str]]
    stop_seconds: list[tuple[Kind, float]]
    kills: Counter[Target]
    lost: Counter[Target]
    mishaps: list[Mishap]
    server_restarts: int
    shared_restarts: int

    def problems(self) -> list[str]:
        found = [f"the server restarted {self.server_restarts} times"] if self.server_restarts else []
        found += [f"the shared engine ended by itself {self.shared_restarts} times"] if self.shared_restarts else []
        kinds = Counter(f"{mishap.action[1].value} {mishap.action[0]}: {mishap.message}" for mishap in self.mishaps)
        found += [f"{count} times, {text}" for text, count in kinds.most_common(MISHAPS_SHOWN)]
        found += [f"{len(self.mishaps)} mishaps in all"] if len(kinds) > MISHAPS_SHOWN else []
        found += [f"no {target.value} was ended" for target in Target if not self.kills[target]]
        if not any(place == plain.ON_DEVICE for _, place in self.places):
            found.append("no plain statement ran on the device")
        return found


def create_roles(admin: Connection) -> None:
    for role in ROLES:
        admin.execute(f"""
            CREATE ROLE {role} LOGIN IN ROLE pg_read_all_stats;
            GRANT SELECT ON {", ".join(TABLES)} TO {role};
            GRANT SET ON PARAMETER auto_explain.log_min_duration TO {role}""")


def exercise(client: Client) -> None:
    """Each shape and each table at least once, which fills the backend's caches."""
    client.is_active(0)
    for kind in client.kinds:
        shapes = client.storm.recipe.shapes[kind]
        for turn in range(max(len(shapes), len(TABLES))):
            client.check(kind, shapes[turn % len(shapes)], turn, TABLES[turn % len(TABLES)])
        if kind == Kind.CUDA:
            client.caught_fault(kind, Mode.RAISE)
        else:
            client.fault(kind)


def run_cuda_shapes(client: Client, rounds: int) -> None:
    """Also with the errors that an engine survives."""
    for salt in range(rounds):
        for name in client.storm.recipe.shapes[Kind.CUDA]:
            assert failure_of(client.db, SHAPES[name].query(Mode.RAISE)).sqlstate == "P0001"
            workload.check(client.db, name, salt, "cached" if salt % 2 else "serial")


class Trial:
    """The cluster needs the recipe's settings."""

    def __init__(self, cluster: Cluster, recipe: Recipe) -> None:
        self.cluster = prepare(cluster)
        self.recipe = recipe
        self.admin = connect_to(cluster)
        create_roles(self.admin)
        define_gate(self.admin)
        devices = value(self.admin, "SELECT count(*) FROM kappa.devices")
        is_cpu = value(self.admin, "SHOW kappa.device") == "cpu" or devices == 1
        self.storm = Storm(cluster, "cpu" if is_cpu else "gpu", recipe)
        self.clients = [Client(self.storm, number) for number in range(recipe.clients)]
        self.pool = ThreadPoolExecutor(recipe.clients)

    def compile_all(self) -> None:
        """A program goes to one client, or several engines would compile it."""

        def compile_share(client: Client) -> None:
            for (kind, shape), table in itertools.product(shares[client], TABLES):
                client.check(kind, shape, 0, table)

        authors = itertools.cycle(client for client in self.clients[:3] if client.role == ROLES[0])
        anybody = itertools.cycle(reversed(self.clients))
        shares: dict[Client, list[tuple[Kind, str]]] = {}
        for kind, shapes in self.recipe.shapes.items():
            for shape in shapes:
                shares.setdefault(next(authors if kind == Kind.CUDA else anybody), []).append((kind, shape))
        list(self.pool.map(compile_share, shares))

    def crowd(self) -> None:
        """All clients are in the shared engine at once, as in a storm. A GPU's driver keeps their streams for good."""
        waiting = "SELECT count(*) FROM kappa.stat_activity WHERE engine = 'shared' AND pg_blocking_pids(pid) <> '{}'"
        plain.pass_gate(self.admin)  # starts the engine, and compiles the program
        with self.admin.transaction():
            self.admin.execute("SELECT pg_advisory_xact_lock(1)")
            passing = [self.pool.submit(plain.pass_gate, client.db) for client in self.clients]
            wait_until(lambda: value(self.admin, waiting) == len(self.clients))
        for statement in passing:
            statement.result()

    def settle(self) -> None:
        """Leaves one exclusive engine, which has done the same work each time. The shared engine stays."""
        workload.cache(self.admin)
        self.crowd()
        authors, census = self.clients[: self.recipe.authors], Census(self.cluster)
        list(self.pool.map(exercise, self.clients[self.recipe.authors :]))
        for role in ROLES:  # in turn, or their engines would keep replacing each other
            list(self.pool.map(exercise, (client for client in authors if client.role == role)))
        wait_until(lambda: len(census.engines()[0]) <= 1)
        old = census.engines()[0]
        for engine in old:
            engine.kill()
        wait_until(lambda: not any(engine.is_running() for engine in old))
        workload.check(self.clients[0].db)
        wait_until(lambda: len(census.engines()[0]) <= 1)
        run_cuda_shapes(self.clients[0], 3)

    def warm_up(self) -> Levels:
        workload.cache(self.admin)
        self.compile_all()
        self.settle()
        for client in self.clients:
            client.places.clear()
        return levels.measure(self.storm, self.clients)

    def rage(self, killer: Killer) -> None:
        recipe, actions, started = self.recipe, self.recipe.plan(), time.monotonic()
        authors, dashboards = self.clients[: recipe.authors], self.clients[recipe.authors :]
        working = [self.pool.submit(client.perform, actions[i :: len(authors)]) for i, client in enumerate(authors)]
        watching = [self.pool.submit(client.perform, client.dashboard_actions()) for client in dashboards]
        next_report = PROGRESS_SECONDS
        try:
            while wait(working, POLL_SECONDS).not_done and (passed := time.monotonic() - started) < recipe.seconds:
                done = sum(client.counts.total() + len(client.mishaps) for client in authors)
                progress = max(done / len(actions), passed / recipe.seconds)
                killer.catch_up(progress)
                if passed >= next_report:
                    print(f"{progress:.0%} done, {sum(client.counts.total() for client in self.clients):,} statements")
                    next_report = passed + PROGRESS_SECONDS
        finally:
            self.storm.is_over.set()
            if stuck := wait(working + watching, STRAGGLER_SECONDS).not_done:
                print(*self.admin.execute("TABLE kappa.stat_activity"), sep="\n")
                self.cluster.stop("immediate")  # frees their threads
        assert not stuck, f"{len(stuck)} clients hung"
        for share in working + watching:
            share.result()
        killer.watch_shared()

    def run_storm(self) -> Result:
        killer = Killer(self.storm, self.admin)
        started = time.monotonic()
        self.rage(killer)
        lost, mishaps = kills.excuse([mishap for client in self.clients for mishap in client.mishaps], killer.kills)
        return Result(
            seconds=time.monotonic() - started,
            counts=sum((client.counts for client in self.clients), Counter()),
            places=sum((client.places for client in self.clients), Counter()),
            stop_seconds=[stop for client in self.clients for stop in client.stop_seconds],
            kills=Counter(kill.target for kill in killer.kills),
            lost=lost,
            mishaps=mishaps,
            server_restarts=self.cluster.log_text().count(RESTART_MESSAGE),
            shared_restarts=killer.shared_restarts,
        )

    def cool_down(self, result: Result) -> Levels:
        self.settle()
        # Exclusive engines are short-lived in the storm, so one that lasts is watched afterwards.
        run_cuda_shapes(self.clients[0], max(result.counts["query", Kind.CUDA] // 400, 3))
        return levels.measure(self.storm, self.clients)

    def close(self) -> None:
        self.pool.shutdown()
        for db in (self.admin, *(client.db for client in self.clients)):
            db.close()
