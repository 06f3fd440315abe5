// Credentials come from the URL, a file or the environment. No metadata service is ever asked.
#ifndef SNOWFLAKE_WITHOUT_HTTP

#include "pg/lease/aws_signing.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/lease/aws_profile.h"

namespace snowflake {
namespace {

constexpr long kHarmlessSkewS = 120;
constexpr unsigned kCurlThatTakesDates = 0x080400;  // older ones send a given X-Amz-Date twice

constinit Buffer file_text;
constinit Buffer key_id;
constinit Buffer secret;
constinit Buffer session_token;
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

}  // namespace

bool load_aws_credentials(Exchange& exchange) {
    AwsProfile found;
    exchange.token = nullptr;  // the buffer may move
    if (!find_credentials(exchange, found)) return false;
    if (key_id.clear().add(found.key_id).broken() || secret.clear().add(found.secret).broken() ||
        session_token.clear().add(found.session_token).broken()) {
        return exchange.fail("out of memory");
    }
    exchange.token = session_token.text();  // AWS quotes it when a signature is wrong
    return (key_id.view().find_first_of("\r\n") == std::string_view::npos &&
            session_token.view().size() < kMaxSecretBytes) ||
           exchange.fail("the key ID has a line break, or the session token is too long");
}

void sign_for_aws([[maybe_unused]] const Exchange& exchange, Http& http) {
#if CURL_AT_LEAST_VERSION(7, 75, 0)
    char scope[96];
    std::snprintf(scope, sizeof scope, "aws:amz:%s:dynamodb", exchange.url.option("region"));
    curl_easy_setopt(http.handle(), CURLOPT_AWS_SIGV4, scope);
    curl_easy_setopt(http.handle(), CURLOPT_USERNAME, key_id.text());
    curl_easy_setopt(http.handle(), CURLOPT_PASSWORD, secret.text());
#endif
    if (!session_token.view().empty())
        http.add_header("X-Amz-Security-Token", session_token.view());
    const time_t aws_now = time(nullptr) - ahead_s;
    char date[32];
    tm parts{};
    if (ahead_s != 0 && gmtime_r(&aws_now, &parts) != nullptr)
        http.add_header("X-Amz-Date",
                        {date, strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", &parts)});
}

long clock_ahead_of_aws_s(const Http& http) {
    const long seconds = http.reply_date() < 0 ? 0 : time(nullptr) - http.reply_date();
    return labs(seconds) > kHarmlessSkewS ? seconds : 0;
}

bool adopt_aws_clock(const Http& http) {
    const long seconds = clock_ahead_of_aws_s(http);
    if (http.reply_date() < 0 || labs(seconds - ahead_s) <= kHarmlessSkewS ||
        curl_version_info(CURLVERSION_NOW)->version_num < kCurlThatTakesDates) {
        return false;
    }
    ahead_s = seconds;
    return true;
}

void forget_aws_clock() {
    ahead_s = 0;
}

}  // namespace snowflake

#endif
