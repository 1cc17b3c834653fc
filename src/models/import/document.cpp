#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/import/document.hpp"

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

// What the parser is given of a JSON file. XGBoost writes NaN and Infinity, which JSON lacks. NaN stands only where no
// number is needed, and the largest floats serve for infinity. Arrays of numbers with an unused name are left empty.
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
