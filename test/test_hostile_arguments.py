"""The ready-made functions answer or refuse whatever SQL can give them, and the engine lives on.

KAPPA_EXAMPLES=500 makes a long run of all of them, and KAPPA_SEED=1000 starts from another seed. A host body takes
seconds to compile, so a run without KAPPA_EXAMPLES takes the one that its seed picks.
"""

import os
import random
import re

import psycopg
import pytest

from analytics_support import refused
from harness import REPO
from soak.processes import total
from support import assert_close, text_rows

EXAMPLES = int(os.environ.get("KAPPA_EXAMPLES", "10"))
SEED = int(os.environ.get("KAPPA_SEED", "0"))

FLOATS = ["0", "-0", "-1", "1", "5e-324", "1e-300", "1e-30", "1e30", "1e99", "1e154", "1e299", "1.7e308", "-1.7e308"]
FLOATS += ["NaN", "Infinity", "-Infinity", "2147483648", "0.9999999999999999"]
COUNTS = [-(2**31), -1, 0, 1, 2, 3, 15, 16, 17, 31, 32, 33, 255, 256, 257, 2000, 2001]
INTS = [*COUNTS, 10000, 10001, 65536, 2**30, 2**31 - 2, 2**31 - 1]
TEXTS = ["''", "'l'", "'l22'", "'cosine'", "'inner_product'", "repeat('é', 33)", "repeat('😀a', 2048)"]
TEXTS += ["repeat('x', 4096)", "repeat('y', 4097)", "repeat('é', 4097)", "repeat('z', 70000)"]
SHAPES = [[1], [2], [3], [17], [1001], [1, 1], [1, 3], [3, 1], [2, 2], [3, 3], [9, 3], [3, 35], [2, 1, 3], [1] * 6]
ROW_COUNTS = [0, 1, 2, 3, 15, 16, 17, 65, 257, 513]


class Arguments:
    """Writes a call's arguments. Each is sound, or with the odds `malice` hostile."""

    def __init__(self, seed, malice):
        self.random = random.Random(seed)
        self.malice = malice

    def strikes(self):
        return self.random.random() < self.malice

    def pick(self, sound, hostile):
        return self.random.choice(hostile) if self.strikes() else sound

    def real(self, sound):
        return self.pick(sound, [*(f"'{x}'" for x in FLOATS), "NULL"])

    def float8(self, *sound):
        return ", ".join(f"({self.real(x)})::float8" for x in sound)

    def int4(self, sound, hostile=INTS):
        return f"({self.pick(sound, [*hostile, 'NULL'])})::int4"

    def int8(self, sound):
        return f"({self.pick(sound, [-(2**63), -1, 2**63 - 1, 'NULL'])})::int8"

    def text(self, sound):
        return self.pick(sound, [*TEXTS, "NULL"])

    def array(self, sound, element="1"):
        shape = self.random.choice(SHAPES)
        bounds = [self.random.choice([1, -5, 2**31 - 2000]) for _ in shape]
        filled = f"array_fill(({self.real(element)})::float8, ARRAY{shape}, ARRAY{bounds})"
        return self.pick(f"({sound})::float8[]", [filled] * 6 + ["'{}'::float8[]", "NULL::float8[]"])

    def column(self, sound, hostile):
        """An expression of the row number g, with a hostile value in one row, in some or in all."""
        rows = self.random.choice(["g = 1", "g = 2", "g % 3 = 0", "g > 16", "true"])
        return sound if hostile == sound else f"CASE WHEN {rows} THEN {hostile} ELSE {sound} END"

    def floats(self, sound):
        return self.column(f"({sound})::float8", self.float8(sound))

    def ints(self, sound):
        return self.column(f"({sound})::int4", self.int4(sound))

    def vectors(self):
        sound = "ARRAY[g % 7, g * g % 11, sin(g)]"
        return self.column(f"({sound})::float8[]", self.array(sound, "g"))

    def outlines(self):
        sound = "ARRAY[point(0, 0), point(g, 0), point(0, g)]"
        hostile = ["'{}'", "ARRAY[point(0, 0)]", "array_fill(point(0, 0), '{2, 2}')", "ARRAY[NULL::point]", "NULL"]
        hostile += [f"ARRAY[point(0, 0), point(g, '{x}'), point('{x}', g)]" for x in self.random.sample(FLOATS, 5)]
        return self.column(sound, self.pick(sound, hostile))

    def rows(self, count):
        return f"generate_series(1, {self.pick(count, ROW_COUNTS)}) g"

    def table(self, columns, count=40, partitions=True):
        key = self.pick("", [", 'g'", ", 'third'"]) if partitions else ""
        return f"kappa.query($q$ SELECT g, g % 3 AS third, {columns} FROM {self.rows(count)} $q${key})"

    def stored(self, columns, count):
        """Keeps the columns' expressions out of the kernel, whose shape then stays the same."""
        return f"WITH t AS MATERIALIZED (SELECT {columns} FROM {self.rows(count)})"

    def option(self):
        return f"{self.pick('false', ['true'])}, {self.float8(42, 40, 0.5, 0.1, 0.2, 0)}"

    def state(self, kind):
        fields = f"{self.int8(2)}, {self.float8(1, 0.5, 0.5, 0, 0.125, 1)}" if kind == "moments" else self.float8(1, 2)
        return f"ROW({fields})::kappa.{kind}_state"

    def over(self, function, *options):
        """The rows of a window function, whose input may start with many NULLs."""
        x = self.column(self.floats("10 + sin(g)"), self.pick("1", ["NULL"]))
        source = self.stored(f"g, g % {self.pick(1, [2, 1000])} AS part, {x} AS x", 5000)
        return (
            f"{source} SELECT kappa.{function}({', '.join(['x', *options])}) OVER (PARTITION BY part ORDER BY g) FROM t"
        )

    def aggregate(self, kind):
        state, other = self.state(kind), self.state(kind)
        return f"""{self.stored(self.floats("g") + " AS x", 40)}
                   SELECT kappa.{kind}(x), kappa.{kind}_add({state}, {self.float8(3)}),
                          kappa.{kind}_final(kappa.{kind}_merge({state}, {other})) FROM t"""

    def regression(self):
        return self.table(f"{self.floats('g % 2')} AS y, {self.vectors()} AS x")


def call(function, *arguments):
    return f"SELECT * FROM kappa.{function}({', '.join(arguments)})"


# Counts of iterations and paths stay small here. test_cancel_ready_made.py has the large ones.
DEVICE_BODIES = {
    "american_option": lambda a: call("american_option", a.option(), a.int4(20)),
    "black_scholes": lambda a: call("black_scholes", a.option()),
    "drawdown": lambda a: a.over("drawdown"),
    "ema": lambda a: a.over("ema", a.float8(0.5)),
    "greeks": lambda a: call("greeks", a.option()),
    "haversine": lambda a: call("haversine", a.float8(51, 0, 48, 2, 6371)),
    "histogram": lambda a: call(
        "histogram", a.table(f"{a.floats('g')} AS x"), a.int4(5), a.random.choice([a.float8(3, 30), "NULL, NULL"])
    ),
    "implied_volatility": lambda a: call("implied_volatility", a.option()),
    "jacobi": lambda a: call(
        "jacobi", a.array(f"ARRAY[[0, {a.float8(8)}, 0], [0, 0, 0], [0, 4, 0]]"), a.float8(1e-3), a.int4(99, COUNTS)
    ),
    "kalman": lambda a: a.over("kalman", a.float8(1, 2)),
    "levenshtein": lambda a: call("levenshtein", a.text("repeat('kitten', 700)"), a.text("'sitting'")),
    "log_sum_exp": lambda a: a.aggregate("log_sum_exp"),
    "moments": lambda a: a.aggregate("moments"),
    "rolling_zscore": lambda a: a.over("rolling_zscore", a.int4(5)),
}
HOST_BODIES = {
    "conjugate_gradient": lambda a: call(
        "conjugate_gradient",
        a.table(f"{a.ints('g')} AS i, {a.ints('g')} AS j, {a.floats('g')} AS value"),
        a.table(f"{a.ints('g')} AS i, {a.floats('1')} AS value", partitions=False),
        a.float8(1e-10),
        a.int4(99, COUNTS),
    ),
    "asian_option": lambda a: call("asian_option", a.option(), a.int4(4, COUNTS), a.int4(300, COUNTS), a.int8(1)),
    "kmeans": lambda a: call(
        "kmeans",
        a.table(f"{a.vectors()} AS x"),
        a.int4(3),
        a.int8(1),
        a.pick("NULL", [a.array("ARRAY[[1, 2, 3], [4, 5, 6], [0, 0, 0]]")]),
        a.int4(9, COUNTS),
        a.float8(1e-6),
    ),
    "knn": lambda a: call(
        "knn",
        a.table(f"{a.int8('g')} AS id, {a.vectors()} AS x"),
        a.table(f"{a.int8('g')} AS id, {a.vectors()} AS x", 5, partitions=False),
        a.int4(3, [*COUNTS, 2**31 - 1]),
        a.text("'l2'"),
    ),
    "linear_regression": lambda a: call("linear_regression", a.regression()),
    "logistic_regression": lambda a: call("logistic_regression", a.regression(), a.float8(0), a.int4(20, COUNTS)),
    "matmul": lambda a: call("matmul", a.array("ARRAY[[1, 2, 3], [4, 5, 6]]"), a.array("ARRAY[1, 2, 3]")),
    "point_in_polygon": lambda a: call(
        "point_in_polygon",
        a.table(f"g::int8 AS id, {a.floats('g % 5')} AS x, {a.floats('g % 3')} AS y"),
        a.table(f"g::int8 AS id, {a.outlines()} AS vertices", 9, partitions=False),
    ),
}
GPU_BODIES = {
    "power_spectrum": lambda a: call("power_spectrum", a.table(f"{a.floats('g')} AS t, {a.floats('sin(g)')} AS y")),
}
CALLS = DEVICE_BODIES | HOST_BODIES | GPU_BODIES
# These take most of the indexes that come from arguments and data.
QUICK = ["histogram", "jacobi", "levenshtein", "rolling_zscore"]
NAMES = CALLS if "KAPPA_EXAMPLES" in os.environ else [*QUICK, list(HOST_BODIES)[SEED % len(HOST_BODIES)]]


def test_every_function_has_its_arguments():
    assert set(CALLS) == {file.stem for file in REPO.glob("kernels/analytics/[a-z]*.sql")}


@pytest.mark.timeout(120 + 5 * EXAMPLES)
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.gpu_only] * (n in GPU_BODIES)) for n in NAMES])
def test_answers_or_refuses(db, name):
    restarts = total(db, "restarts")
    sound = CALLS[name](Arguments(0, malice=0))
    db.execute(f"CREATE TABLE before AS SELECT s::text AS answer FROM ({sound}) s")
    assert text_rows(db, "TABLE before")
    db.execute("SET statement_timeout = '5s'")
    outcomes = set()
    for seed in range(SEED, SEED + 6 * EXAMPLES):
        query = CALLS[name](Arguments(seed, malice=[0.1, 0.25, 0.5][seed % 3]))
        try:
            db.execute(query)
            outcomes.add("answer")
        except psycopg.Error as error:
            # A bad value, a lack of memory, a limit, or the timeout.
            assert re.match("22|53200|54|57014", error.sqlstate or ""), f"{error.sqlstate} {error} in {query}"
            assert error.sqlstate != "22023" or error.diag.message_hint, f"no hint with {error} in {query}"
            outcomes.add("refusal")
    assert outcomes == {"answer", "refusal"}
    assert total(db, "restarts") == restarts
    # Sums whose order varies can differ in their last digits.
    numbers = (
        r"SELECT n[1]::float8 FROM ({}) t(answer), regexp_matches(answer, '-?\d[\d.]*(?:e.\d+)?', 'g') n ORDER BY 1"
    )
    assert_close(db, numbers.format(f"SELECT s::text FROM ({sound}) s"), numbers.format("TABLE before"), 1e-6)


@pytest.mark.skipif("KAPPA_EXAMPLES" not in os.environ, reason="compiles host bodies, so it needs KAPPA_EXAMPLES")
def test_sizes_that_would_hold_up_or_exhaust_the_engine(db):
    def vectors(count, length):
        rows = f"SELECT g::int8 AS id, array_fill(1::float8, '{{{length}}}') AS x FROM generate_series(1, {count}) g"
        return f"kappa.query($q$ {rows} $q$)"

    with refused("more than 65536 elements"):
        db.execute(call("knn", vectors(1, 65537), vectors(1, 65537), "1"))
    with refused("more than 65536 elements"):
        db.execute(call("kmeans", vectors(1, 65537), "1"))
    with refused("k times the length of x"):
        db.execute(call("kmeans", vectors(257, 65536), "257"))
