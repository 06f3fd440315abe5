#include "core/lease/text.h"

namespace snowflake {
namespace {

bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

int hex_value(char c) {
    if (is_digit(c)) return c - '0';
    if (c >= 'a' && c <= 'f') return c - 'a' + 10;
    if (c >= 'A' && c <= 'F') return c - 'A' + 10;
    return -1;
}

std::optional<int32_t> parse_number(std::string_view text) {
    const auto number = parse_decimal(trim(text), INT32_MAX);
    if (!number) return std::nullopt;
    return static_cast<int32_t>(*number);
}

}  // namespace

std::string_view take_until(std::string_view& text, char separator) {
    const size_t at = text.find(separator);
    const bool found = at != std::string_view::npos;
    const std::string_view head{text.data(), found ? at : text.size()};
    text.remove_prefix(found ? at + 1 : text.size());
    return head;
}

std::string_view trim(std::string_view text) {
    const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\r'; };
    while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
    return text;
}

std::optional<uint64_t> parse_decimal(std::string_view text, uint64_t max) {
    if (text.empty()) return std::nullopt;
    uint64_t value = 0;
    for (const char c : text) {
        if (!is_digit(c) || __builtin_mul_overflow(value, 10U, &value) ||
            __builtin_add_overflow(value, c - '0', &value) || value > max)
            return std::nullopt;
    }
    return value;
}

std::optional<size_t> percent_decode(std::string_view text, char* out) {
    size_t size = 0;
    for (size_t i = 0; i < text.size(); i++) {
        char c = text[i];
        if (c == '%') {
            if (i + 2 >= text.size() || hex_value(text[i + 1]) < 0 || hex_value(text[i + 2]) < 0)
                return std::nullopt;
            c = static_cast<char>(hex_value(text[i + 1]) * 16 + hex_value(text[i + 2]));
            i += 2;
        }
        if (c == '\0') return std::nullopt;
        out[size++] = c;
    }
    return size;
}

char* make_printable(char* text) {
    char* end = text;
    for (const char c : std::string_view(text)) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte > ' ') {
            *end++ = byte <= '~' ? c : '?';
        } else if (end == text || end[-1] != ' ') {
            *end++ = ' ';
        }
    }
    *end = '\0';
    return text;
}

std::optional<NumberRange> parse_number_range(std::string_view text) {
    const bool single = text.find('-') == std::string_view::npos;
    const auto first = parse_number(take_until(text, '-'));
    const auto last = single ? first : parse_number(text);
    if (!first || !last || *first > *last) return std::nullopt;
    return NumberRange{*first, *last};
}

std::optional<int32_t> host_ordinal(std::string_view host_name) {
    std::string_view label = take_until(host_name, '.');
    size_t start = label.size();
    while (start > 0 && is_digit(label[start - 1])) start--;
    if (start == 0 && !host_name.empty())
        return std::nullopt;  // the first part of an IPv4 address, which a whole network shares
    label.remove_prefix(start);
    return parse_number(label);
}

uint64_t hash_text(std::string_view text) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
    hash = (hash ^ (hash >> 32U)) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 32U);
}

}  // namespace snowflake
