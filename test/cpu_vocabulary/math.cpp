// Math, intrinsics and vector types. With LATER_HEADERS, the same again beside the standard library's overloads.
#include "check.h"

#ifdef LATER_HEADERS
#include <algorithm>
#include <cmath>
#include <math.h>
#include <memory>
#include <stdlib.h>
#include <string.h>
using namespace std;
#endif

#define HAS_TYPE(expression, T) static_assert(__is_same(decltype(+(expression)), T))

HAS_TYPE(sqrt(1.f), float);
HAS_TYPE(sqrt(1), double);
HAS_TYPE(rsqrt(1.f), float);
HAS_TYPE(rsqrt(1), double);
HAS_TYPE(exp10(1.f), float);
HAS_TYPE(normcdf(1.f), float);
HAS_TYPE(pow(1.f, 1.f), float);
HAS_TYPE(pow(1.f, 2), float);
HAS_TYPE(pow(1.f, 2.0), double);
HAS_TYPE(pow(1.f, 2L), double);
HAS_TYPE(pow(2, 1.f), double);
HAS_TYPE(fmax(1.f, 2.0), double);
HAS_TYPE(fma(1.f, 1.f, 1.f), float);
HAS_TYPE(ldexp(1.f, 1), float);
HAS_TYPE(abs(1.f), float);
HAS_TYPE(abs(1.0), double);
HAS_TYPE(abs(1L), long);
HAS_TYPE(abs(short(1)), int);
HAS_TYPE(min(1, 1u), unsigned);
HAS_TYPE(max(1.f, 1.0), double);
HAS_TYPE(max(1, 1L), long);

template <class T>
constexpr bool has_layout(size_t size, size_t alignment) {
    return sizeof(T) == size && alignof(T) == alignment;
}

static_assert(has_layout<char3>(3, 1) && has_layout<uchar4>(4, 4) && has_layout<short2>(4, 4));
static_assert(has_layout<short4>(8, 8) && has_layout<float2>(8, 8) && has_layout<float3>(12, 4));
static_assert(has_layout<int4>(16, 16) && has_layout<double2>(16, 16) && has_layout<double3>(24, 8));
static_assert(has_layout<longlong4>(32, 16) && has_layout<double4_32a>(32, 32) && has_layout<dim3>(12, 4));

static __device__ __noinline__ bool is_near(double actual, double expected, double tolerance = 1e-14) {
    return fabs(actual - expected) <= tolerance * fabs(expected);
}

// The expected values are SciPy's.
CASE(special_functions) {
    CHECK(is_near(erfinv(1e-20), 8.86226925452758e-21));
    CHECK(is_near(erfinv(0.1), 0.08885599049425769));
    CHECK(is_near(erfinv(0.5), 0.4769362762044699));
    CHECK(is_near(erfinv(-0.51), -0.4881220505159588));
    CHECK(is_near(erfinv(0.9), 1.1630871536766743));
    CHECK(is_near(erfinv(0.999999999), 4.320005388105362));
    CHECK(is_near(erfcinv(1e-305), 26.42803338312359));
    CHECK(is_near(erfcinv(1e-299), 26.16553851259658));
    CHECK(is_near(erfcinv(1e-20), 6.601580622355143));
    CHECK(is_near(erfcinv(0.01), 1.8213863677184499));
    CHECK(is_near(erfcinv(0.49), 0.4881220505159588));
    CHECK(is_near(erfcinv(1.2), -0.17914345462129164));
    CHECK(is_near(erfcinv(1.99), -1.8213863677184496));
    CHECK(is_near(normcdfinv(1e-100), -21.273453560965322));
    CHECK(is_near(normcdfinv(0.025), -1.9599639845400545));
    CHECK(is_near(normcdfinv(0.3), -0.5244005127080409));
    CHECK(is_near(normcdfinv(0.975), 1.959963984540054));
    CHECK(is_near(normcdf(-8.0), 6.22096057427174e-16));
    CHECK(is_near(normcdf(-1.0), 0.15865525393145707));
    CHECK(is_near(normcdf(1.96), 0.9750021048517795));
    CHECK(is_near(erfcx(-3.0), 16205.988853999586));
    CHECK(is_near(erfcx(0.5), 0.6156903441929258));
    CHECK(is_near(erfcx(24.9), 0.022639987776049506));
    CHECK(is_near(erfcx(25.1), 0.02245987581758139));
    CHECK(is_near(erfcx(100000.0), 5.6418958351954685e-06));
    CHECK(is_near(normcdfinvf(0.975f), 1.959963984540054, 1e-6));
}

CASE(inverses_invert) {
    for (int i = -999; i < 1000; i++) {
        CHECK(is_near(erf(erfinv(i / 1000.0)), i / 1000.0));
        CHECK(is_near(erfcinv(erfc(abs(i) / 40.0 + 0.1)), abs(i) / 40.0 + 0.1));
    }
}

CASE(special_values) {
    CHECK(erfinv(1.0) == INFINITY && erfinv(-1.0) == -INFINITY && isnan(erfinv(1.5)) && isnan(erfinv(NAN)));
    CHECK(erfcinv(0.0) == INFINITY && erfcinv(2.0) == -INFINITY && isnan(erfcinv(-0.1)) && isfinite(erfcinv(5e-324)));
    CHECK(normcdfinv(0.0) == -INFINITY && normcdfinv(0.5) == 0 && isnan(normcdfinv(1.1)) && erfcx(HUGE_VAL) == 0);
    CHECK(sinpi(1e15) == 0 && sinpi(-2.5) == -1 && cospi(0.5) == 0 && cospi(3.0) == -1 && isnan(sinpi(INFINITY)));
    CHECK(is_near(sinpi(5 / 6.0), 0.5) && is_near(cospi(2 / 3.0), -0.5) && rsqrt(4.f) == 0.5f && abs(-1.5) == 1.5);
    CHECK(min(NAN, 1.0) == 1 && min(1.0, NAN) == 1 && max(NAN, 1.0) == 1 && max(1.0, NAN) == 1 && min(-1, 2L) == -1);
    CHECK(isinf(1 / float(rsqrt(INFINITY))) && !isnan(1) && signbit(-0.f));
    CHECK(__saturatef(NAN) == 0 && __saturatef(2) == 1 && __saturatef(0.25f) == 0.25f);

    volatile float zero = 0; // so that the calls must link
    float sine, cosine;
    sincos(zero, &sine, &cosine);
    CHECK(sine == 0 && cosine == 1 && __expf(zero) == 1 && __powf(2, zero) == 1 && __sinf(zero) == 0);
}

CASE(bits) {
    CHECK(__popc(0xf0f0) == 8 && __clz(0) == 32 && __clz(1) == 31 && __clzll(0) == 64 && __ffs(0) == 0 &&
          __ffs(8) == 4);
    CHECK(__brev(0x12345678) == 0x1e6a2c48 && __brevll(6) == 0x6000000000000000);
    CHECK(__byte_perm(0x33221100, 0x77665544, 0x7250) == 0x77225500);
    CHECK(__mul24(0x7fffffff, 3) == -3 && __umul24(0x1000002, 3) == 6 && __mulhi(-1, 1) == -1);
    CHECK(__umulhi(~0u, ~0u) == ~0u - 1 && __umul64hi(1ull << 63, 6) == 3 && __sad(-2, 3, 1) == 6);
    CHECK(__funnelshift_l(0x80000000, 1, 1) == 3 && __funnelshift_r(2, 1, 1) == 0x80000001);
    CHECK(__float_as_int(1) == 0x3f800000 && __hiloint2double(0x40000000, 0) == 2 && __double2hiint(1) == 0x3ff00000);
}

CASE(conversions) {
    CHECK(__float2int_rn(2.5f) == 2 && __float2int_rn(3.5f) == 4 && __float2int_rz(-1.7f) == -1);
    CHECK(__float2int_rd(-1.2f) == -2 && __float2int_ru(1.2f) == 2 && __float2int_rn(NAN) == 0);
    CHECK(__float2int_rn(3e9f) == INT_MAX && __float2int_rn(-3e9f) == INT_MIN && __float2uint_rn(-1) == 0);
    CHECK(__float2uint_rn(3e9f) == 3000000000 && __double2ull_rz(1e30) == ULLONG_MAX &&
          __double2ll_rn(-1e30) == LLONG_MIN);
}
