// The stores' replies, read with cJSON. Whatever is missing or of another type reads as empty.
#pragma once

#include <cjson/cJSON.h>

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

namespace snowflake {

// A value in a JsonDocument, or none. Numbers are not offered: cJSON rounds them to doubles, and
// the stores send those that matter as strings.
class Json {
public:
    explicit Json(const cJSON* value = nullptr) : value_(value) {}

    explicit operator bool() const { return value_ != nullptr; }
    bool is_array() const { return cJSON_IsArray(value_) != 0; }

    Json operator[](const char* member) const {
        if (cJSON_IsObject(value_) == 0) return Json();
        return Json(cJSON_GetObjectItemCaseSensitive(value_, member));
    }

    std::string_view text() const {
        const char* text = cJSON_GetStringValue(value_);
        return text != nullptr ? text : "";
    }

    // An array's elements: for (Json each = array.first(); each; each = each.next())
    Json first() const { return Json(is_array() ? cJSON_GetArrayItem(value_, 0) : nullptr); }
    Json next() const { return Json(value_ != nullptr ? value_->next : nullptr); }

private:
    const cJSON* value_;
};

// For static variables: it has no destructor, so an error that jumps past its user leaks nothing.
// Its values last until the next parse() or clear().
class JsonDocument {
public:
    // cJSON takes some 80 bytes for a value, which a reply can spell in two. This is room for
    // 250,000 records. It bounds nesting itself, at 1,000 levels.
    static constexpr size_t kMaxValues = 2'000'000;

    // None unless the text was JSON.
    Json root() const { return Json(root_); }

    // Overwrites each \u0000 in `text` with the escape of a space. cJSON would end the string
    // there, and the key "7\u0000x" would pass for "7".
    void parse(std::span<char> text) {
        clear();
        size_t values = 0;
        for (size_t i = 0; i < text.size(); i++) {
            if (text[i] == '\0') return;
            if (text[i] == ',' || text[i] == '[' || text[i] == '{') values++;
            if (text[i] != '\\') continue;
            i++;
            if (text.size() - i >= 5 && memcmp(&text[i], "u0000", 5) == 0) text[i + 3] = '2';
        }
        if (values <= kMaxValues) root_ = cJSON_ParseWithLength(text.data(), text.size());
    }

    void clear() {
        cJSON_Delete(root_);
        root_ = nullptr;
    }

private:
    cJSON* root_ = nullptr;
};

}  // namespace snowflake
