"""Integer division in a source fails as SQL's does, and the checks change the meaning of nothing else."""

import psycopg

from support import assert_batched_same, define, fails, line_of, rows, value

LOWEST4, LOWEST8 = -(2**31), -(2**63)

# Each way to divide, with the SQL that it must equal.
WAYS = [
    ("return (int)a / (int)b;", "a::int4 / b::int4"),
    ("return (int)a % (int)b;", "a::int4 % b::int4"),
    ("return a/b;", "a / b"),
    ("return a % b;", "a % b"),
    ("a /= 2 - 2 + b; return a;", "a / b"),
    ("a %= b; return a;", "a % b"),
    ("return helper(a, b);", "a / b"),
    ("return OVER(a, b);", "a / b"),
    ("return [=] { return a / *&b; }();", "a / b"),
    ("{ volatile int64_t v = a; v /= b; return v; }", "a / b"),
    ("{ Bits s = {5}; s.low /= b; return s.low; }", "(5 / b) & 15"),
    ("{ Tight s = {1, 47}; s.n %= b; return s.n; }", "47 % b"),
    ("return a / Count{b};", "a / b"),
    ("return (uint64_t)7 / (uint64_t)(b * b);", "7 / (b * b)"),
    ("return a / 0;", "a / 0"),
]
DIVIDES = (
    """
    #define OVER(x, y) ((x) / (y))
    struct Bits { unsigned low : 4; };
    struct __attribute__((packed)) Tight { char c; int64_t n; };
    struct Count { int64_t n; __device__ operator int64_t() const { return n; } };
    template <class T> __device__ T helper(T x, T y) { return x / y; }
    #pragma kappa row
    """
    + "".join(f"if (way == {way}) {{ {code} }}\n" for way, (code, _) in enumerate(WAYS))
    + "return 0;"
)


def outcome(db, query, *parameters):
    try:
        return value(db, query, parameters)
    except psycopg.Error as error:
        return error.sqlstate


def test_every_way_to_divide_equals_sql(db):
    define(db, "divides(way int4, a int8, b int8) RETURNS int8", DIVIDES)
    for way, (code, sql) in enumerate(WAYS):
        lowest = LOWEST4 if "int4" in sql else LOWEST8
        for a, b in [(47, 5), (-47, 5), (47, -5), (1, 0), (0, 0), (lowest, -1), (lowest + 1, -1), (lowest, 1)]:
            expected = outcome(db, f"SELECT {sql.replace('%', '%%')} FROM (SELECT %s::int8, %s::int8) t(a, b)", a, b)
            assert outcome(db, "SELECT divides(%s, %s, %s)", way, a, b) == expected, (code, a, b)


def test_the_error_names_the_function_and_line(db):
    define(db, "divides(way int4, a int8, b int8) RETURNS int8", DIVIDES)
    with fails("22012", "division by zero", f"function divides at line {line_of(DIVIDES, 'x / y')}.", hint=True):
        db.execute("SELECT divides(6, 1, 0)")
    with fails("22003", "out of range", "function divides", hint=True):
        db.execute(f"SELECT divides(0, {LOWEST4}, -1)")
    with fails("22012", "function divides"):
        db.execute("SELECT divides(2, 1, i - 900) + 1 FROM generate_series(1, 1000) i")
    assert_batched_same(
        db,
        "SELECT divides(2, 1000, i) + 1 FROM generate_series(-9, 9) i WHERE i <> 0",
        "SELECT 1000 / i + 1 FROM generate_series(-9, 9) i WHERE i <> 0",
    )


def test_host_bodies_and_their_kernels(db):
    source = """
        #ifdef KAPPA_HOST
        #include <chrono>
        #include <complex>
        #endif
        #pragma kappa uniform(on_host, in_kernel)
        #define UP(a, b) (((a) + (b) - 1) / (b))
        template <int N, int M> __global__ void k(int *out, int by, int (*)[UP(N, M)], int (*)[N / M]) {
          out[threadIdx.x] = UP(N, M) % by; // kernel
        }
        #pragma kappa host
        int threads = 64 / on_host; // host
        k<40, 2><<<rows / rows, threads / threads>>>(result, in_kernel, nullptr, nullptr);
        if ((std::chrono::seconds(8) / on_host).count() != 4 || (std::complex<double>(1, 2) / 2.0).imag() != 1)
          kappa::raise("a library's operator went wrong");
    """
    define(db, "f(on_host int4, in_kernel int4) RETURNS int4", source)
    assert value(db, "SELECT f(2, 7)") == 6
    with fails("22012", f"function f at line {line_of(source, '// host')}."):
        db.execute("SELECT f(0, 7)")
    with fails("22012", f"function f at line {line_of(source, '// kernel')}."):
        db.execute("SELECT f(2, 0)")


UNCHANGED = r"""
    #define N 64
    #define M 8
    #define TILES (N / M)
    #define SUM 2 + 2
    #define NAME(x) #x
    #define APPLY(op) n op 2
    #define DEFINE(name, code) __device__ int name(int x, int y) { return code; }
    #if TILES == 4
    #error wrong branch
    #elif TILES % M == 0
    constexpr int tiles = TILES;
    #endif
    enum { HALF = N / M / 2 };
    template <int A, int B> struct Box { static constexpr int size = A / B; };
    template <int A, int B> __device__ Box<A / B, 1> boxed();
    template <int A, int B> __device__ Box<A / B, 1> boxed() { return {}; }
    #define OVER(a, b) ((a) / (b))
    template <int A, int B> __device__ Box<OVER(A, B), 1> again(Box<TILES, B>);
    template <int A, int B> __device__ Box<OVER(A, B), 1> again(Box<TILES, B>) { return {}; }
    template <class... T> __device__ int folded(T... v) { return (... / v); }
    struct Dual { double v; __device__ Dual(double v) : v(v) {} };
    __device__ Dual operator/(Dual a, Dual b) { return a.v / b.v; }
    __device__ float2 operator/(float2 a, float b) { return {a.x / b, a.y / b}; }
    template <class T> struct Pair { T x; __device__ Pair &operator/=(T by) { x /= by; return *this; } };
    template <class T> __device__ Pair<T> operator/(Pair<T> a, T b) { return {a.x / b}; }
    struct Any { double x; template <class S> __device__ Any operator/(S by) const { return {x / by}; } };
    DEFINE(made, x / y)
    #pragma kappa row
    __shared__ int sized[N / M];
    constexpr int twelve = 12;
    int zero = n - 4;
    Pair<double> pair = {6};
    pair /= n;
    switch (which) {
    case 0: return tiles + HALF + boxed<N, M>().size * again<M, M>({}).size + sizeof sized / sizeof *sized;
    case 1: return 1.0 / zero;
    case 2: return 100 / SUM;
    case 3: return sizeof(NAME(n / n));
    case 4: return APPLY(/) + folded(100, 5, n);
    case 5: return (Dual(6) / n).v + (make_float2(1, 2) / n).y + pair.x;
    case 6: return (Pair<int>{9} / n).x + (Any{6} / n).x;
    case 7: return [](int by) { return twelve / by + by / twelve; }(n);
    case N / M: return 100 / -n * 3 / (int)2.5 % n;
    case 9: assert(n % n == 1);
    default: return made(n, zero);
    }
"""


def test_other_code_keeps_its_meaning(db):
    define(db, "f(which int4, n int4) RETURNS float8", UNCHANGED)
    assert value(db, "SELECT array_agg(f(i, 4) ORDER BY i) FROM generate_series(0, 8) i") == [
        *(28, float("inf"), 52, 6, 7, 3.5, 3.5, 3, -1)
    ]
    with fails("P0004", "assertion failed: n % n == 1", line=line_of(UNCHANGED, "assert(")):
        db.execute("SELECT f(9, 4)")
    with fails("22012"):
        db.execute("SELECT f(10, 4)")


def test_a_narrow_bit_field_is_still_an_int(db):
    source = """
        #define OVER(x, y) ((x) / (y))
        struct Bits { unsigned low : 4, high : 4; };
        #pragma kappa row
        Bits s[] = {{6, 2}};
        return s[0].low / n + 10 * (n * 2 / s[0].high) + 100 * OVER(s->low, n) + 1000 * OVER(n, s->high);
    """
    define(db, "f(n int4) RETURNS int8", source)
    assert value(db, "SELECT f(-2)") == -3 - 20 - 300 - 1000


def test_results_that_are_divided_in_place(db):
    source = """
        q = 100; q /= n;
        r = 100; r %= n; r /= 0.5;
        halves = kappa::new_array<double>(1); halves[0] = 1; halves[0] /= n - 1;
    """
    define(db, "f(n int4, OUT q int4, OUT r int2, OUT halves float8[])", source)
    assert rows(db, "SELECT f.* FROM unnest(ARRAY[1, 3]) n, f(n)") == [(100, 0, [float("inf")]), (33, 2, [0.5])]
    with fails("22012", "function f at line 2."):
        db.execute("SELECT f(0)")
