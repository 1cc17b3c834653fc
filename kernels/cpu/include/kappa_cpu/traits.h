// The little of <type_traits> that the vocabulary needs, at none of its compile time.
#pragma once

namespace kappa::cpu {

template <bool Condition, class Result>
struct EnableIf {};
template <class Result>
struct EnableIf<true, Result> {
    using type = Result;
};

template <bool Condition, class Result>
using enable_if = typename EnableIf<Condition, Result>::type;

template <class T, class... Choices>
constexpr bool is_one_of = (__is_same(T, Choices) || ...);

// T, if it is one of the choices. As a parameter's type it is not deduced, so the argument converts.
template <class T, class... Choices>
using one_of = enable_if<is_one_of<T, Choices...>, T>;

template <class T>
constexpr bool is_wide_integer = is_one_of<T, int, unsigned, long, unsigned long, long long, unsigned long long>;

template <class T>
constexpr bool is_real = is_one_of<T, float, double>;

} // namespace kappa::cpu
