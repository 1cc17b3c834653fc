// Lets device code write std::sqrt and std::int64_t, as it may under nvcc with <cmath> and <cstdint>.
#pragma once

// NOLINTBEGIN(misc-unused-using-decls)
namespace kappa::std_names {
using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign, ::cos, ::cosh, ::erf,
    ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::fdim, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::hypot, ::ilogb,
    ::isfinite, ::isinf, ::isnan, ::ldexp, ::lgamma, ::llrint, ::llround, ::log, ::log10, ::log1p, ::log2, ::logb,
    ::lrint, ::lround, ::modf, ::nearbyint, ::nextafter, ::pow, ::remainder, ::remquo, ::rint, ::round, ::scalbn,
    ::signbit, ::sin, ::sinh, ::sqrt, ::tan, ::tanh, ::tgamma, ::trunc;
using ::memcpy, ::memset, ::malloc, ::free, ::printf, ::abs, ::labs, ::llabs;
using ::size_t, ::ptrdiff_t, ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t,
    ::intptr_t, ::uintptr_t;
} // namespace kappa::std_names
// NOLINTEND(misc-unused-using-decls)

// A using-directive gives way to what the C++ library declares, where a source includes that too.
namespace std {
using namespace kappa::std_names;
}
