"""Modules: how they are found, what depends on them, and what is refused."""

import pytest

from support import assert_batched_same, create_points, define, fails, rows, value


def module(db, name, source):
    define(db, f"{name}() RETURNS kappa.module", source)


def scale(db, factor, name="scale"):
    module(db, name, f"__device__ double scaled(double x) {{ return {factor} * x; }}")


def caller(db, include="scale", name="f"):
    define(db, f"{name}(x float8) RETURNS float8", f'#include "{include}"\n#pragma kappa row\nreturn scaled(x);')


@pytest.fixture
def other_schema(db):
    name = value(db, "SELECT current_schema()") + "_other"
    db.execute(f"CREATE SCHEMA {name}")
    yield name
    db.execute(f"DROP SCHEMA {name} CASCADE")


def test_replacing_a_module_recompiles_its_users_everywhere(db, connect):
    scale(db, 2)
    module(db, "middle", '#include "scale"')
    caller(db, "middle")
    create_points(db, 10)
    other = connect()
    other.execute("PREPARE folded AS SELECT f(1); PREPARE batched AS SELECT f(x) FROM points")
    for factor in [2, 3]:
        scale(db, factor)
        assert value(other, "EXECUTE folded") == factor
        assert_batched_same(other, "EXECUTE batched", f"SELECT {factor} * x FROM points")


def test_module_reached_twice_is_included_once(db):
    scale(db, 2)
    module(db, "middle", '#include "scale"')
    define(
        db, "f(x float8) RETURNS float8", '#include "scale"\n#include "middle"\n#pragma kappa row\nreturn scaled(x);'
    )
    assert value(db, "SELECT f(4)") == 8
    assert "return 2 * x;" in value(db, "SELECT kappa.source('f(float8)')")


def test_host_body_launches_a_kernel_of_a_module(db):
    module(db, "kernels", "__global__ void negate(const double *x, double *out) { out[blockIdx.x] = -x[blockIdx.x]; }")
    define(db, "f(x float8) RETURNS float8", '#include "kernels"\n#pragma kappa host\nnegate<<<rows, 1>>>(x, result);')
    create_points(db, 100)
    assert_batched_same(db, "SELECT f(x) FROM points", "SELECT -x FROM points")


def test_lookup_ignores_search_path(db, other_schema):
    home = value(db, "SELECT current_schema()")
    scale(db, 3, f"{other_schema}.scale")
    db.execute(f"SET search_path = {other_schema}, {home}")
    with fails("42704", "scale"):
        caller(db, name=f"{home}.f")
    scale(db, 2, f"{home}.scale")
    caller(db, name=f"{home}.f")
    caller(db, f"{other_schema}.scale", f"{home}.g")
    assert rows(db, "SELECT f(1), g(1)") == [(2, 3)]


@pytest.mark.parametrize("checked", ["on", "off"])
def test_module_in_use_stays(db, other_schema, checked):
    db.execute(f"SET check_function_bodies = {checked}")
    scale(db, 2)
    caller(db)
    for command in ["DROP FUNCTION scale()", "ALTER FUNCTION scale() RENAME TO s"]:
        with fails("2BP01", "scale"):
            db.execute(command)
    with fails("2BP01", "scale"):
        db.execute(f"ALTER FUNCTION scale() SET SCHEMA {other_schema}")

    define(db, "f(x float8) RETURNS float8", "return 2 * x + 1;")  # which ends the dependency
    db.execute("ALTER FUNCTION scale() RENAME TO unused; DROP FUNCTION unused")
    assert value(db, "SELECT f(1)") == 3


def test_includes_keep_their_meaning(db, other_schema):
    scale(db, 2)
    caller(db)
    with fails("2BP01", "scale", hint=True):
        db.execute(f"ALTER FUNCTION f SET SCHEMA {other_schema}")
    db.execute("ALTER FUNCTION f RENAME TO g; ALTER FUNCTION scale() STABLE")

    scale(db, 3, f"{other_schema}.scale")
    caller(db, f"{other_schema}.scale")
    with fails("2BP01", "scale", hint=True):
        db.execute(f"ALTER SCHEMA {other_schema} RENAME TO elsewhere")
    db.execute(f"ALTER FUNCTION f SET SCHEMA {other_schema}")
    assert rows(db, f"SELECT g(1), {other_schema}.f(1)") == [(2, 3)]


def test_dump_restores_modules_before_their_users(cluster, db):
    schema = value(db, "SELECT current_schema()")
    scale(db, 2, "z_last_by_name")
    caller(db, "z_last_by_name")
    dump = cluster.run("pg_dump", "--schema", schema, "postgres").stdout
    db.execute(f"DROP SCHEMA {schema} CASCADE")
    restore = cluster.psql(dump)
    assert restore.returncode == 0, restore.stderr
    assert value(db, "SELECT f(1)") == 2
    with fails("2BP01"):
        db.execute("DROP FUNCTION z_last_by_name")


def test_unknown_module(db):
    with fails("42704", "nowhere", line=2, hint=True):
        define(db, "f(x float8) RETURNS float8", '\n#include "nowhere"\n#pragma kappa row\nreturn x;')


def test_cycles_are_refused(db):
    scale(db, 2)
    module(db, "middle", '#include "scale"')
    for included in ["scale", "middle"]:
        with fails("42P19", "scale", line=2):
            module(db, "scale", f'\n#include "{included}"')


def test_error_in_a_module_names_it(db):
    db.execute("SET check_function_bodies = off")
    module(db, "scale", "\n\n__device__ double scaled(double x) { return oops; }")
    db.execute("RESET check_function_bodies")
    with fails("42601", "oops", "scale", line=3):
        caller(db)


def test_include_depth_is_limited(db):
    db.execute("SET check_function_bodies = off")  # saves a compilation for each module
    scale(db, 2, "level1")
    for depth in range(2, 16):
        module(db, f"level{depth}", f'#include "level{depth - 1}"')
    caller(db, "level15")
    assert value(db, "SELECT f(1)") == 2
    with fails("54000", "16"):
        for depth in range(16, 19):
            module(db, f"level{depth}", f'#include "level{depth - 1}"')
        caller(db, "level18")
        db.execute("SELECT f(1)")
