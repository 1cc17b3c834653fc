"""Text that compiles and does not do what it seems to: mistyped pragmas, reserved names, and habits from SQL."""

import pytest

from support import LENIENT, PURE, collect_notices, column, define, fails, line_of, rows, value

PLAIN = "f(x int4) RETURNS int4"
MODULE = "m() RETURNS kappa.module"  # scanned but not compiled, and so quick


@pytest.mark.parametrize(
    "pragma",
    [
        *("Kappa team(64)", "KAPPA TEAM(64)", "team(64)", "kapa team(64)", "cuda team(64)", "kappa_team(64)"),
        *("uniform(x)", "Kappa nullable(x)", "cuda", "unrol", "OMP parallel for"),
    ],
)
def test_unknown_pragmas_are_refused(db, pragma):
    with fails("42P13", pragma, line=2, hint=True):
        define(db, PLAIN, f"\r\n  # pragma {pragma}\r\nreturn x;")


def test_pragmas_in_a_module_or_an_operator(db):
    with fails("42P13", 'module "m"', "Kappa"):
        define(db, MODULE, "#pragma Kappa row")
    with fails("42P13", "_Pragma"):
        define(db, PLAIN, '_Pragma("kappa team(64)") return x;')


def test_compilers_pragmas_pass(db):
    source = """
        #pragma once
        #pragma nv_diag_suppress 177
        #pragma GCC diagnostic ignored "-Wunused"
        #pragma pack(push, 1)
        struct Tight { char c; int i; };
        #pragma pack(pop)
        #ifdef _MSC_VER
        #pragma warning(disable : 4244)
        #endif
        #pragma kappa row
        #pragma unroll
        for (int i = 0; i < 2; i++) x += sizeof(Tight);
        return x;
    """
    notices = collect_notices(db)
    define(db, PLAIN, source)
    assert value(db, "SELECT f(1)") == 11
    assert not any("unknown pragma" in notice for notice in notices)


def test_a_stored_slip_restores_and_a_mistyped_pragma_then_fails(db, connect):
    db.execute("SET check_function_bodies = off")
    define(db, PLAIN, "#pragma Kappa team(64)\nreturn x;")
    define(db, "g(x int4) RETURNS int4", "#pragma harmless\nreturn x;")
    db.execute("CREATE MATERIALIZED VIEW filled AS SELECT f(1)")
    schema, other = value(db, "SELECT current_schema()"), connect()
    assert value(other, f"SELECT {schema}.g(1)") == 1
    with fails("42P13", "Kappa team(64)"):
        other.execute(f"SELECT {schema}.f(1)")


def test_reserved_names_mean_the_parameters(db):
    notices = collect_notices(db)
    source = """
        #pragma kappa constant(dim3)
        #define TWICE (2 * kappa)
        #pragma kappa team
        int sized[dim3];
        result = team_size + TWICE + 1000 * sizeof(sized) + kappa::optional<int>().value_or(0);
        rows++;
    """
    define(db, "f(team_size int4, kappa int4, dim3 int4, OUT result int4, INOUT rows int4)", source)
    assert rows(db, "SELECT * FROM f(11, 100, 1, 5)") == [(4211, 6)]
    assert [notice.split()[0] for notice in notices] == ["team_size", "dim3"]
    with fails("22003"):
        db.execute("SELECT f(2147483000, 100, 1, 5)")


def test_a_window_argument_named_rows(db):
    source = """
        #pragma kappa uniform(rows)
        #pragma kappa team
        for (int64_t i = threadIdx.x; i < {count}; i += blockDim.x)
          if (i < {lag}) result.set_null(i); else result[i] = x[i - {lag}];
    """
    notices = collect_notices(db)
    query = "SELECT {}(i, 1) OVER (ORDER BY i) FROM generate_series(1, 3) i"
    for count, lag, notice_count in [("rows", "rows_", 0), ("x.size()", "rows", 1)]:
        define(db, "f(x int4, rows int4) RETURNS int4", source.format(count=count, lag=lag), "WINDOW IMMUTABLE")
        assert column(db, query.format("f")) == column(db, query.format("lag"))
        assert sum("hides" in notice for notice in notices) == notice_count


def test_a_host_argument_named_pass_and_a_column_named_rows(db):
    notices = collect_notices(db)
    source = "#pragma kappa input t(rows int8)\n#pragma kappa host per_chunk\nemit(pass + t.rows);"
    define(db, "f(t kappa.input, pass float8) RETURNS TABLE (v float8)", source)
    assert value(db, "SELECT * FROM f(kappa.query('SELECT 99 AS rows'), 50)") == 51
    assert [notice.split()[0] for notice in notices] == ["pass", "t.rows"]


@pytest.mark.parametrize(
    ("signature", "source", "word"),
    [
        ('f("M_E" float8) RETURNS float8', "return 2 * M_E;", "M_E_"),
        ('f("true" bool) RETURNS bool', "return true;", "true_"),
        ("f(result int4) RETURNS int4", "#pragma kappa host\nresult.copy_from(result);", "result_"),
        ("f(rows int4, rows_ int4) RETURNS int4", "return 0;", "both"),
        ('f("a b" int4, OUT a_b int4)', "", "both"),
        ("f(arg2 int4, int4) RETURNS int4", "return 0;", "both"),
        ("f(p twins) RETURNS int4", "return 0;", "both"),
        ("f(t kappa.input) RETURNS TABLE (v int4)", '#pragma kappa input t("a-b" int4, a_b int4)', "both"),
    ],
)
def test_names_that_cannot_work_are_refused(db, signature, source, word):
    db.execute('CREATE TYPE twins AS ("x y" int4, x_y int4)')
    with fails("42P13", word, hint=True):
        define(db, signature, source)


def test_nullable_argument_of_a_strict_function(db):
    notices = collect_notices(db)
    source = "#pragma kappa nullable(x)\n#pragma kappa row\nreturn x.value_or(7);"
    define(db, PLAIN, source, LENIENT)
    assert (value(db, "SELECT f(NULL)"), notices) == (7, [])
    define(db, PLAIN, source, PURE)
    assert notices == ['function "f" is STRICT, so its nullable argument "x" is never NULL']


@pytest.mark.parametrize(
    "statement",
    ["if (x = 0) y++;", "while (p->a[i] = -1.5) {}", "if ((x = 1) || (y == 2)) {}", "y = (x = 0) ? 1 : 2;"]
    + ["if (x = true && y) {}", "return !(x = 'a');", "assert(x = 3);"],
)
def test_assigning_a_literal_is_no_condition(db, statement):
    source = f"int y;\n{statement} // here"
    with fails("42P13", "==", line=line_of(source, "// here")):
        define(db, PLAIN, source)


SUSPECT = ["return x ^ 2;", "y = (a - b)^2 + c^3;", "y = 10 ^ n;", "if (a && x ^ 2 > 4) {}", "return x = 0;"]
SUSPECT += ["assert(x = y);", "return a = b;", "return (a = b);"]
SUSPECT += ["#define SQUARE(v) ((v) ^ 2)", "#if 0\nif (x = 0) {}\n#endif", "#ifdef OTHER\n#pragma other\n#endif"]
SOUND = ["y = a ^ b;", "y = x ^ 1;", "y = x ^ 0x2;", "y = x xor 2;", "x ^= 2;", "y = s[t ^ 2];", "y = (x ^ 5) & 3;"]
SOUND += ["y = threadIdx.x ^ 16;", "y = x >> 3 ^ 7;", "y = __shfl_sync(all, v, i ^ 4);", "y = x ^ 12345;", "// x ^ 2"]
SOUND += ["if (int y = 0) {}", "if (x = 0; y) {}", "while ((p = next(p))) {}", "for (x = 0; y;) {}", "if (x == 0) {}"]
SOUND += ["void g(int = 0);", "y = (x = 0);", "if (x >= 0 && x <= 1 && x != 2) {}", "return *this = y;"]


def test_notices_for_habits_from_sql_and_none_for_sound_code(db):
    notices = collect_notices(db)
    for text in SUSPECT + SOUND:
        notices.clear()
        define(db, MODULE, text)
        assert len(notices) == (text in SUSPECT), text
    define(db, PLAIN, "\nreturn x ^ 2;")
    assert notices[0] == 'function "f", line 2: ^ is exclusive or in C++, and not a power'
