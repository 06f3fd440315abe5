// etcd as the store, through its v3 JSON gateway: a key for each record under
// /snowflake/NAMESPACE/, and a transaction for each exchange.
//
// etcd's own leases are not used. They delete the record, which the next holder must read.
#include "pg/lease/driver.h"

#ifndef SNOWFLAKE_WITHOUT_HTTP

#include <openssl/evp.h>

#include <cstdio>
#include <cstring>

#include "core/lease/text.h"
#include "pg/lease/http.h"

namespace snowflake {
namespace {

struct Key {
    Key(const Exchange& exchange, const char* separator, const char* name) {
        std::snprintf(text, sizeof text, "/snowflake/%s%s%s", exchange.url.lease_namespace,
                      separator, name);
    }
    char text[112];
};

constinit Http http;
constinit Buffer& request = http.request;

// A login costs etcd a bcrypt check and a Raft write. So the token, which every member accepts, is
// kept through new connections for as long as requests that carry it are answered.
bool logged_in = false;
char token[kMaxSecretBytes] = {};  // empty while etcd's authentication is off

bool post(Exchange& exchange, const char* path) {
    if (token[0] != '\0') http.add_header("Authorization", token);
    return http.post(exchange, path);
}

// etcd's own client tells these errors apart by their text too: their codes are not their own.
bool says(std::string_view words) {
    return !http.succeeded() && http.message().find(words) != std::string_view::npos;
}

bool log_in(Exchange& exchange) {
    token[0] = '\0';
    request.clear();
    request.add(R"({"name":)").add_string(exchange.url.user);
    request.add(R"(,"password":)").add_string(exchange.password).add("}");
    if (!post(exchange, "/v3/auth/authenticate")) return false;
    if (!says("authentication is not enabled")) {
        exchange.refused = says("authentication failed");
        if (!http.succeeded()) return http.fail_with_reply(exchange);
        const std::string_view given = http.reply()["token"].text();
        if (given.empty() || given.size() >= sizeof token)
            return exchange.fail("it gave no usable token");
        std::snprintf(token, sizeof token, "%.*s", static_cast<int>(given.size()), given.data());
    }
    logged_in = true;
    return true;
}

bool wants_new_login() {
    return says("invalid auth token") || says("user name is empty") ||
           says("revision of auth store is old") || says("revision in header is old");
}

// Each branch of a swap ends by reading the guard and the key.
void add_reads(const Exchange& exchange) {
    request.add(R"({"request_range":{"key":)").add_base64(Key(exchange, "/", kGuardKeyText).text);
    request.add(R"(}},{"request_range":{"key":)").add_base64(Key(exchange, "/", exchange.key).text);
    request.add("}}]");
}

void write_swap(const Exchange& exchange) {
    const Key key(exchange, "/", exchange.key);
    request.add(R"({"compare":[{"result":"EQUAL","key":)").add_base64(key.text);
    if (exchange.expected[0] == '\0') {
        request.add(R"(,"target":"CREATE","create_revision":"0")");
    } else {
        request.add(R"(,"target":"VALUE","value":)").add_base64(exchange.expected);
    }
    request.add(R"(}],"success":[{"request_put":{"key":)").add_base64(key.text);
    request.add(R"(,"value":)").add_base64(exchange.desired).add("}},");
    add_reads(exchange);
    request.add(R"(,"failure":[)");
    add_reads(exchange);
    request.add("}");
}

void write_scan(const Exchange& exchange) {
    request.add(R"({"success":[{"request_range":{"key":)").add_base64(Key(exchange, "/", "").text);
    // "0" is the character after "/".
    request.add(R"(,"range_end":)").add_base64(Key(exchange, "0", "").text).add("}}]}");
}

// Empty if it is not base64, or longer than any of ours.
std::string_view decode_base64(std::string_view text, RecordText& out) {
    if (text.empty() || text.size() / 4 * 3 + 3 > sizeof out.bytes) return {};
    const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(out.bytes),
                                     reinterpret_cast<const unsigned char*>(text.data()),
                                     static_cast<int>(text.size()));
    const int padding = text.ends_with("==") ? 2 : static_cast<int>(text.ends_with('='));
    if (size < padding) return {};
    return {out.bytes, static_cast<size_t>(size - padding)};
}

bool read_range(Exchange& exchange, Json range) {
    const Key prefix(exchange, "/", "");
    for (Json pair = range["kvs"].first(); pair; pair = pair.next()) {
        RecordText key_bytes;
        RecordText value_bytes;
        std::string_view key = decode_base64(pair["key"].text(), key_bytes);
        if (!key.starts_with(prefix.text)) continue;
        key.remove_prefix(strlen(prefix.text));
        if (!exchange.found_record(key, decode_base64(pair["value"].text(), value_bytes))) {
            return false;
        }
    }
    return true;
}

bool transact(Exchange& exchange) {
    request.clear();
    if (exchange.key != nullptr) {
        write_swap(exchange);
    } else {
        write_scan(exchange);
    }
    if (!post(exchange, "/v3/kv/txn")) return false;
    exchange.refused = says("permission denied") || says("database space exceeded");
    return true;
}

// etcd need not say that a token is bad. One from before a restore names a Raft index that is yet
// to come, and etcd waits for it, until we or a proxy give up.
bool transact_with_login(Exchange& exchange) {
    if (logged_in) {
        logged_in = false;
        if (!transact(exchange)) return false;
        logged_in = http.succeeded() || exchange.refused;
        if (!wants_new_login()) return true;
    }
    return (exchange.url.user[0] == '\0' || log_in(exchange)) && transact(exchange);
}

bool run(Exchange& exchange) {
    exchange.token = token;
    if (!http.connect(exchange) || !transact_with_login(exchange)) return false;
    if (!http.succeeded()) return http.fail_with_reply(exchange);

    const Json parts = http.reply()["responses"];
    if (!parts.is_array()) return exchange.fail("its reply is not a transaction's");
    const Json header = http.reply()["header"];
    exchange.found_incarnation(header["cluster_id"].text());
    exchange.found_revision(parse_decimal(header["revision"].text(), UINT64_MAX).value_or(0));
    for (Json part = parts.first(); part; part = part.next()) {
        if (!read_range(exchange, part["response_range"])) return false;
    }
    return true;
}

void disconnect() {
    http.close();
}

void forget() {
    logged_in = false;
    token[0] = '\0';
}

}  // namespace

const StoreDriver kEtcdDriver{2379, run, disconnect, forget, true, "libcurl and cJSON"};

}  // namespace snowflake

#else

const snowflake::StoreDriver snowflake::kEtcdDriver{.library = "libcurl and cJSON"};

#endif
