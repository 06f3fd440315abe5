// Redis as the store: one hash a namespace, so that its records and its guard are kept, evicted
// or lost together, and one Lua script, which Redis runs atomically.
//
// hiredis connects, and writes and reads the protocol. The bytes pass through a Stream of ours,
// because hiredis has no TLS before 1.0, and later checks no host name.
#include "pg/lease/driver.h"

#ifndef SNOWFLAKE_WITHOUT_HIREDIS

#include <hiredis/hiredis.h>
#include <openssl/rand.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "core/lease/text.h"
#include "pg/lease/stream.h"

namespace snowflake {
namespace {

// `born` tells this hash from any earlier one. Managed services refuse INFO and TIME in scripts.
constexpr const char* kScript = R"lua(
redis.call('HSETNX', KEYS[1], 'born', ARGV[1])
local born = redis.call('HGET', KEYS[1], 'born')
if #ARGV == 1 then
    return {born, redis.call('HGETALL', KEYS[1])}
end
if (redis.call('HGET', KEYS[1], ARGV[2]) or '') == ARGV[3] then
    redis.call('HSET', KEYS[1], ARGV[2], ARGV[4])
end
return {born, {'guard', redis.call('HGET', KEYS[1], 'guard'),
               ARGV[2], redis.call('HGET', KEYS[1], ARGV[2])}}
)lua";

redisContext* context = nullptr;
constinit Stream stream;
redisReply* reply = nullptr;

void drop_reply() {
    if (reply != nullptr) freeReplyObject(reply);
    reply = nullptr;
}

// Leaves the next answer, which may be an error, in `reply`.
bool receive_reply(Exchange& exchange) {
    drop_reply();
    for (size_t received = 0; received < kMaxReplyBytes;) {
        void* parsed = nullptr;
        if (redisReaderGetReply(context->reader, &parsed) != REDIS_OK)
            return exchange.fail("%s", context->reader->errstr);
        reply = static_cast<redisReply*>(parsed);
        if (reply != nullptr) return true;
        char bytes[16384];
        const size_t size = stream.receive(exchange, bytes, sizeof bytes);
        if (size == 0) return false;
        received += size;
        if (redisReaderFeed(context->reader, bytes, size) != REDIS_OK)
            return exchange.fail("out of memory");
    }
    return exchange.fail("its reply is too long");
}

bool receive_answer(Exchange& exchange) {
    return receive_reply(exchange) &&
           (reply->type != REDIS_REPLY_ERROR || exchange.fail("%s", reply->str));
}

// Sends the words that are neither null nor after a null.
bool send(Exchange& exchange, std::initializer_list<const char*> words) {
    const char* argv[8];
    int argc = 0;
    for (const char* word : words) {
        if (word == nullptr) break;
        argv[argc++] = word;
    }
    char* bytes = nullptr;
    const auto size = redisFormatCommandArgv(&bytes, argc, argv, nullptr);
    if (size < 0) return exchange.fail("out of memory");
    const bool sent = stream.send(exchange, {bytes, static_cast<size_t>(size)});
    redisFreeCommand(bytes);
    return sent;
}

// An error can quote the start of a command's arguments, so only its code is safe to show.
bool login_failed(Exchange& exchange) {
    const auto code_size = static_cast<int>(strcspn(reply->str, " "));
    return exchange.fail("authentication failed (%.*s)", code_size, reply->str);
}

// A user without a password is one that has `nopass`. A lone word is tried as the password first.
bool log_in(Exchange& exchange) {
    const char* user = exchange.url.user;
    const bool lone_word = exchange.url.user_may_be_password && *exchange.password == '\0';
    if (*user == '\0' && *exchange.password == '\0') return true;
    bool needs_none = false;
    if (*user == '\0' || lone_word) {
        const char* password = lone_word ? user : exchange.password;
        if (!send(exchange, {"AUTH", password}) || !receive_reply(exchange)) return false;
        if (reply->type != REDIS_REPLY_ERROR) return true;
        // Redis has no password yet, or is so old that the next command must tell.
        needs_none = strncmp(reply->str, "ERR ", 4) == 0;
    }
    if (*user != '\0') {
        if (!send(exchange, {"AUTH", user, exchange.password}) || !receive_reply(exchange))
            return false;
    }
    return reply->type != REDIS_REPLY_ERROR || needs_none || login_failed(exchange);
}

bool connect(Exchange& exchange) {
    const LeaseUrl& url = exchange.url;
    context = exchange.address[0] == '\0' ? redisConnectUnixNonBlock(exchange.host)
                                          : redisConnectNonBlock(exchange.address, exchange.port);
    if (context == nullptr) return exchange.fail("out of memory");
    if (context->err != 0) return exchange.fail("%s", context->errstr);
    if (!stream.open(exchange, context->fd) || !log_in(exchange)) return false;
    return url.path[0] == '\0' || strcmp(url.path, "0") == 0 ||
           (send(exchange, {"SELECT", url.path}) && receive_answer(exchange));
}

std::string_view text_of(const redisReply* element) {
    if (element->type != REDIS_REPLY_STRING) return {};
    return {element->str, static_cast<size_t>(element->len)};
}

// From the answer to INFO; empty if it is not there.
NodeName info_field(std::string_view name) {
    for (std::string_view lines = text_of(reply); !lines.empty();) {
        std::string_view line = take_until(lines, '\n');
        if (take_until(line, ':') == name) return NodeName::of(trim(line));
    }
    return {};
}

// run_id changes with every start, and master_replid with every promotion. They are read after the
// script and never return to a former value, so a change in between counts as one before it.
bool read_incarnation(Exchange& exchange, const NodeName& born) {
    if (!receive_answer(exchange)) return false;
    const NodeName run = info_field("run_id");
    if (!receive_answer(exchange)) return false;
    const NodeName history = info_field("master_replid");
    if (info_field("role").view() != "master") return exchange.fail("this server is a replica");
    const auto is_blank = [](const NodeName& id) {
        return id.view().find_first_not_of('0') == std::string_view::npos;
    };
    if ((is_blank(run) || is_blank(history)) && exchange.url.trust != StoreTrust::all) {
        return exchange.fail(
            "its INFO has no %s, so a restart or failover that lost leases would go unnoticed; use "
            "another store, or add trust=all if this one cannot lose a write",
            is_blank(run) ? "run_id" : "master_replid");
    }
    char text[3 * sizeof born.bytes];
    std::snprintf(text, sizeof text, "%s/%s/%s", run.bytes, history.bytes, born.bytes);
    exchange.found_incarnation(text);
    return true;
}

bool send_exchange(Exchange& exchange) {
    char hash[96];
    std::snprintf(hash, sizeof hash, "snowflake:%s", exchange.url.lease_namespace);
    uint64_t random = 0;
    if (RAND_bytes(reinterpret_cast<unsigned char*>(&random), sizeof random) != 1)
        return exchange.fail("could not draw a random number");
    char born[24];
    std::snprintf(born, sizeof born, "%" PRIx64, random);
    return send(exchange, {"EVAL", kScript, "1", hash, born, exchange.key, exchange.expected,
                           exchange.desired}) &&
           send(exchange, {"INFO", "server"}) && send(exchange, {"INFO", "replication"});
}

bool run(Exchange& exchange) {
    if (context == nullptr && !connect(exchange)) return false;
    if (!send_exchange(exchange) || !receive_answer(exchange)) return false;
    if (reply->type != REDIS_REPLY_ARRAY || reply->elements != 2 ||
        reply->element[1]->type != REDIS_REPLY_ARRAY) {
        return exchange.fail("its reply is not the script's");
    }
    const redisReply* fields = reply->element[1];
    for (size_t i = 0; i + 1 < fields->elements; i += 2) {
        if (fields->element[i + 1]->type == REDIS_REPLY_NIL) continue;
        if (!exchange.found_record(text_of(fields->element[i]), text_of(fields->element[i + 1]))) {
            return false;
        }
    }
    return read_incarnation(exchange, NodeName::of(text_of(reply->element[0])));
}

void disconnect() {
    drop_reply();
    stream.close();
    if (context != nullptr) redisFree(context);
    context = nullptr;
}

}  // namespace

const StoreDriver kRedisDriver{6379, run, disconnect, nullptr, true, "hiredis"};

}  // namespace snowflake

#else

const snowflake::StoreDriver snowflake::kRedisDriver{.library = "hiredis"};

#endif
