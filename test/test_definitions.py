"""CREATE FUNCTION: what is refused and how it is explained; awkward sources and names that must work."""

import pytest

from support import PURE, collect_notices, define, fails, line_of, ordinary_role, rows, value

PLAIN = "f(x float8) RETURNS float8"
TABLE = "f(t kappa.input) RETURNS TABLE (total float8)"
INPUT = "#pragma kappa input t(x float8)\n"

# The error in each source is on the line that says "here".
COMPILE_ERRORS = {
    "bare body": (PLAIN, "return oops; // here", "oops"),
    "row body": (PLAIN, "\n/* two\nlines */\n#pragma kappa row\n\nreturn oops; // here\n", "oops"),
    "declarations": (PLAIN, "\n__device__ int g() { return oops; } // here\n#pragma kappa team\nreturn g();", "oops"),
    "crlf": (PLAIN, "\r\n#pragma kappa row\r\ndouble y = x;\r\nreturn oops; // here\r\n", "oops"),
    "after a launch": (
        TABLE,
        INPUT + "__global__ void k(int) {}\n#pragma kappa host\nk<<<1,\n  1>>>(\n  0);\nemit(oops); // here",
        "oops",
    ),
    "kernel of a host body": (
        TABLE,
        INPUT + "__global__ void k() {\n  oops(); // here\n}\n#pragma kappa host\nk<<<1, 1>>>();\nemit(0.0);",
        "oops",
    ),
    "wrong element type": (
        TABLE,
        INPUT + "__global__ void k(const float *) {}\n#pragma kappa host\nk<<<1, 1>>>(t.x); // here\nemit(0.0);",
        "float",
    ),
}


@pytest.mark.parametrize("case", COMPILE_ERRORS)
def test_compile_errors_name_the_line(db, case):
    signature, source, word = COMPILE_ERRORS[case]
    with fails("42601", word, line=line_of(source, "// here")) as error:
        define(db, signature, source)
    assert error.value.diag.message_detail


@pytest.mark.parametrize("source", ["double y = x;", "if (x > 0) return 1;", "return;"])
def test_body_must_return_a_value(db, source):
    with fails("42601", "return"):
        define(db, PLAIN, source)


def test_unchecked_body_fails_at_its_first_call(db):
    db.execute("SET check_function_bodies = off")
    define(db, PLAIN, "return oops; // here")
    with fails("42601", "oops", line=1):
        db.execute("SELECT f(1)")


@pytest.mark.parametrize(
    ("signature", "words"),
    [
        ("f(x numeric) RETURNS float8", ["numeric", "float8"]),
        ("f(x float8) RETURNS numeric", ["numeric", "float8"]),
        ("f(x jsonb) RETURNS float8", ["jsonb"]),
        ("f(x text[]) RETURNS float8", ["text"]),
        ("f(x anyelement) RETURNS float8", ["anyelement"]),
        ("f(x labelled) RETURNS float8", ["text"]),
    ],
)
def test_unsupported_types(db, signature, words):
    db.execute("CREATE TYPE labelled AS (label text, x float8)")
    with fails("0A000", *words, hint=True):
        define(db, signature, "return 0;")


def test_unsupported_input_column(db):
    with fails("0A000", "numeric", "float8", hint=True):
        define(db, TABLE, "#pragma kappa input t(x numeric)\n#pragma kappa row\nemit(0.0);")


@pytest.mark.parametrize(
    ("pragma", "word"),
    [
        ("turbo", "turbo"),
        ("nullable(nobody)", "nobody"),
        ("uniform(nobody)", "nobody"),
        ("constant(nobody)", "nobody"),
        ("input nobody(a int4)", "nobody"),
        ("nullable(x", "nullable"),
        ("options(--no-such-option)", "--no-such-option"),
        ("link(nothing)", "nothing"),
        ("team", "pragma"),  # a second body
    ],
)
def test_bad_pragmas(db, pragma, word):
    with fails("42P13", word, hint=True):
        define(db, PLAIN, f"#pragma kappa {pragma}\n#pragma kappa row\nreturn x;")


@pytest.mark.parametrize(
    ("signature", "source", "attributes"),
    [
        (PLAIN, "#pragma kappa team(0)\nreturn x;", PURE),
        (PLAIN, "#pragma kappa team(2048)\nreturn x;", PURE),
        (PLAIN, "#pragma kappa row\nreturn x;", "WINDOW"),
        (TABLE, INPUT + "#pragma kappa row\nemit(t.x);", "PARALLEL SAFE"),
        ("f(t kappa.input) RETURNS float8", INPUT + "#pragma kappa row\nreturn 0;", ""),
    ],
)
def test_wrong_shapes(db, signature, source, attributes):
    with fails("42P13", hint=True):
        define(db, signature, source, attributes)


def test_source_size_is_limited(db):
    with fails("54000"):
        define(db, PLAIN, "return x; //" + "-" * (1 << 20))


def test_crash_of_nvrtc_is_not_blamed_on_the_body(db, device):
    if device == "cpu" and not value(db, "SHOW kappa.cross_compile"):
        pytest.skip("needs the CUDA toolkit")
    with fails("58000", "NVRTC crashed", hint=True):
        define(db, PLAIN, f"return {'(' * 100_000}x{')' * 100_000};")
    define(db, PLAIN, "return x + 1;")
    assert value(db, "SELECT f(1)") == 2


def test_bom_crlf_tabs_and_unicode(db):
    source = (
        "\ufeff#pragma kappa uniform(x)\r\n// größe 大小\r\n#define TWICE(v) \\\r\n\t(2 * (v))\r\n"
        "\t#\tpragma\tkappa\trow\t// ½\r\n\treturn TWICE(x); // no newline follows"
    )
    define(db, PLAIN, source)
    assert value(db, "SELECT f(4)") == 8


def test_comments_and_strings_are_left_alone(db):
    source = r"""
        #pragma kappa input t(x float8)
        // #pragma kappa team   k<<<1, 1>>>(   it's
        /*
        #pragma kappa row
        #include "no_such_module"
        */
        __global__ void k(int *out) { *out = sizeof("}<<<") + ('}' == '"') + (1'000 << 1 >> 1); }
        #pragma kappa host
        kappa::buffer<int> out(1);
        k<<<(2 >> 1), 1 /* >>> */>>>(out);
        emit(out.get(0), "\"k<<<1, 1>>>(); // extern __shared__ int a[];", R"x(
#pragma kappa row
)")x");
    """
    define(db, "f(t kappa.input) RETURNS TABLE (number int4, quoted text, raw text)", source)
    assert rows(db, "SELECT * FROM f(kappa.query('SELECT 1 AS x'))") == [
        (1005, '"k<<<1, 1>>>(); // extern __shared__ int a[];', '\n#pragma kappa row\n)"')
    ]


def test_host_compiler_gets_past_device_declarations(db):
    source = """
        #include "cuda_runtime.h"
        #pragma kappa input t(x float8)
        #define DEVICE __device__ inline
        #define SETTER(name, v) __global__ void name(int *out, float) { out[0] += v; }
        struct Lane {
          int id;
          DEVICE Lane() : id{(int)threadIdx.x} {}
          DEVICE int operator()(int k) const { return id + k; }
          DEVICE int twice() const;
        };
        DEVICE int Lane::twice() const { return 2 * id + 10 * blockDim.x; }
        SETTER(hundred, 100)
        template <typename... Ts> __global__ void add(int *out, Ts... v) {
          out[0] += Lane()((v + ...)) + Lane().twice();
        }
        #pragma kappa host
        static int calls;
        kappa::buffer<int> out(1);
        hundred << <1, 1 >> > (out, 0);
        add<int, int><<<1, 1>>>(out, 1, 2);
        emit(out.get(0) + 1000 * ++calls);
    """
    define(db, TABLE, source)
    for _ in range(2):
        assert value(db, "SELECT * FROM f(kappa.query('SELECT 1 AS x'))") == 1113


def test_input_types_ignore_the_callers_search_path(db, connect):
    db.execute("CREATE TYPE pair AS (a int4, b int4)")
    define(db, TABLE, "#pragma kappa input t(p pair)\n#pragma kappa row\nemit(t.p.a + t.p.b);")
    schema = value(db, "SELECT current_schema()")
    other = connect()
    other.execute("SET search_path = ''; CREATE TYPE pg_temp.pair AS (c text)")
    assert value(other, f"SELECT * FROM {schema}.f(kappa.query('SELECT ROW(1, 2)::{schema}.pair AS p'))") == 3
    assert value(other, "SHOW search_path") == '""'


def test_reserved_and_mixed_case_names(db):
    db.execute('CREATE TYPE "Pair" AS (class int4, "Size" int4)')
    define(
        db,
        '"switch"(long int4, rows int4, result int4, "Mixed" int4, mixed int4, p "Pair") RETURNS int4',
        "Pair q = p; return long_ + 10 * rows_ + 100 * result_ + 1000 * Mixed + 10000 * mixed + q.class_ * q.Size;",
    )
    assert value(db, "SELECT switch(1, 2, 3, 4, 5, ROW(6, 100000))") == 654321


def test_quoted_input_columns(db):
    source = """
        #pragma kappa input t("Price" double precision, long int4, UNQUOTED int4)
        #pragma kappa row
        emit(t.Price + t.long_ + t.unquoted);
    """
    define(db, 'f(t kappa.input) RETURNS TABLE ("The Key" text, "a total" float8)', source)
    db.execute("""CREATE TABLE "A Table" AS SELECT 'k' "The Key", 1 "Price", 1000 price, 2 long, 4 unquoted""")
    assert rows(db, """SELECT * FROM f(kappa.table('"A Table"', '"The Key"'))""") == [("k", 7)]


def test_names_and_values_stay_out_of_the_code(db):
    name, argument = '"*/ ""\n#error name\n\\"', '"x) {\n#error argument\n"'
    source = "#pragma kappa constant(k)\n#pragma kappa row\nreturn k;"
    define(db, f"{name}({argument} int4, k float8) RETURNS float8", source)
    for number in ["NaN", "-Infinity", "1e-320"]:  # none is a C++ literal as SQL prints it, or an ordinary one
        assert value(db, f"SELECT {name}(0, '{number}')::text") == number


def test_source_shows_the_generated_code(db):
    define(db, PLAIN, "return 2 * x + 1;")
    before, body, after = value(db, "SELECT kappa.source('f(float8)')").partition("return 2 * x + 1;")
    assert body
    assert "double" in before + after


def test_only_superusers_create_and_grants_decide_who_calls(db):
    define(db, PLAIN, "return 2 * x + 1;")
    query = "SELECT f(x) FROM unnest(ARRAY[1::float8]) x"
    with ordinary_role(db) as role:
        db.execute(f"SET ROLE {role}")
        assert value(db, query) == 3
        with fails("42501"):
            define(db, "g(x float8) RETURNS float8", "return x;")
        db.execute(f"RESET ROLE; REVOKE EXECUTE ON FUNCTION f FROM PUBLIC; SET ROLE {role}")
        with fails("42501", "function f"):
            db.execute(query)


def test_notice_without_parallel_safe(db):
    notices = collect_notices(db)
    define(db, PLAIN, "return 2 * x + 1;")
    assert notices == []
    define(db, PLAIN, "return 2 * x + 1;", "IMMUTABLE STRICT")
    assert len(notices) == 1
    assert "parallel" in notices[0].lower()


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("source", "word"),
    [
        ("\n#include <cub/block/block_reduce.cuh> // here\n#pragma kappa row\nreturn x;", "cub"),
        ("\n#pragma kappa link(cublas) // here\n#pragma kappa host\nresult.copy_from(x);", "cublas"),
        ('int lane;\nasm("mov.u32 %0, %%laneid;" : "=r"(lane)); // here\nreturn lane;', "PTX"),
    ],
)
def test_gpu_only_features_say_so(db, source, word):
    with fails("0A000", "GPU", word, line=line_of(source, "// here"), hint=True):
        define(db, PLAIN, source)
        db.execute("SELECT f(1)")
