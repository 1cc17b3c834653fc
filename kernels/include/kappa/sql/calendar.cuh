// PostgreSQL's arithmetic on dates (int32_t), timestamps and times (int64_t), and intervals, where no time zone counts.
// Intervals can be infinite from PostgreSQL 17 on, which `Endless` says.
#pragma once

#include "kappa/sql/arithmetic.cuh"

namespace kappa::sql {

constexpr int64_t day_length = 86400000000;
// In days from 2000-01-01: 4714-11-24 BC, and the first days too late for a timestamp and for a date.
constexpr int64_t first_day = -2451545;
constexpr int64_t timestamp_end_day = 106751983;
constexpr int64_t date_end_day = 2145031949;

template <class T>
constexpr T infinite(int direction) {
    return direction < 0 ? lowest<T> : -(lowest<T> + 1);
}

// 1 for infinity, -1 for -infinity, and otherwise 0.
template <class T>
inline int infinity_of(T a) {
    return (a == infinite<T>(1)) - (a == infinite<T>(-1));
}

inline int infinity_of(interval a) {
    int direction = infinity_of(a.microseconds);
    return infinity_of(a.days) == direction && infinity_of(a.months) == direction ? direction : 0;
}

template <class T>
inline bool is_finite(T a) {
    return infinity_of(a) == 0;
}

inline int64_t floor_divide(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

inline int64_t floor_modulo(int64_t a, int64_t b) {
    return a % b + (a % b < 0 ? b : 0);
}

// Dates and timestamps are compared as timestamps. A date too late for one comes just before infinity.
inline int64_t position(int64_t timestamp) {
    return timestamp;
}

inline int64_t position(int32_t date) {
    return date >= timestamp_end_day ? infinite<int64_t>(1) - is_finite(date)
           : is_finite(date)         ? date * day_length
                                     : infinite<int64_t>(-1);
}

inline __int128 position(interval a) {
    return (__int128)((int64_t)a.months * 30 + a.days) * day_length + a.microseconds;
}

template <bool (*compare)(__int128, __int128), class A, class B>
inline bool by_position(A a, B b) {
    return compare(position(a), position(b));
}

inline int32_t date_plus_days(int32_t date, int64_t days) {
    if (!is_finite(date))
        return date;
    refuse(date + days < first_day || date + days >= date_end_day, "22008", "date out of range");
    return (int32_t)(date + days);
}

inline int32_t date_minus_days(int32_t date, int64_t days) {
    return date_plus_days(date, -days);
}

inline int32_t days_between(int32_t a, int32_t b) {
    refuse(!is_finite(a) || !is_finite(b), "22008", "cannot subtract infinite dates");
    return a - b;
}

inline int64_t date_to_timestamp(int32_t date) {
    if (!is_finite(date))
        return infinite<int64_t>(infinity_of(date));
    refuse(date >= timestamp_end_day, "22008", "date out of range for timestamp");
    return date * day_length;
}

inline int32_t timestamp_to_date(int64_t timestamp) {
    return is_finite(timestamp) ? (int32_t)floor_divide(timestamp, day_length)
                                : infinite<int32_t>(infinity_of(timestamp));
}

inline optional<int64_t> timestamp_to_time(int64_t timestamp) {
    if (!is_finite(timestamp))
        return null;
    return floor_modulo(timestamp, day_length);
}

inline void check_timestamp(bool fits) {
    refuse(!fits, "22008", "timestamp out of range");
}

inline int64_t checked_timestamp(__int128 microseconds) {
    check_timestamp(microseconds >= first_day * day_length && microseconds < timestamp_end_day * day_length);
    return (int64_t)microseconds;
}

inline int64_t date_plus_time(int32_t date, int64_t time) {
    int64_t midnight = date_to_timestamp(date);
    return is_finite(date) ? checked_timestamp((__int128)midnight + time) : midnight;
}

// The first day of a month that is counted from March 2000. A year from March has its leap day last.
inline int64_t month_start(int64_t month) {
    int64_t year = floor_divide(month, 12);
    int64_t leap_days = floor_divide(year, 4) - floor_divide(year, 100) + floor_divide(year, 400);
    return 31 + 29 + 365 * year + leap_days + (153 * (month - 12 * year) + 2) / 5;
}

// The same day of another month, or that month's last.
inline int64_t add_months(int64_t day, int64_t months) {
    int64_t month = floor_divide(day * 4800, 146097); // by the mean month, which is two or three too far
    while (month_start(month) > day)
        month--;
    int64_t moved = month_start(month + months) + day - month_start(month);
    int64_t last = month_start(month + months + 1) - 1;
    return moved < last ? moved : last;
}

// Adds the months, the days and the time in turn, and each step must give a timestamp.
template <bool Endless, int Direction>
inline int64_t shift_timestamp(int64_t timestamp, interval span) {
    if (Endless && !is_finite(span)) {
        check_timestamp(infinity_of(timestamp) != -Direction * infinity_of(span));
        return infinite<int64_t>(Direction * infinity_of(span));
    }
    refuse(Endless && Direction < 0 &&
               (span.microseconds == lowest<int64_t> || span.days == lowest<int32_t> || span.months == lowest<int32_t>),
           "22008", "interval out of range");
    if (!is_finite(timestamp))
        return timestamp;
    if (span.months != 0) {
        int64_t day = add_months(floor_divide(timestamp, day_length), Direction * (int64_t)span.months);
        timestamp = checked_timestamp((__int128)day * day_length + floor_modulo(timestamp, day_length));
    }
    timestamp = checked_timestamp(timestamp + Direction * (__int128)span.days * day_length);
    return checked_timestamp(timestamp + Direction * (__int128)span.microseconds);
}

template <bool Endless, int Direction>
inline int64_t shift_date(int32_t date, interval span) {
    return shift_timestamp<Endless, Direction>(date_to_timestamp(date), span);
}

template <bool Endless, int Direction>
inline int64_t shift_time(int64_t time, interval span) {
    refuse(Endless && !is_finite(span), "22008",
           Direction > 0 ? "cannot add infinite interval to time" : "cannot subtract infinite interval from time");
    // PostgreSQL lets this sum wrap around.
    return floor_modulo((int64_t)(time + Direction * (uint64_t)span.microseconds), day_length);
}

template <bool Endless>
inline interval timestamps_apart(int64_t a, int64_t b) {
    if (!is_finite(a) || !is_finite(b)) {
        int direction = infinity_of(a) - infinity_of(b);
        refuse(!Endless, "22008", "cannot subtract infinite timestamps");
        refuse(direction == 0, "22008", "interval out of range");
        return {infinite<int64_t>(direction), infinite<int32_t>(direction), infinite<int32_t>(direction)};
    }
    __int128 apart = (__int128)a - b;
    refuse(apart != (int64_t)apart, "22008", "interval out of range");
    return {(int64_t)apart % day_length, (int32_t)((int64_t)apart / day_length), 0};
}

inline interval times_apart(int64_t a, int64_t b) {
    return {a - b, 0, 0};
}

} // namespace kappa::sql
