"""kappa.predict over 10,000,000 cached rows of 32 features, against the libraries on arrays that they already hold."""

import functools
import importlib
import itertools
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import tables
from bench.measure import Failure, Rows, Timing, check, once, timed
from bench.session import Session

FULL_ROWS = 10_000_000
FEATURES, TREES, DEPTH = 32, 500, 8
LAYERS = (FEATURES, 128, 64, 1)
TRAINING_ROWS = 200_000
TOLERANCE = 1e-5  # the libraries add in float

# A feature is the square of a multiple of the row's number, modulo a prime. SQL and NumPy both get it exactly.
PRIME = 2**31 - 1
FACTORS = np.random.default_rng(1).integers(PRIME // 2, PRIME, FEATURES).tolist()
COLUMNS = {
    f"x{j} real": f"(i * {factor} % {PRIME}) * (i * {factor} % {PRIME}) % {PRIME} % 65536 / 16384::float8 - 2"
    for j, factor in enumerate(FACTORS)
}
MEAN = f"SELECT avg(kappa.predict('{{}}', ARRAY[{', '.join(f'x{j}' for j in range(FEATURES))}])) FROM scored"


def row_count(session: Session) -> int:
    return session.rows * FULL_ROWS // tables.FULL_ROWS


def load_library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


@functools.cache
def feature_rows(count: int) -> NDArray[np.float32]:
    x = np.empty((count, FEATURES), dtype=np.float32)

    def fill(first: int) -> None:
        multiples = np.outer(np.arange(first, min(first + 50_000, count)), FACTORS) % PRIME
        x[first : first + 50_000] = multiples * multiples % PRIME % 65536 / 16384 - 2

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(0, count, 50_000)))
    return x


def train(count: int, threads: int | None = None) -> Any:
    """None without XGBoost. The target is noisy enough for the trees to grow full."""
    if not (xgboost := load_library("xgboost")):
        return None
    x, threads = feature_rows(count)[:TRAINING_ROWS], threads or os.cpu_count()
    target = 10 + (np.sin(2 * x) * np.roll(x, 1, axis=1)).sum(axis=1) + 4 * x.sum(axis=1)
    settings = {"max_depth": DEPTH, "learning_rate": 0.02, "nthread": threads}
    booster = xgboost.train(settings, xgboost.DMatrix(x, target, nthread=threads), TREES)
    booster.set_param("nthread", os.cpu_count())
    return booster


def trained_booster(session: Session) -> Any:
    return session.prepare("booster", lambda: train(row_count(session)))


def random_trees() -> str:
    """Full trees in XGBoost's JSON, for a machine without it."""
    random = np.random.default_rng(2)
    splits, leaves = 2**DEPTH - 1, 2**DEPTH
    forest = [
        {
            "tree_param": {},
            "left_children": [*range(1, 2 * splits, 2), *[-1] * leaves],
            "right_children": [*range(2, 2 * splits + 1, 2), *[-1] * leaves],
            "split_indices": random.integers(0, FEATURES, splits + leaves).tolist(),
            "split_conditions": (random.integers(-128, 128, splits + leaves) / 128).tolist(),
            "default_left": [0] * (splits + leaves),
        }
        for _ in range(TREES)
    ]
    learner = {
        "learner_model_param": {"base_score": "100", "num_feature": str(FEATURES)},
        "objective": {"name": "reg:squarederror"},
        "gradient_booster": {"name": "gbtree", "model": {"trees": forest, "tree_info": [0] * TREES}},
    }
    return json.dumps({"learner": learner})


def trees_file(session: Session) -> bytes:
    booster = trained_booster(session)
    return bytes(booster.save_raw("json")) if booster else random_trees().encode()


def import_model(session: Session, name: str, file: bytes) -> None:
    session.db.execute("SELECT kappa.import_model(%s, %b, replace => true)", [name, file])


def load_scored(session: Session) -> str:
    return session.load(tables.Table("scored", row_count(session), COLUMNS))


@contextmanager
def cached_rows(session: Session) -> Iterator[None]:
    table = load_scored(session)
    session.use_workers(table, session.workers)
    with session.cacheable(table):
        session.query(f"SELECT kappa.cache('{table}')")
        yield


def time_model(session: Session, name: str, expected: Rows) -> Timing:
    sql = MEAN.format(name)
    if session.kappa_node(sql, "KappaPlan").get("Rows From Cache", 0) < row_count(session):
        raise Failure(f"the rows did not come from the cache:\n{session.explain(sql)}")
    return session.time_kappa("kappa", sql, expected, tolerance=TOLERANCE)


def time_xgboost(session: Session) -> Timing:
    booster, x = trained_booster(session), feature_rows(row_count(session))

    def warm_and_time() -> Timing:
        booster.inplace_predict(x[:TRAINING_ROWS])
        return timed(lambda: [(float(booster.inplace_predict(x).mean(dtype=np.float64)),)])

    return session.prepare("XGBoost's mean", warm_and_time)


def mean_of_trees(session: Session, name: str) -> Rows:
    """From XGBoost, or without it from PostgreSQL's own plan."""
    return time_xgboost(session).rows if trained_booster(session) else session.query(MEAN.format(name))


def first_model(session: Session) -> None:
    """importing 500 trees of depth 8, and their first mean over 10,000,000 cached rows, compiling included"""
    file = trees_file(session)
    with cached_rows(session), session.offloading():

        def store() -> Rows:
            import_model(session, "first", file)
            return []

        imported = session.report.time(f"importing {len(file) / 1e6:.1f} MB of JSON", once(store))
        first = session.report.time("the first prediction", once(lambda: session.query(MEAN.format("first"))))
    check(first.rows, mean_of_trees(session, "first"), TOLERANCE)
    session.report.takes("both together", imported.seconds + first.seconds, at_most_ms=2000)


def trees(session: Session) -> None:
    """500 trees of depth 8 over 10,000,000 cached rows, against XGBoost's inplace_predict on all cores"""
    import_model(session, "trees", trees_file(session))
    with cached_rows(session):
        if booster := trained_booster(session):
            theirs = time_xgboost(session)
            leaves = sum(tree.count("leaf=") for tree in booster.get_dump()) / TREES
            session.report.time("XGBoost", theirs, f"{os.cpu_count()} cores, {leaves:.0f} leaves a tree")
            session.report.faster("XGBoost", time_model(session, "trees", theirs.rows), theirs, at_least=30)
        else:
            time_model(session, "trees", mean_of_trees(session, "trees"))
            session.report.skip("speed-up over XGBoost", "needs xgboost; these trees are random")


def perceptron_file(layers: list[tuple[NDArray[np.float32], NDArray[np.float32]]]) -> bytes:
    """With the operators that skl2onnx writes for an MLPRegressor."""
    onnx = load_library("onnx")
    helper, operators, constants = onnx.helper, [], []
    for k, (weights, biases) in enumerate(layers):
        constants += [onnx.numpy_helper.from_array(weights, f"w{k}"), onnx.numpy_helper.from_array(biases, f"b{k}")]
        operators += [
            helper.make_node("MatMul", [f"x{k}", f"w{k}"], [f"product{k}"]),
            helper.make_node("Add", [f"product{k}", f"b{k}"], [f"sum{k}"]),
            helper.make_node("Relu" if k + 1 < len(layers) else "Identity", [f"sum{k}"], [f"x{k + 1}"]),
        ]
    rows, scores = (
        helper.make_tensor_value_info(f"x{k}", onnx.TensorProto.FLOAT, [None, LAYERS[k]]) for k in (0, len(layers))
    )
    graph = helper.make_graph(operators, "perceptron", [rows], [scores], constants)
    return bytes(helper.make_model(graph).SerializeToString())


@functools.cache
def perceptron_and_mean(count: int) -> tuple[list[tuple[NDArray[np.float32], NDArray[np.float32]]], Rows]:
    random = np.random.default_rng(3)
    layers = [
        (random.normal(0, inputs**-0.5, (inputs, units)).astype(np.float32), random.random(units, np.float32))
        for inputs, units in itertools.pairwise(LAYERS)
    ]
    layers[-1][1][0] = 10  # keeps the mean away from 0, since the tolerance is relative

    def total(rows: NDArray[Any]) -> float:
        for weights, biases in layers[:-1]:
            rows = np.maximum(rows @ weights + biases, 0)
        return float((rows @ layers[-1][0] + layers[-1][1]).sum(dtype=np.float64))

    return layers, [(sum(map(total, np.array_split(feature_rows(count), 1 + count // 20_000))) / count,)]


def perceptron(session: Session) -> None:
    """a 32-128-64-1 perceptron over 10,000,000 cached rows, against PyTorch on arrays on the GPU"""
    if not load_library("onnx"):
        session.report.skip("time relative to PyTorch", "needs onnx, to write the model")
        return
    x, (layers, expected) = feature_rows(row_count(session)), perceptron_and_mean(row_count(session))
    import_model(session, "perceptron", perceptron_file(layers))
    with cached_rows(session):
        ours = time_model(session, "perceptron", expected)
    if not session.on_gpu or not (torch := load_library("torch")):
        session.report.skip("time relative to PyTorch", "needs a GPU and PyTorch")
        return
    modules = []
    for weights, biases in layers:
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.from_numpy(weights.T.copy()), "bias": torch.from_numpy(biases)})
        modules += [linear, torch.nn.ReLU(inplace=True)]
    network, on_gpu = torch.nn.Sequential(*modules[:-1]).cuda(), torch.from_numpy(x).cuda()
    with torch.inference_mode():
        network(on_gpu)
        theirs = session.report.time("PyTorch", timed(lambda: [(network(on_gpu).mean(dtype=torch.float64).item(),)]))
    torch.cuda.empty_cache()
    check(theirs.rows, expected, TOLERANCE)
    session.report.within("PyTorch", ours, theirs, at_most=1.5)
