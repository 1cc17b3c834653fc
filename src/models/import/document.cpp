#include <nlohmann/json.hpp>

#include "models/import/document.hpp"
#include "models/import/strict_json.hpp"

namespace kappa::import {

const Value *Value::find(std::string_view name) const {
    for (const Value &item : items) {
        take_step();
        if (item.key == name)
            return &item;
    }
    return nullptr;
}

const Value &Value::operator[](const char *name) const {
    const Value *member = find(name);

    if (!member)
        refuse(IMPORT_DAMAGED, "\"%s\" is missing", name);
    return *member;
}

namespace {

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t, float>;

// The parser of UBJSON recurses.
constexpr size_t most_depth = 32;

// No model has so many values for its size. UBJSON can state a long array of them in a few bytes.
constexpr size_t least_bytes_for_value = 12;
constexpr size_t spare_values = 4 * KAPPA_MOST_FEATURES;

// Takes the parser's events.
class Builder {
  public:
    Builder(size_t bytes, const StrictJson &json)
        : json(json), numbers_left(bytes), values_left(bytes / least_bytes_for_value + spare_values) {}

    bool null() { return add(), true; }
    bool boolean(bool value) { return number(value); }
    bool number_integer(int64_t value) { return number((double)value); }
    bool number_unsigned(uint64_t value) { return number((double)value); }
    bool number_float(float value, const std::string &) { return number(value); }
    bool string(std::string &text) { return add().text = text, true; }
    bool binary(Json::binary_t &) { return null(); }
    bool key(std::string &name) { return next_key = name, is_member = true; }
    bool start_object(size_t) { return start(); }
    bool start_array(size_t) { return start(); }
    bool end_object() { return open.pop_back(), true; }
    bool end_array() { return open.pop_back(), true; }

    bool parse_error(size_t position, const std::string &, const std::exception &error) const {
        const bool is_cut = std::string_view(error.what()).find("unexpected end of input") != std::string_view::npos;

        refuse(IMPORT_DAMAGED, is_cut ? "it ends too soon, at byte %zu" : "its syntax is wrong at byte %zu",
               json.place_in_file(position));
    }

    Value top;

  private:
    Value &add() {
        take_step();
        require(values_left-- > 0, "it has too many values for its size");
        Value &value = open.back()->items.emplace_back();

        if (is_member)
            value.key = next_key;
        is_member = false;
        return value;
    }

    bool number(double value) {
        take_step();
        require(numbers_left-- > 0, "it has too many values for its size");
        (is_member ? add() : *open.back()).numbers.push_back(value);
        return true;
    }

    bool start() {
        require(open.size() <= most_depth, "it is nested too deeply");
        open.push_back(&add());
        return true;
    }

    const StrictJson &json;
    std::vector<Value *> open = {&top};
    std::string next_key;
    bool is_member = false;
    size_t numbers_left;
    size_t values_left;
};

} // namespace

Value read_document(std::string_view file, bool is_binary, const Names &unused) {
    using Format = Json::input_format_t;
    const StrictJson json(is_binary ? "" : file, unused);
    const std::string_view input = is_binary ? file : json.text;
    Builder builder(file.size(), json);

    require(
        Json::sax_parse(input.data(), input.data() + input.size(), &builder, is_binary ? Format::ubjson : Format::json),
        "its syntax is wrong");
    return std::move(builder.top.items.front());
}

} // namespace kappa::import
