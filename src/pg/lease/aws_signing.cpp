// Credentials come from the URL, a file or the environment. No metadata service is ever asked.
//
// libcurl's own signing would not do. Before 7.86 it signs the host without its port and leaves out
// the session token, and before 8.4 it cannot sign for another clock's time.
#ifndef SNOWFLAKE_WITHOUT_HTTP

#include "pg/lease/aws_signing.h"

#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/lease/aws_profile.h"
#include "core/lease/text.h"

namespace snowflake {
namespace {

constexpr long kHarmlessSkewS = 120;
constexpr const char* kAlgorithm = "AWS4-HMAC-SHA256";

constinit Buffer file_text;
constinit Buffer key_id;
constinit Buffer secret;
constinit Buffer session_token;
constinit Buffer header_names;
constinit Buffer text;
long ahead_s = 0;

const char* variable(const char* name, const char* otherwise = "") {
    const char* value = getenv(name);
    return value != nullptr && *value != '\0' ? value : otherwise;
}

bool read_profile(Exchange& exchange, const char* path, AwsProfile& profile) {
    const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = file < 0 ? -1 : 1;
    for (file_text.clear(); size > 0 && !file_text.broken();) {
        char bytes[4096];
        size = read(file, bytes, sizeof bytes);
        if (size > 0) file_text.add({bytes, static_cast<size_t>(size)});
    }
    const int cause = size < 0 ? errno : EFBIG;
    if (file >= 0) close(file);
    if (size != 0) return exchange.fail("could not read \"%s\": %s", path, strerror(cause));
    const char* name = exchange.url.option("profile");
    if (name == nullptr) name = variable("AWS_PROFILE", "default");
    profile = find_aws_profile(file_text.view(), name);
    return (!profile.key_id.empty() && !profile.secret.empty()) ||
           exchange.fail(R"("%s" lacks aws_access_key_id or aws_secret_access_key under [%s])",
                         path, name);
}

bool find_credentials(Exchange& exchange, AwsProfile& found) {
    if (exchange.url.user[0] != '\0') {
        found = {exchange.url.user, exchange.password, ""};
        return !found.secret.empty() ||
               exchange.fail("the URL's key ID needs its secret in snowflake.lease_password_file");
    }
    if (const char* path = exchange.url.option("credentials"))
        return read_profile(exchange, path, found);
    found = {variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
             variable("AWS_SESSION_TOKEN")};
    if (!found.key_id.empty() && !found.secret.empty()) return true;
    if (const char* path = variable("AWS_SHARED_CREDENTIALS_FILE", nullptr))
        return read_profile(exchange, path, found);
    return exchange.fail(
        "there are no AWS credentials; put a key ID or credentials=FILE in the URL, or set "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
}

struct Digest {
    std::string_view view() const { return {reinterpret_cast<const char*>(bytes), sizeof bytes}; }
    unsigned char bytes[SHA256_DIGEST_LENGTH] = {};
};

const unsigned char* bytes_of(std::string_view data) {
    return reinterpret_cast<const unsigned char*>(data.data());
}

// If OpenSSL fails in either, the signature is wrong and AWS says so.
Digest sha256(std::string_view data) {
    Digest digest;
    SHA256(bytes_of(data), data.size(), digest.bytes);
    return digest;
}

Digest hmac(std::string_view key, std::string_view data) {
    Digest digest;
    HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(data), data.size(),
         digest.bytes, nullptr);
    return digest;
}

// Adds the headers to the post, and leaves their names in `header_names`. Returns the hash of what
// AWS calls the canonical request.
Digest add_signed_headers(const Exchange& exchange, Http& http, const char* operation,
                          const char* time_text) {
    char target[48];
    std::snprintf(target, sizeof target, "DynamoDB_20120810.%s", operation);
    const EndpointText host = http_host(exchange);
    const std::pair<const char*, std::string_view> sorted_headers[] = {
        {"content-type", "application/x-amz-json-1.0"},
        {"host", host.text},
        {"x-amz-date", time_text},
        {"x-amz-security-token", session_token.view()},
        {"x-amz-target", target}};
    header_names.clear();
    text.clear().add("POST\n/\n\n");
    for (const auto& [name, value] : sorted_headers) {
        if (value.empty()) continue;
        http.add_header(name, value);
        header_names.add(header_names.view().empty() ? "" : ";").add(name);
        text.add(name).add(":").add(value).add("\n");
    }
    text.add("\n").add(header_names.view()).add("\n").add_hex(sha256(http.request.view()).view());
    return sha256(text.view());
}

Digest signing_key(std::string_view scope) {
    Digest key = hmac(text.clear().add("AWS4").add(secret.view()).view(), take_until(scope, '/'));
    while (!scope.empty()) key = hmac(key.view(), take_until(scope, '/'));
    return key;
}

}  // namespace

bool load_aws_credentials(Exchange& exchange) {
    AwsProfile found;
    exchange.token = nullptr;  // the buffer may move
    if (!find_credentials(exchange, found)) return false;
    if (key_id.clear().add(found.key_id).broken() || secret.clear().add(found.secret).broken() ||
        session_token.clear().add(trim(found.session_token)).broken()) {
        return exchange.fail("out of memory");
    }
    exchange.token = session_token.text();  // AWS quotes it when a signature is wrong
    return (key_id.view().find_first_of("\r\n") == std::string_view::npos &&
            session_token.view().size() < kMaxSecretBytes) ||
           exchange.fail("the key ID has a line break, or the session token is too long");
}

// Signature Version 4.
void sign_for_aws(const Exchange& exchange, Http& http, const char* operation) {
    const time_t aws_now = time(nullptr) - ahead_s;
    tm parts{};
    gmtime_r(&aws_now, &parts);
    char time_text[32] = "";
    strftime(time_text, sizeof time_text, "%Y%m%dT%H%M%SZ", &parts);
    char scope[128];
    std::snprintf(scope, sizeof scope, "%.8s/%s/dynamodb/aws4_request", time_text,
                  exchange.url.option("region"));

    const Digest request_hash = add_signed_headers(exchange, http, operation, time_text);
    const Digest key = signing_key(scope);
    text.clear().add(kAlgorithm).add("\n").add(time_text).add("\n").add(scope).add("\n");
    const Digest signature = hmac(key.view(), text.add_hex(request_hash.view()).view());

    text.clear().add(kAlgorithm).add(" Credential=").add(key_id.view()).add("/").add(scope);
    text.add(", SignedHeaders=").add(header_names.view());
    http.add_header("Authorization", text.add(", Signature=").add_hex(signature.view()).view());
}

bool adopt_aws_clock(const Http& http) {
    if (http.reply_date() < 0) return false;
    const long seconds = time(nullptr) - http.reply_date();
    if (labs(seconds - ahead_s) <= kHarmlessSkewS) return false;
    ahead_s = seconds;
    return true;
}

void forget_aws_clock() {
    ahead_s = 0;
}

}  // namespace snowflake

#endif
