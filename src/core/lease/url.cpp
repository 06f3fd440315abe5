#include "core/lease/url.h"

#include "core/lease/text.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace snowflake {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kMaxNamespaceBytes = 63;
constexpr size_t kMaxRegionBytes = 63;
constexpr const char* kBadEscape = "it has a \"%\" that does not begin an escape such as %40";
constexpr const char* kBadPort = "a port is not a number from 1 to 65535";
constexpr const char* kStrayOption =
    R"(it has an option out of place; put "?" before the first and "&" between them, and write )"
    R"(any other "=" as %3D)";

// Lists are words between spaces.
constexpr std::string_view kCertificateOptions = "cacert cert key";
constexpr std::string_view kAwsOptions = "region credentials profile";
constexpr std::string_view kPublicOptions =
    "namespace trust keep_connection user host hostaddr port dbname service passfile sslmode "
    "sslrootcert sslcert sslkey sslcrl gssencmode channel_binding target_session_attrs "
    "application_name connect_timeout";

struct Scheme {
    std::string_view prefix;
    StoreKind kind;
    bool tls;
};

constexpr Scheme kSchemes[] = {
    {"postgresql://", StoreKind::postgresql, false},
    {"postgres://", StoreKind::postgresql, false},
    {"redis://", StoreKind::redis, false},
    {"rediss://", StoreKind::redis, true},
    {"valkey://", StoreKind::redis, false},
    {"valkeys://", StoreKind::redis, true},
    {"etcd://", StoreKind::etcd, false},
    {"etcds://", StoreKind::etcd, true},
    {"zookeeper://", StoreKind::zookeeper, false},
    {"zookeepers://", StoreKind::zookeeper, true},
    {"dynamodb://", StoreKind::dynamodb, false},
    {"dynamodbs://", StoreKind::dynamodb, true},
};

bool is_listed(std::string_view word, std::string_view list) {
    while (!list.empty()) {
        if (take_until(list, ' ') == word) return true;
    }
    return false;
}

// Decodes a part into the URL's storage, which has room: a URL has fewer parts than bytes.
bool keep(LeaseUrl& url, std::string_view part, const char*& kept) {
    char* out = url.storage + url.storage_size;
    const auto size = percent_decode(part, out);
    if (!size) return false;
    out[*size] = '\0';
    url.storage_size += *size + 1;
    kept = out;
    return true;
}

bool is_name_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
}

// Name characters and those in `more`, and at least one.
bool is_name(std::string_view text, std::string_view more = "") {
    return !text.empty() && std::all_of(text.begin(), text.end(), [&](char c) {
        return is_name_character(c) || more.find(c) != kNowhere;
    });
}

bool parse_port(std::string_view text, uint16_t& port) {
    port = static_cast<uint16_t>(parse_decimal(text, UINT16_MAX).value_or(0));
    return text.empty() || port != 0;
}

const char* parse_endpoints(std::string_view text, LeaseUrl& url) {
    url.endpoint_count = 0;
    do {
        if (url.endpoint_count == kMaxUrlEndpoints) return "it has more than 16 hosts";
        std::string_view part = take_until(text, ',');
        std::string_view host;
        if (part.starts_with('[')) {
            if (part.find(']') == kNowhere) return "an IPv6 address lacks its \"]\"";
            part.remove_prefix(1);
            host = take_until(part, ']');
            if (!take_until(part, ':').empty()) return kBadPort;
        } else {
            host = take_until(part, ':');
        }
        UrlEndpoint& endpoint = url.endpoints[url.endpoint_count++];
        if (!keep(url, host, endpoint.host)) return kBadEscape;
        if (!parse_port(part, endpoint.port)) return kBadPort;
    } while (!text.empty());
    return nullptr;
}

// libpq's host=A,B option, which replaces the hosts and keeps a single port.
const char* parse_host_option(std::string_view text, LeaseUrl& url) {
    const uint16_t port = url.endpoints[0].port;
    url.endpoint_count = 0;
    do {
        if (url.endpoint_count == kMaxUrlEndpoints) return "it has more than 16 hosts";
        UrlEndpoint& endpoint = url.endpoints[url.endpoint_count++];
        endpoint.port = port;
        if (!keep(url, take_until(text, ','), endpoint.host)) return kBadEscape;
    } while (!text.empty());
    return nullptr;
}

// libpq's port option: one port for all hosts, or one each.
const char* parse_port_option(std::string_view text, LeaseUrl& url) {
    const auto count = static_cast<size_t>(std::count(text.begin(), text.end(), ',')) + 1;
    if (count != 1 && count != url.endpoint_count) return "its numbers of hosts and ports differ";
    for (size_t i = 0; i < url.endpoint_count; i++) {
        if (!parse_port(count == 1 ? text : take_until(text, ','), url.endpoints[i].port))
            return kBadPort;
    }
    return nullptr;
}

const char* parse_trust(std::string_view text, LeaseUrl& url) {
    if (text == "none")
        url.trust = StoreTrust::none;
    else if (text == "new")
        url.trust = StoreTrust::new_store;
    else if (text == "all")
        url.trust = StoreTrust::all;
    else
        return R"(its "trust" is not "none", "new" or "all")";
    return nullptr;
}

// libpq judges its own options.
const char* check_store_option(std::string_view key, const LeaseUrl& url) {
    if (url.kind == StoreKind::postgresql) return nullptr;
    if (is_listed(key, kCertificateOptions))
        return url.tls ? nullptr
                       : R"(it has certificate options, but its scheme lacks the "s" of TLS)";
    if (url.kind == StoreKind::dynamodb && is_listed(key, kAwsOptions)) return nullptr;
    return "it has an option other than namespace, trust, keep_connection, user, password, cacert, "
           "cert, key and DynamoDB's region, credentials and profile";
}

const char* add_option(UrlOption option, LeaseUrl& url) {
    const std::string_view key = option.key;
    const std::string_view value = option.value;
    if (key == "trust") return parse_trust(value, url);
    if (key == "namespace") {
        if (!is_name(value) || value.size() > kMaxNamespaceBytes)
            return R"(its "namespace" is not 1 to 63 letters, digits, "_", "-" and ".")";
        url.lease_namespace = option.value;
    } else if (key == "user") {
        url.user = option.value;
        url.user_may_be_password = false;
    } else if (key == "password") {
        url.password = option.value;
    } else if (key == "keep_connection") {
        url.keep_connection = is_listed(value, "on true yes 1");
        if (!is_listed(value, "on true yes 1 off false no 0"))
            return R"(its "keep_connection" is not "on" or "off")";
    } else if (const char* error = check_store_option(key, url)) {
        return error;
    } else if (url.option_count == kMaxUrlOptions) {
        return "it has more than 24 options";
    } else {
        url.options[url.option_count++] = option;
    }
    return nullptr;
}

const char* parse_options(std::string_view text, LeaseUrl& url) {
    std::string_view ports;
    while (!text.empty()) {
        std::string_view value = take_until(text, '&');
        if (value.find('=') == kNowhere) return "an option lacks its \"=\"";
        const std::string_view key = take_until(value, '=');
        if (is_public_option(key) && value.find('=') != kNowhere) return kStrayOption;
        const char* error = nullptr;
        UrlOption option{};
        if (key == "host" && url.kind == StoreKind::postgresql)
            error = parse_host_option(value, url);
        else if (key == "port" && url.kind == StoreKind::postgresql)
            ports = value;
        else if (!is_name(key))
            error = "an option's name is not a plain word";
        else if (keep(url, key, option.key) && keep(url, value, option.value))
            error = add_option(option, url);
        else
            error = kBadEscape;
        if (error != nullptr) return error;
    }
    return ports.empty() ? nullptr : parse_port_option(ports, url);
}

const char* check_dynamodb(const LeaseUrl& url) {
    const char* region = url.option("region");
    if (!is_name(url.path, ":/")) return "its path is not the name of a DynamoDB table";
    if (region == nullptr || !is_name(region) || std::string_view(region).size() > kMaxRegionBytes)
        return "it needs the table's region, as in ?region=us-east-1";
    if (url.user[0] != '\0' && url.option("credentials") != nullptr)
        return R"(it has both a key ID and "credentials")";
    return nullptr;
}

const char* check_for_kind(const LeaseUrl& url) {
    const std::string_view path = url.path;
    if (url.kind == StoreKind::postgresql) return nullptr;
    for (size_t i = 0; i < url.endpoint_count; i++) {
        const std::string_view host = url.endpoints[i].host;
        const bool socket = url.kind == StoreKind::redis && !url.tls && host.starts_with('/');
        if (!socket && !is_name(host, ":"))
            return "a host is missing, or is not a name or an address";
    }
    if (url.kind == StoreKind::redis && !path.empty() && !parse_decimal(path, INT32_MAX))
        return "its path is not the number of a Redis database";
    if (url.kind == StoreKind::etcd && !path.empty())
        return "it has a path; keys are set apart with ?namespace=NAME";
    return url.kind == StoreKind::dynamodb ? check_dynamodb(url) : nullptr;
}

const char* parse_after_scheme(std::string_view text, LeaseUrl& url) {
    // A password with a raw "/" or "?" would otherwise be read as a host, and shown in errors.
    const size_t at = text.rfind('@');
    if (at != kNowhere && text.find_first_of("/?") < at)
        return R"(it has "/" or "?" before an "@"; write them as %2F, %3F and %40)";
    if (at != kNowhere) {
        std::string_view password{text.data(), at};
        text.remove_prefix(at + 1);
        url.user_may_be_password =
            url.kind == StoreKind::redis && at > 0 && password.find(':') == kNowhere;
        const std::string_view user = take_until(password, ':');
        if (!url.user_may_be_password && user.find('=') != kNowhere) return kStrayOption;
        if (!keep(url, user, url.user) || !keep(url, password, url.password)) return kBadEscape;
    }
    // Likewise "/db&password=x", which would be shown as the database's name.
    std::string_view path = take_until(text, '?');
    if (path.find_first_of("=&;") != kNowhere) return kStrayOption;
    if (const char* error = parse_endpoints(take_until(path, '/'), url)) return error;
    if (!keep(url, path, url.path)) return kBadEscape;
    if (const char* error = parse_options(text, url)) return error;
    return check_for_kind(url);
}

}  // namespace

const char* LeaseUrl::option(std::string_view key) const {
    for (size_t i = option_count; i > 0; i--) {
        if (key == options[i - 1].key) return options[i - 1].value;
    }
    return nullptr;
}

const char* parse_lease_url(std::string_view text, LeaseUrl& url) {
    if (text.size() > kMaxUrlBytes) return "it is longer than 2048 bytes";
    for (const Scheme& scheme : kSchemes) {
        if (!text.starts_with(scheme.prefix)) continue;
        url.kind = scheme.kind;
        url.tls = scheme.tls;
        text.remove_prefix(scheme.prefix.size());
        return parse_after_scheme(text, url);
    }
    return "it does not begin with postgresql://, redis[s]://, valkey[s]://, etcd[s]://, "
           "zookeeper[s]:// or dynamodb[s]://";
}

EndpointText format_endpoint(const char* host, uint16_t port) {
    const bool is_path = host[0] == '/';
    const bool ipv6 = !is_path && std::strchr(host, ':') != nullptr;
    char suffix[8] = "";
    if (port != 0 && !is_path) std::snprintf(suffix, sizeof suffix, ":%d", port);
    EndpointText out;
    std::snprintf(out.text, sizeof out.text, "%s%s%s%s", ipv6 ? "[" : "", host, ipv6 ? "]" : "",
                  suffix);
    return out;
}

bool is_public_option(std::string_view key) {
    return is_listed(key, kPublicOptions) || is_listed(key, kCertificateOptions) ||
           is_listed(key, kAwsOptions);
}

void mask_url_secrets(char* text, size_t size) {
    const std::string_view whole{text, size};
    const auto mask = [&](std::string_view part) {
        std::fill_n(text + (part.data() - text), part.size(), '*');
    };
    LeaseUrl url;
    if (parse_lease_url(whole, url) != nullptr) return mask(whole);

    std::string_view rest = whole;
    rest.remove_prefix(whole.find("://") + 3);
    if (const size_t at = rest.rfind('@'); at != kNowhere) {
        std::string_view login{rest.data(), at};
        const bool lone = login.find(':') == kNowhere;
        if (!lone || url.kind != StoreKind::redis) take_until(login, ':');  // redis://PASSWORD@host
        mask(login);
    }
    take_until(rest, '?');
    while (!rest.empty()) {
        std::string_view value = take_until(rest, '&');
        if (!is_public_option(take_until(value, '='))) mask(value);
    }
}

}  // namespace snowflake
