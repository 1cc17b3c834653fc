// What depends on a time zone. An instant is a timestamptz, and a local time is a timestamp or a date in that zone.
#pragma once

#include "kappa/sql/fields.cuh"

namespace kappa::sql {

// A table from src/types/builtins/calendar_zones.c: the instants at which periods start, and then their UTC offsets.
struct zone {
    zone(const array<int64_t> &table) : starts(table.data()), count((int)(table.size() / 2)) {
        refuse(count == 0, "22023", "the device does not know this time zone");
    }

    // The first period has no start, so there always is one.
    int period_at(int64_t instant) const {
        int first = 0;

        for (int left = count; left > 1; left -= left / 2)
            first += starts[first + left / 2] <= instant ? left / 2 : 0;
        return first;
    }

    int64_t offset_of(int period) const {
        check_calendar(is_finite(starts[count + period]));
        return starts[count + period];
    }

    int64_t offset_at(int64_t instant) const { return offset_of(period_at(checked_timestamp(instant))); }

    const int64_t *starts;
    int count;
};

inline int64_t instant_to_local(int64_t instant, zone in) {
    return is_finite(instant) ? checked_timestamp(instant + in.offset_at(instant)) : instant;
}

// As PostgreSQL does, this considers only the first change after the day before. A local time that the change skips
// gets the old offset, and one that it repeats gets the new.
inline int64_t local_to_instant(int64_t local, zone in) {
    if (!is_finite(local))
        return local;
    const int period = in.period_at(checked_timestamp(local) - day_length);
    const int next = period + (period + 1 < in.count);
    const int64_t before = local - in.offset_of(period);
    const int64_t after = local - in.offset_of(next);

    return checked_timestamp(after >= in.starts[next] ? after : before);
}

inline int64_t local_to_instant(int32_t date, zone in) {
    return local_to_instant(date_to_timestamp(date), in);
}

inline int32_t instant_to_date(int64_t instant, zone in) {
    return timestamp_to_date(instant_to_local(instant, in));
}

inline optional<int64_t> instant_to_time(int64_t instant, zone in) {
    return timestamp_to_time(instant_to_local(instant, in));
}

// AT TIME ZONE with an interval, of which whole seconds count.
template <int Direction>
inline int64_t apply_offset(interval offset, int64_t timestamp) {
    const int64_t seconds = offset.microseconds / second_length;

    if (!is_finite(timestamp))
        return timestamp;
    check_calendar(offset.months == 0 && offset.days == 0 && seconds > -1000000 && seconds < 1000000);
    return checked_timestamp((__int128)timestamp + Direction * seconds * second_length);
}

template <bool (*compare)(int64_t, int64_t), class Local>
inline bool local_with_instant(Local local, int64_t instant, zone in) {
    return compare(local_to_instant(local, in), instant);
}

template <bool (*compare)(int64_t, int64_t), class Local>
inline bool instant_with_local(int64_t instant, Local local, zone in) {
    return compare(instant, local_to_instant(local, in));
}

// The months and then the days move the local time, and the rest moves the instant.
template <int Direction>
inline int64_t shift_instant(int64_t instant, interval span, zone in) {
    check_calendar(is_finite(span.months) && is_finite(span.days) && is_finite(span.microseconds));
    if (span.months != 0)
        instant =
            local_to_instant(shift_timestamp<false, Direction>(instant_to_local(instant, in), {0, 0, span.months}), in);
    if (span.days != 0)
        instant =
            local_to_instant(shift_timestamp<false, Direction>(instant_to_local(instant, in), {0, span.days, 0}), in);
    return shift_timestamp<false, Direction>(instant, {span.microseconds, 0, 0});
}

template <class R, field F>
inline optional<R> instant_field(int64_t instant, zone in) {
    if constexpr (F >= field::timezone) {
        if (!is_finite(instant))
            return null;
        const int seconds = (int)(in.offset_at(instant) / second_length);

        return whole<R>(F == field::timezone        ? seconds
                        : F == field::timezone_hour ? seconds / 3600
                                                    : seconds / 60 % 60);
    } else {
        return timestamp_field<R, F>(F == field::epoch ? instant : instant_to_local(instant, in));
    }
}

// Within a day the offset stays, so that a repeated hour remains two hours.
template <field F>
inline int64_t truncate_instant(int64_t instant, zone in) {
    const int64_t local = instant_to_local(instant, in);
    const int64_t start = truncate_timestamp<F>(local);

    return F >= field::day || !is_finite(instant) ? local_to_instant(start, in)
                                                  : checked_timestamp(instant - (local - start));
}

} // namespace kappa::sql
