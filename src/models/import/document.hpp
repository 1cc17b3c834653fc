// XGBoost's JSON or UBJSON as a tree of values. A model is mostly arrays of numbers, which are kept compact.
#pragma once

#include "models/import/description.hpp"

namespace kappa::import {

struct Value {
    const Value *find(std::string_view name) const;
    // Refuses a file without that member.
    const Value &operator[](const char *name) const;

    std::string key;
    std::string text;
    Numbers numbers;          // a number or a Boolean, or an array's
    std::vector<Value> items; // an object's members, or the rest of an array
};

using Names = std::vector<std::string_view>;

// Numbers with a fraction are read as floats. Members with `unused` names may be left empty, which saves time.
Value read_document(std::string_view file, bool is_binary, const Names &unused);

} // namespace kappa::import
