// Pieces of text handling that lease records, URLs and settings share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace snowflake {

// Removes from `text` everything up to and including the first `separator`, and returns what
// came before it: all of the text if there is none.
std::string_view take_until(std::string_view& text, char separator);

// Without leading and trailing spaces, tabs and carriage returns.
std::string_view trim(std::string_view text);

// Decimal digits only, and at most `max`.
std::optional<uint64_t> parse_decimal(std::string_view text, uint64_t max);

// Writes `text` with its %XX escapes decoded and returns the size, which is at most text.size().
// Gives nothing for a broken escape or a zero byte.
std::optional<size_t> percent_decode(std::string_view text, char* out);

// Turns text from outside the database into one line of ASCII, which is safe to log and valid in
// every encoding. Each run of blanks and control characters becomes a space, and other bytes '?'.
// Works in place, and returns `text`.
char* make_printable(char* text);

struct NumberRange {
    int32_t first = 0;
    int32_t last = 0;

    bool contains(int32_t number) const { return first <= number && number <= last; }
    bool operator==(const NumberRange&) const = default;
};

// "FIRST-LAST" or a single number.
std::optional<NumberRange> parse_number_range(std::string_view text);

// The number that ends a host name's first label: 3 for "db-3" and "db-3.db.prod.svc".
std::optional<int32_t> host_ordinal(std::string_view host_name);

// 64-bit FNV-1a with a final mix, so that the low bits depend on every byte.
uint64_t hash_text(std::string_view text);

}  // namespace snowflake
