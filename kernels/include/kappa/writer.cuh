// How device code words an error.
#pragma once

#include "kappa/portable.cuh"

namespace kappa::detail {

// Appends to one of the status's strings, as far as there is room.
class writer {
  public:
    template <int Size>
    KAPPA_PORTABLE explicit writer(char (&buffer)[Size]) : next(buffer), last(buffer + Size - 1) {}

    KAPPA_PORTABLE writer &text(const char *text) {
#pragma unroll 1
        while (*text && next < last)
            *next++ = *text++;
        *next = '\0';
        return *this;
    }

    KAPPA_PORTABLE writer &number(int64_t value) {
        uint64_t magnitude = value < 0 ? -(uint64_t)value : value;
        uint64_t unit = 1;
        text(value < 0 ? "-" : "");
        while (magnitude / unit >= 10)
            unit *= 10;
        for (; unit > 0 && next < last; unit /= 10)
            *next++ = (char)('0' + magnitude / unit % 10);
        return text("");
    }

    KAPPA_PORTABLE writer &out_of_bounds(int64_t index, int64_t size) {
        return text("index ").number(index).text(" is out of bounds for a size of ").number(size);
    }

  private:
    char *next;
    char *last;
};

} // namespace kappa::detail
