// extract, date_part, date_trunc and date_bin, where no time zone counts. R is numeric or double.
#pragma once

#include "kappa/sql/calendar.cuh"
#include "kappa/sql/numeric_type.cuh"

namespace kappa::sql {

// Up to `millennium` they are in order of length.
enum class field {
    microseconds,
    milliseconds,
    second,
    minute,
    hour,
    day,
    week,
    month,
    quarter,
    year,
    decade,
    century,
    millennium,
    isoyear,
    julian,
    epoch,
    dow,
    isodow,
    doy,
    timezone,
    timezone_hour,
    timezone_minute
};

constexpr int64_t second_length = 1000000;
constexpr int64_t minute_length = 60 * second_length;
constexpr int64_t hour_length = 60 * minute_length;
constexpr int64_t unix_epoch_day = -10957;

// In microseconds, for the fields up to `hour`.
template <field F>
constexpr int64_t length_of = F == field::hour           ? hour_length
                              : F == field::minute       ? minute_length
                              : F == field::second       ? second_length
                              : F == field::milliseconds ? 1000
                                                         : 1;

// For the fields from `year` to `millennium`.
template <field F>
constexpr int years_in = F == field::millennium ? 1000
                         : F == field::century  ? 100
                         : F == field::decade   ? 10
                                                : 1;

// PostgreSQL then runs the statement.
inline void check_calendar(bool is_exact) {
    refuse(!is_exact, "22008", "a date or time is beyond the device's range");
}

struct civil_date {
    int year; // 0 is 1 BC
    int month;
    int day;
    int day_of_year;
};

// All divisions are of 32 bits and by constants, which a GPU does as one multiplication.
inline civil_date civil(int32_t date) {
    const uint32_t days = (uint32_t)date + (17 * 146097 - 60); // since March of the year -4800, where a cycle starts
    const uint32_t in_cycle = days % 146097 * 4 + 3;           // in quarters of a day, to make centuries equally long
    const uint32_t century = in_cycle / 146097;
    const uint32_t in_century = in_cycle % 146097 | 3;
    const uint32_t year = in_century / 1461;
    const uint32_t since_march = in_century % 1461 / 4;
    const uint32_t month = (5 * since_march + 2) / 153;
    const bool is_next_year = since_march >= 306;
    const bool follows_leap_day = year % 4 == 0 && (year != 0 || century == 0);

    return {(int)(days / 146097 * 400 + century * 100 + year + is_next_year) - 4800,
            (int)(is_next_year ? month - 9 : month + 3), (int)(since_march - (153 * month + 2) / 5 + 1),
            (int)(is_next_year ? since_march - 305 : since_march + 60 + follows_leap_day)};
}

inline int days_since_monday(int32_t date) {
    return (int)(((uint32_t)date - (uint32_t)first_day) % 7);
}

// Decades start at multiples of 10. The other periods start one later, as there is no year 0.
template <field F>
inline int period_of(int year) {
    return (int)((uint32_t)(year + 5000 - (F != field::decade)) / years_in<F>)-5000 / years_in<F>;
}

template <field F>
inline int32_t calendar_field(int32_t date) {
    if constexpr (F == field::week || F == field::isoyear) {
        const int32_t thursday = date - days_since_monday(date) + 3;

        return F == field::week ? (civil(thursday).day_of_year + 6) / 7 : calendar_field<field::year>(thursday);
    } else if constexpr (F >= field::year && F <= field::millennium) {
        const int period = period_of<F>(civil(date).year);

        return period + (F != field::decade && period >= 0);
    } else {
        return F == field::day       ? civil(date).day
               : F == field::month   ? civil(date).month
               : F == field::quarter ? (civil(date).month + 2) / 3
               : F == field::doy     ? civil(date).day_of_year
               : F == field::dow     ? (days_since_monday(date) + 1) % 7
               : F == field::isodow  ? days_since_monday(date) + 1
                                     : (int32_t)(date - first_day);
    }
}

template <class R>
inline R whole(int64_t count) {
    if constexpr (is_float<R>)
        return (double)count;
    else
        return make_numeric(count, 0);
}

template <class R>
inline R as_seconds(int64_t microseconds) {
    if constexpr (is_float<R>)
        return __ddiv_rn((double)microseconds, 1e6);
    else
        return make_numeric(microseconds, 6);
}

// Keeps the sign, for intervals.
template <class R, field F>
inline R clock_field(int64_t microseconds) {
    const int32_t in_minute = (int32_t)(microseconds % minute_length);

    if constexpr (F == field::hour)
        return whole<R>(microseconds / hour_length);
    else if constexpr (F == field::minute)
        return whole<R>(microseconds / minute_length % 60);
    else if constexpr (F == field::microseconds)
        return whole<R>(in_minute);
    else if constexpr (is_float<R>) // rounds twice, as PostgreSQL does
        return __dadd_rn((double)(in_minute / 1000000 * (second_length / length_of<F>)),
                         __ddiv_rn(in_minute % 1000000, (double)length_of<F>));
    else
        return make_numeric(in_minute, F == field::second ? 6 : 3);
}

// A field that goes round has no value at infinity.
template <class R, field F>
inline optional<R> field_at_infinity(int direction) {
    if constexpr (F >= field::year && F <= field::epoch) {
        check_calendar(is_float<R>);
        if constexpr (is_float<R>)
            return __ddiv_rn(direction, 0);
    }
    return null;
}

template <class R, field F>
inline optional<R> date_field(int32_t date) {
    if (!is_finite(date))
        return field_at_infinity<R, F>(infinity_of(date));
    if constexpr (F == field::epoch)
        return whole<R>((date - unix_epoch_day) * 86400);
    else
        return whole<R>(calendar_field<F>(date));
}

template <class R, field F>
inline optional<R> timestamp_field(int64_t timestamp) {
    if (!is_finite(timestamp))
        return field_at_infinity<R, F>(infinity_of(timestamp));
    const int32_t date = timestamp_to_date(timestamp);
    const int64_t time = timestamp - date * day_length;

    if constexpr (F == field::epoch) {
        check_calendar(timestamp < infinite<int64_t>(1) + unix_epoch_day * day_length);
        return as_seconds<R>(timestamp - unix_epoch_day * day_length);
    } else if constexpr (F == field::julian) {
        const double seconds = __dadd_rn(whole<double>(time / second_length), as_seconds<double>(time % second_length));

        return __dadd_rn(calendar_field<F>(date), __ddiv_rn(seconds, 86400));
    } else if constexpr (F <= field::hour) {
        return clock_field<R, F>(time);
    } else {
        return whole<R>(calendar_field<F>(date));
    }
}

template <class R, field F>
inline R time_field(int64_t time) {
    if constexpr (F == field::epoch)
        return as_seconds<R>(time);
    else
        return clock_field<R, F>(time);
}

// A year counts as 365.25 days, and another month as 30.
template <class R>
inline R interval_seconds(interval span) {
    const int64_t years = span.months / 12 * (int64_t)31557600;
    const int64_t months = span.months % 12 * (int64_t)2592000;
    const int64_t days = span.days * (int64_t)86400;

    if constexpr (is_float<R>) {
        return __dadd_rn(__dadd_rn(__dadd_rn(as_seconds<R>(span.microseconds), (double)years), (double)months),
                         (double)days);
    } else {
        const __int128 microseconds = (__int128)(years + months + days) * second_length + span.microseconds;

        check_calendar(microseconds == (int64_t)microseconds);
        return as_seconds<R>((int64_t)microseconds);
    }
}

// PostgreSQL's versions differ on infinite intervals, and on the quarter of a negative one.
template <class R, field F>
inline R interval_field(interval span) {
    check_calendar(is_finite(span) && (F != field::quarter || span.months >= 0));
    if constexpr (F == field::epoch)
        return interval_seconds<R>(span);
    else if constexpr (F <= field::hour)
        return clock_field<R, F>(span.microseconds);
    else
        return whole<R>(F == field::day       ? span.days
                        : F == field::month   ? span.months % 12
                        : F == field::quarter ? span.months % 12 / 3 + 1
                                              : span.months / (12 * years_in<F>));
}

template <field F>
inline int64_t truncate_date(int32_t date) {
    const civil_date parts = civil(date);
    const int year = F > field::year ? period_of<F>(parts.year) * years_in<F> + (F != field::decade) : parts.year;
    const int month = F == field::quarter ? (parts.month - 1) / 3 * 3 + 1 : 1;

    return F == field::day     ? date
           : F == field::week  ? date - days_since_monday(date)
           : F == field::month ? date - parts.day + 1
           : F == field::year  ? date - parts.day_of_year + 1
                               : month_start((year - 2000) * 12 + month - 3);
}

template <field F>
inline int64_t truncate_timestamp(int64_t timestamp) {
    if (!is_finite(timestamp))
        return timestamp;
    checked_timestamp(timestamp);
    if constexpr (F <= field::hour)
        return timestamp - floor_modulo(timestamp, length_of<F>);
    else
        return checked_timestamp(truncate_date<F>(timestamp_to_date(timestamp)) * day_length);
}

template <field F>
inline interval truncate_interval(interval span) {
    constexpr int months = F >= field::year ? 12 * years_in<F> : F == field::quarter ? 3 : 1;

    check_calendar(is_finite(span));
    return {F <= field::hour ? span.microseconds - span.microseconds % length_of<F> : 0,
            F <= field::day ? span.days : 0, span.months - span.months % months};
}

inline int64_t bin_timestamp(interval stride, int64_t timestamp, int64_t origin) {
    if (!is_finite(timestamp))
        return timestamp;
    const __int128 days = (__int128)stride.days * day_length;
    const __int128 width = days + stride.microseconds;
    const __int128 apart = (__int128)timestamp - origin;

    check_calendar(is_finite(origin) && stride.months == 0 && days == (int64_t)days && width > 0 &&
                   width == (int64_t)width && apart == (int64_t)apart);
    return checked_timestamp((__int128)timestamp - floor_modulo((int64_t)apart, (int64_t)width));
}

} // namespace kappa::sql
