#include "pg/lease/store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <new>

#include "pg/lease/resolve.h"

namespace snowflake {
namespace {

constexpr size_t kMaxPasswordBytes = 2048;

struct Store {
    LeaseUrl url;
    const StoreDriver* driver = nullptr;
    int64_t ttl_ms = 0;
    char password_file[PATH_MAX] = {};
    char password[kMaxPasswordBytes + 2] = {};
    // The host and address that last answered are tried first.
    size_t endpoint = 0;
    size_t address = 0;
    AddressList addresses = {};
    bool connected = false;
};

constinit Store store;
constinit StoreResult result;

const StoreDriver& driver_for(StoreKind kind) {
    switch (kind) {
        case StoreKind::redis:
            return kRedisDriver;
        case StoreKind::etcd:
            return kEtcdDriver;
        case StoreKind::zookeeper:
            return kZooKeeperDriver;
        case StoreKind::dynamodb:
            return kDynamoDriver;
        case StoreKind::postgresql:
            break;
    }
    return kPostgresDriver;
}

// Read for every new connection, so that a changed password needs no reload.
bool read_password(Exchange& exchange) {
    if (store.password_file[0] == '\0') {
        std::snprintf(store.password, sizeof store.password, "%s", store.url.password);
        return true;
    }
    const int file = open(store.password_file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const ssize_t size = file < 0 ? -1 : read(file, store.password, kMaxPasswordBytes + 1);
    const int cause = errno;
    if (file >= 0) close(file);
    store.password[std::max<ssize_t>(size, 0)] = '\0';
    if (size < 0) {
        return exchange.fail("could not read snowflake.lease_password_file: %s", strerror(cause));
    }
    const size_t line_size = strcspn(store.password, "\r\n");
    store.password[line_size] = '\0';
    return (line_size > 0 && line_size <= kMaxPasswordBytes) ||
           exchange.fail("the first line of snowflake.lease_password_file is empty or too long");
}

void set_endpoint_and_deadline(Exchange& exchange, int64_t timeout_ms, WaitLimit limit) {
    const UrlEndpoint& endpoint = store.url.endpoints[store.endpoint];
    exchange.host = endpoint.host;
    exchange.port = endpoint.port != 0 ? endpoint.port : store.driver->default_port;
    exchange.address = store.addresses.addresses[store.address];
    exchange.limit.deadline_steady_ms =
        std::min(limit.deadline_steady_ms, steady_ms() + timeout_ms);
}

bool attempt(Exchange& exchange) {
    result.record_count = 0;
    result.incarnation = {};
    result.revision = 0;
    store.connected = store.driver->exchange(exchange) &&
                      (result.incarnation.size > 0 || exchange.fail("its reply is incomplete"));
    if (!store.connected) store.driver->disconnect();
    return store.connected;
}

bool exhausted(WaitLimit limit) {
    return limit.interrupted() || steady_ms() >= limit.deadline_steady_ms;
}

bool attempt_endpoint(Exchange& exchange, int64_t timeout_ms, WaitLimit limit) {
    set_endpoint_and_deadline(exchange, timeout_ms, limit);
    if (store.url.option("hostaddr") != nullptr) {
        store.addresses = {.addresses = {}, .count = 1};  // libpq has been told
    } else if (!resolve_host(exchange, store.addresses)) {
        return false;
    }
    for (size_t tried = 0; tried < store.addresses.count; tried++) {
        store.address %= store.addresses.count;
        set_endpoint_and_deadline(exchange, timeout_ms, limit);
        if (attempt(exchange)) return true;
        if (exchange.refused || exhausted(limit)) break;
        store.address = (store.address + 1) % store.addresses.count;
    }
    return false;
}

// Repeating a swap is harmless: it takes effect at most once, and the reply tells which.
bool attempt_all(Exchange& exchange, int64_t timeout_ms, WaitLimit limit) {
    if (store.connected) {
        set_endpoint_and_deadline(exchange, timeout_ms, limit);
        if (attempt(exchange)) return true;
        if (exchange.refused) return false;
        // A prompt failure may be only a stale connection, and deserves a second try.
        if (exhausted(exchange.limit)) {
            if (!limit.interrupted())
                store.endpoint = (store.endpoint + 1) % store.url.endpoint_count;
            if (store.url.endpoint_count == 1 || exhausted(limit)) return false;
        }
        result.error[0] = '\0';
        exchange.host = "";
    }
    if (!read_password(exchange)) return false;
    for (size_t tried = 0; tried < store.url.endpoint_count; tried++) {
        if (attempt_endpoint(exchange, timeout_ms, limit)) return true;
        if (exchange.refused || exhausted(limit)) break;
        store.endpoint = (store.endpoint + 1) % store.url.endpoint_count;
    }
    return false;
}

}  // namespace

const char* store_configure(const LeaseSetup& setup) {
    store_disconnect();
    if (store.driver != nullptr && store.driver->forget != nullptr) store.driver->forget();
    new (&store) Store;
    store.ttl_ms = setup.config.ttl_ms;
    std::snprintf(store.password_file, sizeof store.password_file, "%s", setup.password_file);
    if (setup.url[0] == '\0') return "it is not set";
    if (const char* error = parse_lease_url(setup.url, store.url)) return error;
    const StoreDriver& driver = driver_for(store.url.kind);
    if (driver.exchange == nullptr) {
        std::snprintf(result.error, sizeof result.error,
                      "its store needs %s, and the extension was built without it", driver.library);
        return result.error;
    }
    store.driver = &driver;
    return nullptr;
}

StoreTrust store_trust() {
    return store.url.trust;
}

bool store_exchange(const LeaseRequest& request, int64_t timeout_ms, WaitLimit limit) {
    char number[16];
    std::snprintf(number, sizeof number, "%d", request.desired.key);
    const char* key = request.desired.key == kGuardKey ? kGuardKeyText : number;
    const RecordText expected = request.expected ? format_record(*request.expected) : RecordText{};
    const RecordText desired = format_record(request.desired);
    Exchange exchange{.url = store.url,
                      .password = store.password,
                      .ttl_ms = store.ttl_ms,
                      .host = "",
                      .address = "",
                      .port = 0,
                      .key = request.kind == LeaseRequest::Kind::swap ? key : nullptr,
                      .expected = expected.bytes,
                      .desired = desired.bytes,
                      .limit = limit,
                      .result = result};
    result.error[0] = '\0';
    result.swap_stored = false;
    if (store.driver == nullptr) return exchange.fail("there is no store");
    if (!attempt_all(exchange, timeout_ms, limit)) return false;

    LeaseRecord* end = result.records + result.record_count;
    std::sort(result.records, end, [](const auto& a, const auto& b) { return a.key < b.key; });
    end = std::unique(result.records, end,
                      [](const auto& a, const auto& b) { return a.key == b.key; });
    result.record_count = end - result.records;
    return true;
}

const StoreResult& store_result() {
    return result;
}

void store_idle() {
    if (store.driver == nullptr) return;
    if (!store.url.keep_connection.value_or(store.driver->keeps_connection)) store_disconnect();
}

void store_disconnect() {
    if (store.driver != nullptr) store.driver->disconnect();
    store.connected = false;
}

}  // namespace snowflake
