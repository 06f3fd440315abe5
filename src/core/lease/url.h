// snowflake.lease_url: SCHEME://[USER[:PASSWORD]@][HOST[:PORT][,...]][/PATH][?KEY=VALUE[&...]]
#pragma once

#include "core/lease/lease.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace snowflake {

constexpr size_t kMaxUrlBytes = 2048;
constexpr size_t kMaxUrlEndpoints = 16;
constexpr size_t kMaxUrlOptions = 24;

enum class StoreKind : uint8_t { postgresql, redis, etcd, zookeeper, dynamodb };

struct UrlEndpoint {
    const char* host;  // a name, an address without brackets, a socket's path, or ""
    uint16_t port;     // 0 if none is given
};

struct UrlOption {
    const char* key;
    const char* value;
};

// Every part is decoded, NUL-terminated and never null. The parts point into `storage`.
struct LeaseUrl {
    LeaseUrl() = default;
    LeaseUrl(const LeaseUrl&) = delete;
    LeaseUrl& operator=(const LeaseUrl&) = delete;

    // The value of one of the store's own options, or null.
    const char* option(std::string_view key) const;

    StoreKind kind = StoreKind::postgresql;
    bool tls = false;  // the scheme's "s"
    const char* user = "";
    const char* password = "";
    bool user_may_be_password = false;  // redis://WORD@HOST, which redis-cli reads so
    const char* path = "";              // without its slash
    const char* lease_namespace = "default";
    StoreTrust trust = StoreTrust::none;
    std::optional<bool> keep_connection;
    UrlEndpoint endpoints[kMaxUrlEndpoints] = {};  // at least one
    size_t endpoint_count = 0;
    UrlOption options[kMaxUrlOptions] = {};
    size_t option_count = 0;

    char storage[2 * kMaxUrlBytes] = {};
    size_t storage_size = 0;
};

// Fills a new `url` and returns null, or says what is wrong. The message never quotes the text,
// in which a password may be anywhere.
const char* parse_lease_url(std::string_view text, LeaseUrl& url);

struct EndpointText {
    char text[kMaxUrlBytes];
};

// "db:6379" or "[::1]:6379". The port is left out if it is 0, and after a socket's path.
EndpointText format_endpoint(const char* host, uint16_t port);

// Whether the option is known to hold no secret. A mistyped name, such as "Password", is not.
bool is_public_option(std::string_view key);

// Overwrites with '*' whatever may be a secret, and all of a text that does not parse.
void mask_url_secrets(char* text, size_t size);

}  // namespace snowflake
