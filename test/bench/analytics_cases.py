"""The ready-made functions, against what a user would pick instead."""

import inspect
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import cg
from sklearn.cluster import KMeans

from bench import client, tables
from bench.measure import Failure, Rows, Timing, check, once, timed
from bench.session import Session

COPY_HEADER, COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
REAL_OID = 700


def scaled(session: Session, full_size: int) -> int:
    return full_size * session.rows // tables.FULL_ROWS


def require_close(what: str, ours: Any, theirs: Any, tolerance: Any) -> None:
    if not np.all(np.abs(np.subtract(ours, theirs)) <= tolerance):
        raise Failure(f"wrong {what}: {str(ours)[:200]}, expected {str(theirs)[:200]}")


def binary_rows(ids: NDArray[Any], vectors: NDArray[Any], kind: str) -> bytes:
    """Rows of an int8 and a `vector` or `real[]`, as COPY's binary format has them."""
    width = vectors.shape[1]
    head = struct.pack(">hh", width, 0) if kind == "vector" else struct.pack(">5i", 1, 0, REAL_OID, width, 1)
    element = np.dtype([("value", ">f4")] if kind == "vector" else [("size", ">i4"), ("value", ">f4")])
    fields = [("fields", ">i2"), ("id_size", ">i4"), ("id", ">i8"), ("x_size", ">i4"), ("head", f"V{len(head)}")]
    records = np.zeros(len(ids), [*fields, ("x", element, width)])
    records["fields"], records["id_size"], records["id"] = 2, 8, ids
    records["x_size"], records["head"] = len(head) + width * element.itemsize, np.void(head)
    records["x"]["value"] = vectors
    if kind != "vector":
        records["x"]["size"] = 4
    return records.tobytes()


def load_vectors(session: Session, table: str, vectors: NDArray[Any], kind: str) -> None:
    """The table is logged, so that it can be cached."""

    def copy_part(ids: NDArray[Any]) -> None:
        with session.cluster.connect() as db, db.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
            copy.write(COPY_HEADER)
            for piece in np.array_split(ids, 1 + len(ids) // 8192):
                copy.write(binary_rows(piece, vectors[piece], kind))
            copy.write(COPY_TRAILER)

    session.db.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id int8, x {kind})")
    loaders = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(loaders) as pool:
        list(pool.map(copy_part, np.array_split(np.arange(len(vectors)), loaders)))
    session.use_workers(table, session.workers)
    session.query(f"SELECT count(*) FROM {table}")  # fills shared buffers, which COPY goes around
    session.db.execute(f"VACUUM ANALYZE {table}")


def random_vectors(session: Session, table: str, shape: tuple[int, int], kind: str, seed: int) -> NDArray[Any]:
    def load() -> NDArray[Any]:
        vectors = np.random.default_rng(seed).random(shape, "f4")
        load_vectors(session, table, vectors, kind)
        return vectors

    return session.prepare(table, load)


def load_embeddings(session: Session) -> NDArray[Any]:
    """Returns the queries."""
    session.db.execute("CREATE EXTENSION IF NOT EXISTS vector")
    random_vectors(session, "embeddings", (max(scaled(session, 1_000_000), 10), 128), "vector", seed=0)
    return random_vectors(session, "queries", (1000, 128), "vector", seed=1)


def load_features(session: Session) -> NDArray[Any]:
    return random_vectors(session, "features", (scaled(session, 10_000_000), 16), "real[]", seed=2)


def time_rounded(session: Session, label: str, sql: str) -> tuple[Timing, Rows]:
    """For answers whose last digits differ between runs, which the caller checks."""
    session.kappa_node(sql)
    answer: Rows = []

    def run() -> Rows:
        answer[:] = session.query(sql)
        return []

    with session.offloading():
        timing = session.report.time(label, timed(run))
    if session.profile:
        print(session.explain(sql))
    return timing, answer


def knn(session: Session) -> None:
    """1,000 exact queries, k = 10, over 1 M vectors of 128 dimensions, from the heap"""
    if not session.query("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        session.report.skip("speed-up over pgvector", "needs that extension")
        return
    queries, sample = load_embeddings(session), 32
    session.use_workers("embeddings", session.workers)

    def ask_pgvector() -> Rows:
        nearest = "SELECT id FROM embeddings ORDER BY x <-> '{}' LIMIT 10"
        return [(q, sorted(session.query(nearest.format(queries[q].tolist())))) for q in range(sample)]

    def ask_at_once(query: int) -> None:
        with session.cluster.connect(options="-c max_parallel_workers_per_gather=0") as db:
            for q in range(query, sample, session.workers + 1):
                db.execute(f"SELECT id FROM embeddings ORDER BY x <-> '{queries[q].tolist()}' LIMIT 10")

    def ask_from_many() -> Rows:
        with ThreadPoolExecutor(session.workers + 1) as pool:
            list(pool.map(ask_at_once, range(session.workers + 1)))
        return []

    in_turn = session.report.time(f"pgvector, {sample} queries, each with workers", timed(ask_pgvector))
    at_once = session.report.time("the same, a connection for each core", timed(ask_from_many))
    baseline = Timing(min(in_turn.seconds, at_once.seconds) * len(queries) / sample, [])
    session.report.line("the faster, scaled to 1,000 queries", f"{baseline.seconds * 1000:,.0f} ms")
    sql = "SELECT query_id, id FROM kappa.knn(kappa.table('embeddings'), kappa.table('queries'), 10)"
    ours, found = time_rounded(session, "kappa", sql)
    if [(q, sorted((id,) for query, id in found if query == q)) for q in range(sample)] != in_turn.rows:
        raise Failure("the neighbours are not pgvector's")
    session.report.faster("pgvector", ours, baseline, at_least=100)
    session.drop("embeddings")
    session.drop("queries")


def kmeans(session: Session) -> None:
    """k-means, 10 M x 16, k = 64, 20 iterations, cached table"""
    points = load_features(session)
    session.use_workers("features", session.workers)
    model = KMeans(64, init=points[:64], n_init=1, max_iter=20, tol=0)
    baseline = session.report.time("scikit-learn, float32 in memory", timed(lambda: [(model.fit(points).n_iter_,)]))

    call = "kappa.kmeans(kappa.table('features'), 64, {}, max_iterations => 20, tolerance => 0)"
    given = call.format(f"starts => ARRAY{points[:64].tolist()}::real[]")
    sql = f"SELECT sum(inertia), min(iterations) FROM {given}"
    time_rounded(session, "kappa, from the heap", sql)
    session.query("SELECT kappa.cache('features')")
    ours, found = time_rounded(session, "kappa, cached", sql)
    time_rounded(session, "the same, with seeded starts", f"SELECT sum(size) FROM {call.format('seed => 1')}")
    require_close("iterations", found[0][1], model.n_iter_, 0)
    # Rounding sends rows near a boundary another way, so the centers drift apart while their quality stays alike.
    inertia = np.square(points - model.cluster_centers_[model.labels_]).sum(dtype="f8")
    require_close("inertia", found[0][0], inertia, 2e-4 * inertia)
    session.report.faster("scikit-learn", ours, baseline, at_least=10)
    session.drop("features")


def load_poisson(session: Session) -> int:
    """Returns the length of the grid's side."""
    side: int = round(scaled(session, 2_000_000) ** (1 / 3))
    steps = (
        f"(VALUES (0, 1), (-1, 1), (1, 1), (-1, {side}), (1, {side}), (-1, {side**2}), (1, {side**2})) s(way, stride)"
    )
    session.load(tables.Table("sources", side**3, {"i int4": "i", "value float8": "1 + i % 7"}))
    session.db.execute("DROP TABLE IF EXISTS poisson; CREATE UNLOGGED TABLE poisson (i int4, j int4, value float8)")

    def insert(planes: NDArray[Any]) -> None:
        with session.cluster.connect() as db:
            db.execute(f"""
                INSERT INTO poisson SELECT i, i + way * stride, CASE way WHEN 0 THEN 6 ELSE -1 END
                FROM generate_series({planes[0] * side**2}, {(planes[-1] + 1) * side**2 - 1}) i, {steps}
                WHERE i / stride % {side} + way BETWEEN 0 AND {side - 1}""")

    loaders = min(os.cpu_count() or 1, 16, side)
    with ThreadPoolExecutor(loaders) as pool:
        list(pool.map(insert, np.array_split(np.arange(side), loaders)))
    session.db.execute("VACUUM ANALYZE poisson")
    return side


def conjugate_gradient(session: Session) -> None:
    """an iteration of conjugate gradients on a 3-D Poisson matrix with 2 M unknowns"""
    side = session.prepare("poisson", lambda: load_poisson(session))
    session.use_workers("poisson", session.workers)
    # The difference between two counts leaves out loading and returning rows, which CuPy does not do.
    few, many = (100, 4100) if session.on_gpu else (10, 110)
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    matrix, b = sparse.kronsum(sparse.kronsum(line, line), line).tocsr(), 1.0 + np.arange(side**3) % 7

    def for_one(label: str, timings: list[Timing]) -> Timing:
        seconds = (timings[1].seconds - timings[0].seconds) / (many - few)
        session.report.line(f"{label}, for an iteration", f"{seconds * 1e6:,.1f} us")
        return Timing(seconds, [])

    call = "kappa.conjugate_gradient(kappa.table('poisson'), kappa.table('sources'), 0, {})"
    sql = "SELECT min(iterations), sum(value * (1 + i % 7)) FROM " + call
    runs = [time_rounded(session, f"kappa, {count} iterations", sql.format(count)) for count in (few, many)]
    require_close("iterations", [answer[0][0] for _, answer in runs], [few, many], 0)
    ours = for_one("kappa", [timing for timing, _ in runs])

    if cupy := client.load_cupy(session):
        import cupyx.scipy.sparse.linalg

        solver, matrix, b = cupyx.scipy.sparse.linalg.cg, cupyx.scipy.sparse.csr_matrix(matrix), cupy.asarray(b)
    else:
        solver = cg

    def solve(count: int) -> Rows:
        x, iterations = solver(matrix, b, None, **{relative_tolerance(solver): 0}, atol=0, maxiter=count)
        return [(iterations, float(x @ b))]

    solve(1)  # compiles
    theirs = [timed(lambda count=count: solve(count)) for count in (few, many)]  # type: ignore[misc]
    for (_, answer), timing in zip(runs, theirs, strict=True):
        require_close("answer", answer, timing.rows, 1e-8 * np.abs(timing.rows))
    if cupy:
        session.report.within("CuPy", ours, for_one("CuPy", theirs), at_most=1.1)
    else:
        session.report.skip("time relative to CuPy", "needs a GPU and CuPy")
    session.drop("poisson")
    session.drop("sources")


def relative_tolerance(solver: Any) -> str:
    """CuPy renamed this argument."""
    return "rtol" if "rtol" in inspect.signature(solver).parameters else "tol"


def asian(session: Session) -> None:
    """Asian options by Monte Carlo, about 1 s of GPU work"""

    def query(options: int) -> str:
        call = "kappa.asian_option(true, 100, 80 + i % 40, 1, 0.05, 0.3, observations => 252, paths => 65536)"
        return f"SELECT sum(({call}).price) FROM generate_series(1, {options}) i"

    def time_options(label: str, options: int) -> Timing:
        session.kappa_node(query(2))
        session.query(query(2))  # under `off`, the call may get another program
        timing = session.report.time(f"{label}, {options:,} options", timed(lambda: session.query(query(options))))
        return Timing(timing.seconds / options, timing.rows)

    sample = 32 if session.on_gpu else 1
    session.db.execute("SET kappa.device = cpu")
    on_cpu = time_options("the CPU device", sample)
    if not session.on_gpu:
        session.report.skip("speed-up over the CPU device", "needs a GPU")
        return
    session.db.execute("RESET kappa.device")
    check(session.query(query(sample)), on_cpu.rows)
    trial = once(lambda: session.query(query(512)))
    ours = time_options("the GPU", round(512 / trial.seconds))
    session.report.faster("the CPU device, for an option", ours, on_cpu, at_least=50)
