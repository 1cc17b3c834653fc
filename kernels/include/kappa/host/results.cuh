// Where a body's output goes: a plain function's result columns, and a table function's emit.
#pragma once

#include "kappa/host/output.cuh"

namespace kappa::detail {

// Under other names, so that <sched.h> and <omp.h> stay out. The weak one is null unless the body uses OpenMP.
extern "C" int kappa_yield() __asm__("sched_yield");
extern "C" int kappa_in_parallel() __asm__("omp_in_parallel") __attribute__((weak));

class output {
  public:
    explicit output(int count) : columns(new result_column[count]), count(count) {}
    output(const output &) = delete;
    output &operator=(const output &) = delete;
    ~output() { delete[] columns; }

    // A plain function's result may lie on the device until the body ends.
    struct result_column : output_column {
        buffer<char> device_values;
        buffer<uint8_t> device_nulls;
    };

    // Sends a plain function's results.
    void finish_results(int64_t result_rows, site at) {
        current_flow(at).touch_views();
        for (result_column *column = columns; column < columns + count; column++) {
            if (!column->device_values.values)
                continue;
            append_elements<char>(column->values, column->device_values.device_elements(), at);
            append_elements<uint8_t>(column->nulls, column->device_nulls.device_elements(), at);
        }
        rows = result_rows;
        send(at);
    }

    void finish_emitting(site at) {
        if (rows > 0)
            send(at);
    }

    // Only the body's own thread can reach the engine, and no exception may leave a parallel region.
    void count_rows(int64_t added, site at) {
        size_t bytes = 0;
        rows += added;
        for (int i = 0; i < count; i++)
            bytes += columns[i].byte_count();
        if ((rows >= batch_rows || bytes >= batch_bytes) && running_flow && !(kappa_in_parallel && kappa_in_parallel()))
            send(at);
    }

    struct lock {
        explicit lock(output &out) : is_held(out.is_locked) {
            while (__atomic_test_and_set(&is_held, __ATOMIC_ACQUIRE))
                kappa_yield();
        }
        lock(const lock &) = delete;
        ~lock() { __atomic_clear(&is_held, __ATOMIC_RELEASE); }

        bool &is_held;
    };

    static constexpr int64_t batch_rows = 65536;
    static constexpr size_t batch_bytes = 4 << 20;

    result_column *const columns;

  private:
    __attribute__((noinline)) void send(site at) {
        scratch list;
        auto *described = (KappaHostColumn *)list.extend(count * sizeof(KappaHostColumn));
        for (int i = 0; i < count; i++) {
            // A body can catch an exception that was thrown in the middle of a row.
            if (columns[i].nulls.size != (size_t)rows)
                fail_at(at, "38000", "%s", "a row of output was left unfinished");
            described[i] = columns[i].for_engine();
        }
        require(kappa_host_emit(rows, described), at);
        for (int i = 0; i < count; i++)
            columns[i].clear();
        rows = 0;
    }

    const int count;
    int64_t rows = 0;
    bool is_locked = false;
};

inline const uint8_t *null_flags(const uint8_t *flags) {
    return flags;
}

inline const uint8_t *null_flags(view<uint8_t> flags) {
    return flags.items;
}

template <class T, bool is_variable = storage<T>::is_variable>
struct result : column<T> {
    result(output::result_column &out, int64_t rows, site at) {
        out.device_values = buffer<char>(rows * sizeof(T), at);
        out.device_nulls = buffer<uint8_t>(rows, at);
        static_cast<column_data<T> &>(*this) = {(T *)out.device_values.values, out.device_nulls.values, nullptr, rows};
    }

    result(const result &) = default;

    void set_null(int64_t i, site at = {}) const { span(this->nulls + this->within(i, at), 1).fill(1, at); }

    template <class Source>
    void copy_from(const Source &source, site at = {}) const {
        column<T>::copy_from(source, at);
        if constexpr (has_nulls<Source>) {
            if (null_flags(source.nulls))
                copy(this->nulls, null_flags(source.nulls), source.size(), is_device_memory<Source>, at);
        }
    }

    template <class Source>
    result &operator=(const Source &source) {
        require_rows(elements_of(source), this->count, {"", 0});
        copy_from(source, {"", 0});
        return *this;
    }

    result &operator=(const result &) = delete;
};

// A text or array result is assigned whole. Until then its values are empty.
template <class T>
struct result<T, true> {
    result(output::result_column &out, int64_t rows, site) : out(out), rows(rows) {
        out.add_blanks(rows, sizeof(typename storage<T>::entry), false);
    }

    int64_t size() const { return rows; }

    template <class Rows>
    result &operator=(const Rows &source) {
        copy_from(source, {"", 0});
        return *this;
    }

    template <class Rows>
    void copy_from(const Rows &source, site at = {}) const {
        require_rows(source, rows, at);
        out.clear();
        append_rows<T>(out, source, 0, rows, at);
    }

    // An assignment undoes this.
    void set_null(int64_t i, site at = {}) const {
        if (i < 0 || i >= rows)
            fail_bounds(i, rows, at.function, at.line);
        out.nulls.data[i] = 1;
    }

  private:
    output_column &out;
    int64_t rows;
};

template <class... Columns>
struct row_emitter {
    template <class... Values>
    void operator()(const Values &...values) const {
        static_assert(sizeof...(Values) == sizeof...(Columns),
                      "emit takes one value for each output column that kappa does not fill from partition_by");
        if constexpr (sizeof...(Values) == sizeof...(Columns)) {
            output::lock held(out);
            [[maybe_unused]] output::result_column *next = out.columns;
            (append_value<Columns>(*next++, values, {"", 0}), ...);
            out.count_rows(1, {"", 0});
        }
    }

    output &out;
};

// The number of rows, which also brings the place of the call.
struct row_count {
    row_count(int64_t rows, site at = {}) : rows(rows), at(at) {}

    int64_t rows;
    site at;
};

template <class... Columns>
struct column_emitter {
    template <class... Sources>
    void operator()(row_count wanted, const Sources &...sources) const {
        static_assert(sizeof...(Sources) == sizeof...(Columns),
                      "emit_columns takes a count, and each output column that kappa does not fill from partition_by");
        if constexpr (sizeof...(Sources) == sizeof...(Columns)) {
            output::lock held(out);
            (require_rows(sources, wanted.rows, wanted.at), ...);
            for (int64_t first = 0; first < wanted.rows; first += output::batch_rows) {
                int64_t rows = min(wanted.rows - first, output::batch_rows);
                [[maybe_unused]] output::result_column *next = out.columns;
                (append_rows<Columns>(*next++, sources, first, rows, wanted.at), ...);
                out.count_rows(rows, wanted.at);
            }
        }
    }

    output &out;
};

// For checking a table function, whose emitted columns depend on the call. Never run.
struct unchecked_emitter {
    template <class... Values>
    void operator()(const Values &...) const {}
};

} // namespace kappa::detail
