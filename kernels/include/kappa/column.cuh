// A column as a kernel sees it.
#pragma once

#include "kappa/errors.cuh"

namespace kappa {

template <class T>
struct column : detail::column_data<T> {
    using storage = detail::storage<T>;
    using writable = T; // see assignments.cuh

    int64_t size() const { return this->count; }
    const typename storage::entry *data() const { return this->values; }
    typename storage::entry *data() { return this->values; }

    typename storage::const_reference operator[](detail::subscript i) const {
        return storage::read(this->values[detail::checked(i, size())], this->heap);
    }

    typename storage::reference operator[](detail::subscript i) {
        return storage::read(this->values[detail::checked(i, size())], this->heap);
    }

    bool is_null(detail::subscript i) const {
        int64_t row = detail::checked(i, size());
        return this->nulls && this->nulls[row];
    }

    optional<T> value_or_null(detail::subscript i) const {
        optional<T> value = (*this)[i];
        value.is_present = !is_null(i);
        return value;
    }

    void set_null(detail::subscript i) {
        if (!this->nulls)
            detail::fail("38000", "set_null was called on a column that cannot hold nulls", i.function, i.line);
        this->nulls[detail::checked(i, size())] = 1;
    }
};

} // namespace kappa
