// What a store must provide: an exchange, which reads all records or swaps one.
//
// A driver never raises a server error and never blocks: it waits through Exchange::await(), and
// reports with Exchange::fail(). It keeps its connection in static variables, as a process talks
// to one store at a time. After a failure its disconnect() is called.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/lease/url.h"

namespace snowflake {

// No honest reply comes near this: 65,536 records take 16 MB at most from etcd.
inline constexpr size_t kMaxReplyBytes = size_t{64} << 20U;

inline constexpr const char* kGuardKeyText = "guard";

// Of a password or a token.
inline constexpr size_t kMaxSecretBytes = 8192;

// When to stop waiting.
struct WaitLimit {
    int64_t deadline_steady_ms;
    bool (*interrupted)();
};

int64_t steady_ms();

class Exchange {
public:
    const LeaseUrl& url;
    const char* password;  // "" if there is none
    int64_t ttl_ms;

    // Where to connect, if not yet connected.
    const char* host;
    const char* address;  // the host's numeric address; "" for a socket's path
    uint16_t port;        // 0 leaves it to libpq

    // A scan if `key` is null. Otherwise `desired` is stored if the key holds `expected`, or is
    // absent and `expected` is "". Either way the guard and the key are then read.
    const char* key;
    const char* expected;
    const char* desired;

    WaitLimit limit;

    // A driver sets these as it learns them.
    const char* token = nullptr;  // kept out of messages, as the password is
    bool refused = false;         // the store said no: another host, or another try now, will too

    // What was read. Keys that are not ours are ignored.
    void found_incarnation(std::string_view text);
    void found_revision(uint64_t revision);
    bool found_record(std::string_view key_text, std::string_view text);
    // Before failing: `desired` was stored, and only the reads after it are missing.
    void found_swap_stored();

    // Notes the cause, and returns false.
    bool fail(const char* format, ...) __attribute__((format(printf, 2, 3)));

    // Both fail the exchange when the limit is reached.
    enum class Ready : uint8_t { to_read, to_write };
    bool await(int socket, Ready ready);
    bool may_wait();

    // Sleeps for a random part of longest_ms. False if the limit leaves no time for another try.
    bool back_off(int64_t longest_ms) const;

    struct StoreResult& result;
};

struct StoreDriver {
    uint16_t default_port;
    bool (*exchange)(Exchange& exchange);  // null in a build without the client library
    void (*disconnect)();
    void (*forget)();       // null, or drops what outlives a connection, for another URL
    bool keeps_connection;  // between renewals, unless the URL says
    const char* library;
};

extern const StoreDriver kPostgresDriver;
extern const StoreDriver kRedisDriver;
extern const StoreDriver kEtcdDriver;
extern const StoreDriver kZooKeeperDriver;
extern const StoreDriver kDynamoDriver;

}  // namespace snowflake
