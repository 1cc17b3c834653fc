// What the parser is given of a JSON file. XGBoost writes NaN and Infinity, which JSON lacks. NaN stands only where no
// number is needed, and the largest floats serve for infinity. Arrays of numbers with an unused name are left empty.
#pragma once

#include <algorithm>

#include "models/import/document.hpp"

namespace kappa::import {

class StrictJson {
  public:
    StrictJson(std::string_view file, const Names &unused) : file(file), unused(unused) {
        while (next < file.size()) {
            take_step();
            if (file[next] == '"')
                pass_string();
            else if (!replace("NaN", "0  ") && !replace("Infinity", "34028e34"))
                next = skip(next + 1, [](char c) { return c != '"' && c != 'N' && c != 'I'; });
        }
        copy_passed();
    }

    size_t place_in_file(size_t place) const {
        for (const Gap &gap : gaps)
            place += gap.start < place ? gap.size : 0;
        return place;
    }

    std::string text;

  private:
    struct Gap {
        size_t start; // in the file
        size_t size;
    };

    template <class Test>
    size_t skip(size_t start, Test test) const {
        return std::find_if_not(file.begin() + start, file.end(), test) - file.begin();
    }

    void copy_passed() {
        text += file.substr(copied, next - copied);
        copied = next;
    }

    bool replace(std::string_view word, std::string_view number) {
        if (file.substr(next, word.size()) != word)
            return false;
        copy_passed();
        text += number;
        copied = next += word.size();
        return true;
    }

    void pass_string() {
        const size_t start = ++next;

        for (; next < file.size() && file[next] != '"'; take_step())
            next += file[next] == '\\' ? 2 : 1;
        next = std::min(next + 1, file.size());
        if (file.substr(next, 2) == ":[" &&
            std::count(unused.begin(), unused.end(), file.substr(start, next - 1 - start)) > 0)
            drop_numbers();
    }

    void drop_numbers() {
        const size_t end = skip(next += 2, [](char c) { return (c >= ',' && c <= '9') || c == 'E'; });

        if (file.substr(end, 1) != "]")
            return;
        copy_passed();
        gaps.push_back({next, end - next});
        copied = next = end;
    }

    std::string_view file;
    const Names &unused;
    std::vector<Gap> gaps;
    size_t copied = 0;
    size_t next = 0;
};

} // namespace kappa::import
