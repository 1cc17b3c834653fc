"""Any role's SQL becomes native code. Hostile names, values and sizes must leave the answers as PostgreSQL has them,
reach no source, and cost no engine.

KAPPA_EXAMPLES=500 makes a long run, and KAPPA_SEED=1000 starts from another seed. Each new shape is compiled, so a run
without KAPPA_EXAMPLES varies only names and values, and takes only the sizes that need no compiler.
"""

import os
import random
import time

import pytest

from offload_support import answer, assert_agree, assert_falls_back, assert_offloaded, device_plans, postgres_answer
from soak.processes import total
from support import assert_batched, configure, fails, value

EXAMPLES = int(os.environ.get("KAPPA_EXAMPLES", "10"))
SEED = int(os.environ.get("KAPPA_SEED", "0"))
long_run = pytest.mark.skipif("KAPPA_EXAMPLES" not in os.environ, reason="compiles a lot, so it needs KAPPA_EXAMPLES")
pytestmark = pytest.mark.timeout(300 + 5 * EXAMPLES)

# In most names and texts. It survives being made an identifier or being escaped, so a source that has one shows it.
MARK = "Zq7Zq"
PIECES = [
    '"',
    "'",
    "\\",
    "\\\n",
    "\n",
    "\r",
    "*/",
    "/*",
    "//",
    "??/",
    "??=",
    '\n#include "x"\n',
    "\n#error\n",
    ";}",
    "{",
]
PIECES += ["%s%n", 'R"(', "\\u0022", "<<<", "$$", "é", "😀", "\u202e", " ", "0", "\x01", "\x7f"]
WORDS = ["int", "class", "return", "asm", "NULL", "NAN", "__LINE__", "KAPPA_CPU", "threadIdx", "kappa", "kappa_main"]
WORDS += ["frame", "row", "place", "passes", "v0", "column0", "uniform0", "state", "moments_state"]
INTS = [0, 1, -1, 2, 3, 7, 2**15, 2**31 - 1, -(2**31)]
FLOATS = ["0", "-0", "1.5", "-2", "5e-324", "1e308", "-1e308", "NaN", "Infinity", "-Infinity"]
OFFSETS = [0, 1, 2, 15, 16, 17, 99, 100, 2**31 - 2, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62, -1, "NULL"]
ROLES = ["table", "id", "n", "x", "text", "mood", "pair", "alias", "window", "enum", "row", "field", "domain", "twice"]


def identifier(name):
    return '"' + name.replace('"', '""') + '"'


def literal(text):
    return "'" + text.replace("'", "''") + "'"


def hostile_text(rng):
    return "".join([*rng.choices(PIECES, k=rng.randrange(3)), MARK, *rng.choices(PIECES, k=rng.randrange(4))])


def hostile_names(rng):
    """A name for each role. Some fill all 63 bytes."""
    names = set()
    while len(names) < len(ROLES):
        name = rng.choice([rng.choice(WORDS), hostile_text(rng), hostile_text(rng), hostile_text(rng) + "é_" * 30])
        names.add(name.encode()[:63].decode(errors="ignore"))
    return dict(zip(ROLES, map(identifier, rng.sample(sorted(names), len(ROLES))), strict=True))


def create_objects(db, rng):
    """Creates a table whose every name is hostile, and returns the names and its texts. Its sums are exact."""
    names = hostile_names(rng)
    texts = ["''", *(literal(hostile_text(rng)) for _ in range(3)), f"repeat({literal(hostile_text(rng))}, 5000)"]
    script = """
        CREATE TYPE {enum} AS ENUM ({label}, '');
        CREATE TYPE {row} AS ({field} int2);
        CREATE DOMAIN {domain} AS int4;
        CREATE FUNCTION {schema}.{twice}({field} float8) RETURNS float8 IMMUTABLE RETURN $1 + $1;
        CREATE TABLE {table} ({id} int4, {n} {schema}.{domain}, {x} float8, {text} text, {mood} {schema}.{enum},
                              {pair} {schema}.{row});
        INSERT INTO {table}
        SELECT g, nullif(g % 5, 4), nullif(g % 9, 8) / 4.0, (ARRAY[{texts}])[g % 6],
               (enum_range(NULL::{schema}.{enum}))[g % 3], CASE WHEN g % 4 > 0 THEN ROW(g % 2)::{schema}.{row} END
        FROM generate_series(1, 100) g;
        ANALYZE {table}"""
    names["schema"] = value(db, "SELECT current_schema()")
    db.execute(script.format(**names, label=literal(MARK + rng.choice(PIECES)), texts=", ".join(texts)))
    return names, texts


def hostile_values(rng, texts):
    def listed(items):
        return ", ".join(rng.choices([*items, "NULL"], k=rng.choice([2, 3, 128])))

    return {
        "int": f"({rng.choice(INTS)})::int4",
        "float": f"'{rng.choice(FLOATS)}'::float8",
        "ints": listed(f"({i})::int4" for i in INTS),
        "string": rng.choice(texts),
        "strings": listed(texts),
        "start": f"({rng.choice(OFFSETS)})::int8 {rng.choice(['PRECEDING', 'PRECEDING', 'FOLLOWING'])}",
        "end": f"({rng.choice(OFFSETS)})::int8 FOLLOWING",
    }


PLAIN = {
    "groups": """SELECT {text} AS {alias}, {mood}, {pair}, count({pair}), max({schema}.{twice}({x}) * {float}),
                        sum({id} / {int}) FILTER (WHERE {text} IN ({strings}) OR {n} IN ({ints}) OR {text} = {string})
                 FROM {table} {alias} GROUP BY 1, 2, 3""",
    "frames": """SELECT {id}, {pair}, {mood}, {text}, sum({x}) OVER {window}, count({pair}) OVER {window} FROM {table}
                 WINDOW {window} AS (PARTITION BY {n} ORDER BY {id} ROWS BETWEEN {start} AND {end})""",
}


@pytest.fixture(autouse=True)
def _nothing_leaks_and_no_engine_ends(db, cluster):
    configure(db, offload="always")
    restarts, start = total(db, "restarts"), time.time()
    yield
    assert total(db, "restarts") == restarts
    # A build holds its sources.
    builds = [file for file in cluster.compile_cache.glob("*") if file.stat().st_mtime >= start]
    assert not [file for file in builds if MARK.encode() in file.read_bytes()]


def examples(db):
    """Yields what fills in a query: new names now and then, and new values each time."""
    for seed in range(SEED, SEED + EXAMPLES):
        rng = random.Random(seed)
        with db.transaction(force_rollback=True):
            names, texts = create_objects(db, rng)
            for _ in range(3):
                yield names | hostile_values(rng, texts)


def attempt(db, query, mode):
    with db.transaction(force_rollback=True):
        configure(db, offload=mode)
        return answer(db, query)


@pytest.mark.parametrize("shape", PLAIN)
def test_names_and_values_in_plain_sql(db, shape):
    ran = 0
    for words in examples(db):
        query = PLAIN[shape].format(**words)
        expected = attempt(db, query, "off")
        assert not (expected.error or "").startswith("42"), f"{expected.message} in {query}"
        assert_agree(attempt(db, query, "always"), expected, query)
        if not expected.error:
            plans = device_plans(db, query)
            assert plans and not [plan["Fallback"] for plan in plans if "Fallback" in plan], query
            ran += 1
    assert ran >= EXAMPLES / 2


def test_names_and_values_around_ready_made_calls(db):
    """The distance from the empty text is a text's length."""
    shape = """SELECT {id}, {pair}, {mood}, CASE WHEN {n} IN ({ints}) THEN {distance} / {int} END AS {alias}
               FROM {table} {alias} WHERE {distance} + {id} <> {int}"""
    for words in examples(db):
        query = shape.format(**words, distance=f"kappa.levenshtein({words['text']}, '')")
        assert_batched(db, query)
        expected = attempt(db, shape.format(**words, distance=f"length({words['text']})"), "off")
        assert_agree(attempt(db, query, "always"), expected, query)


@long_run
def test_a_type_with_the_name_of_a_ready_made_one(db):
    """Its one byte must not be read as the struct that the kernel defines."""
    db.execute("""
        CREATE TYPE moments_state AS (n bool);
        CREATE TABLE t AS SELECT g::float8 AS x, ROW(g % 2 = 0)::moments_state AS s FROM generate_series(1, 99) g""")
    shape = "SELECT s, count(s), {} FROM t GROUP BY 1"
    assert device_plans(db, shape.format("(kappa.moments(x)).n"), analyze=False)
    assert_agree(answer(db, shape.format("(kappa.moments(x)).n")), postgres_answer(db, shape.format("count(x)")), shape)


@pytest.fixture
def t(db):
    db.execute("CREATE TABLE t AS SELECT g AS a, repeat('x', g % 3) AS s FROM generate_series(0, 300) g; ANALYZE t")


def test_lists_as_parameters(db, t):
    db.execute("""SET plan_cache_mode = force_generic_plan;
        PREPARE p(int4[], text[]) AS SELECT count(*) FILTER (WHERE a = ANY($1) OR s <> ALL($2)) FROM t""")
    lists = ["NULL", "'{}'", "'{NULL}'", "'{{1, 2}, {3, NULL}}'", "'[-9:-8]={7, 8}'"]
    lists += [f"array_fill('0'::KIND, '{{{count}}}') || '5'::KIND" for count in (255, 256, 1000)]
    rng = random.Random(SEED)
    for _ in range(2 * EXAMPLES):
        texts = rng.choice([*lists, "ARRAY['', 'x']", "ARRAY[repeat('x', 40000), 'xx']"]).replace("KIND", "text")
        query = f"EXECUTE p({rng.choice(lists).replace('KIND', 'int4')}, {texts})"
        assert_offloaded(db, query)


def nested(form, depth, inner="a"):
    before, after = form.split("@")
    return before * depth + inner + after * depth


def terms(form, count, between=", "):
    return between.join(form.format(i) for i in range(count))


SIZES = {
    "operands": lambda n, a: f"SELECT max(greatest({terms(a + ' + {}', n)})) FROM t",
    "conditions": lambda n, a: f"SELECT count(*) FROM t WHERE {terms(a + ' % 400 = 2 * {}', n, ' OR ')}",
    "branches": lambda n, a: f"SELECT sum(CASE {terms('WHEN ' + a + ' < {0} THEN {0}', n, ' ')} END) FROM t",
    "nesting": lambda n, a: f"SELECT sum({nested('CASE WHEN a > 1 THEN @ END', n, a)}) FROM t",
    "keys": lambda n, a: f"SELECT sum({a}) FROM t GROUP BY {terms('a % (2 + {})', n)}",
    "chain": lambda n, a: f"SELECT sum({a}{' + a' * n}) FROM t",
    "aggregates": lambda n, a: f"SELECT {terms('max(' + a + ' + {})', n)} FROM t",
    "columns": lambda n, a: f"SELECT {terms('a + {}', n)}, sum({a}) OVER (ORDER BY a) FROM t",
    "windows": lambda n, a: f"SELECT {terms('sum(' + a + ' + {}) OVER w', n)} FROM t WINDOW w AS (ORDER BY a)",
    "sort keys": lambda n, a: f"SELECT sum({a}) OVER (ORDER BY {terms('a % (2 + {})', n)}) FROM t",
    "list": lambda n, a: f"SELECT count(*) FROM t WHERE {a} IN ({terms('{}', n)})",
}
TOO_LARGE = {"operands": 2800, "conditions": 1700, "branches": 2100, "nesting": 130, "keys": 65}
LARGEST = {"operands": 2700, "conditions": 1600, "branches": 2000, "nesting": 125, "keys": 64, "chain": 2000}
LARGEST |= {"aggregates": 500, "columns": 1600, "windows": 500, "sort keys": 16, "list": 128}
if "SANITIZE" in os.environ:
    LARGEST["chain"] = 500  # kappa's frames then reach max_stack_depth long before PostgreSQL's


@pytest.mark.parametrize("size", TOO_LARGE)
def test_too_large_for_a_kernel(db, t, size):
    db.execute("SET jit = off; SET statement_timeout = '5s'")
    assert_falls_back(db, SIZES[size](TOO_LARGE[size], "a"))


def test_too_large_with_a_ready_made_call(db, t):
    with fails("54001", "a kernel cannot have more than", hint=True):
        db.execute(SIZES["nesting"](TOO_LARGE["nesting"], "kappa.levenshtein(s, '')"))


@long_run
@pytest.mark.parametrize("size", LARGEST)
def test_largest(db, t, size):
    db.execute("SET jit = off")
    assert_offloaded(db, SIZES[size](LARGEST[size], "a"))


@long_run
@pytest.mark.parametrize("size", SIZES)
def test_any_size(db, t, size):
    db.execute("SET jit = off")
    rng = random.Random(f"{SEED} {size}")
    for count in (rng.choice([23, 24, 25, 47, 48, 49]), rng.choice([LARGEST[size] + 600, 3 * LARGEST[size]])):
        query = SIZES[size](count, "a")
        assert_agree(answer(db, query), postgres_answer(db, query), query[:200])
