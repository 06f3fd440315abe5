#include "pg/lease/buffer.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "pg/lease/driver.h"

namespace snowflake {

Buffer& Buffer::clear() {
    size_ = 0;
    broken_ = false;
    return *this;
}

bool Buffer::reserve(size_t more) {
    broken_ = broken_ || size_ + more > kMaxReplyBytes;
    if (broken_ || size_ + more < capacity_) return !broken_;
    void* grown = std::realloc(bytes_, 2 * (size_ + more) + 1);
    broken_ = grown == nullptr;
    if (broken_) return false;
    bytes_ = static_cast<char*>(grown);
    capacity_ = 2 * (size_ + more) + 1;
    return true;
}

Buffer& Buffer::add(std::string_view text) {
    if (!reserve(text.size())) return *this;
    size_ = std::copy(text.begin(), text.end(), bytes_ + size_) - bytes_;
    bytes_[size_] = '\0';
    return *this;
}

Buffer& Buffer::add_hex(std::string_view bytes) {
    for (const char c : bytes) {
        char digits[4];
        std::snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(c));
        add(digits);
    }
    return *this;
}

Buffer& Buffer::add_string(std::string_view text) {
    add("\"");
    for (const char c : text) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte >= ' ' && c != '"' && c != '\\') {
            add({&c, 1});
        } else {
            char escape[8];
            std::snprintf(escape, sizeof escape, "\\u%04x", byte);
            add(escape);
        }
    }
    return add("\"");
}

Buffer& Buffer::add_base64(std::string_view text) {
    add("\"");
    if (reserve(2 * text.size() + 4)) {
        size_ += EVP_EncodeBlock(reinterpret_cast<unsigned char*>(bytes_ + size_),
                                 reinterpret_cast<const unsigned char*>(text.data()),
                                 static_cast<int>(text.size()));
    }
    return add("\"");
}

}  // namespace snowflake
