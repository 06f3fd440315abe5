// Growing text that remembers running out of memory, so that callers check once.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace snowflake {

// For static variables: the memory is reused, and never freed.
class Buffer {
public:
    std::string_view view() const { return {bytes_, size_}; }
    const char* text() const { return size_ > 0 ? bytes_ : ""; }  // NUL-terminated
    std::span<char> bytes() { return {bytes_, size_}; }
    bool broken() const { return broken_; }

    Buffer& clear();
    Buffer& add(std::string_view text);
    Buffer& add_hex(std::string_view bytes);
    // Both add a JSON string, with its quotes.
    Buffer& add_string(std::string_view text);
    Buffer& add_base64(std::string_view text);

private:
    bool reserve(size_t more);

    char* bytes_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
    bool broken_ = false;
};

}  // namespace snowflake
