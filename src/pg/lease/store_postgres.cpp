// PostgreSQL as the store: a call of _snowflake_lease_exchange() in the registry's database.
//
// Unless the URL says keep_connection, the connection is dropped between renewals. A thousand idle
// ones would exhaust max_connections, and one would keep the registry's smart shutdown waiting.
#include <libpq-fe.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/lease/text.h"
#include "pg/lease/driver.h"

namespace snowflake {
namespace {

using Ready = Exchange::Ready;

PGconn* connection = nullptr;
PGresult* rows = nullptr;
char exchange_query[512];

// libpq fills in from the environment whatever it is not told, and has no way to be told "nothing".
// Servers with equal settings must reach the same registry, so the variables that could choose
// another are out of sight while this exists. Those for passwords and certificates stay.
class HiddenVariables {
public:
    explicit HiddenVariables(const LeaseUrl& url) {
        const bool names_database = url.path[0] != '\0' || url.option("dbname") != nullptr;
        for (size_t i = names_database ? 1 : 0; i < std::size(kNames); i++) {
            const char* value = getenv(kNames[i]);
            values_[i] = value != nullptr ? strdup(value) : nullptr;
            unsetenv(kNames[i]);
        }
    }
    HiddenVariables(const HiddenVariables&) = delete;

    ~HiddenVariables() {
        for (size_t i = 0; i < std::size(kNames); i++) {
            if (values_[i] != nullptr) setenv(kNames[i], values_[i], 1);
            free(values_[i]);
        }
    }

private:
    // The first is the default for the database's name.
    static constexpr const char* kNames[] = {"PGUSER",        "PGHOST",      "PGHOSTADDR",
                                             "PGPORT",        "PGDATABASE",  "PGSERVICE",
                                             "PGSERVICEFILE", "PGSYSCONFDIR"};
    char* values_[std::size(kNames)] = {};
};

// To fall back on the local socket here could make the server its own registry, unnoticed.
bool check_host_is_meant(Exchange& exchange) {
    if (exchange.host[0] != '\0' || exchange.url.option("hostaddr") != nullptr ||
        exchange.url.option("service") != nullptr) {
        return true;
    }
    for (const char* name : {"PGHOST", "PGHOSTADDR", "PGSERVICE"}) {
        if (getenv(name) != nullptr)
            return exchange.fail("snowflake.lease_url needs a host, since %s is not used", name);
    }
    return true;
}

bool connection_failed(Exchange& exchange) {
    return exchange.fail("%s", PQerrorMessage(connection));
}

void start_connecting(const Exchange& exchange) {
    constexpr size_t kMost = kMaxUrlOptions + 10;
    const char* keywords[kMost] = {};
    const char* values[kMost] = {};
    size_t count = 0;
    const auto add = [&](const char* keyword, const char* value) {  // libpq skips an empty value
        keywords[count] = keyword;
        values[count++] = value;
    };
    char port[8] = "";
    if (exchange.port != 0) std::snprintf(port, sizeof port, "%d", exchange.port);
    add("fallback_application_name", "snowflake lease");
    add("target_session_attrs", "read-write");
    add("host", exchange.host);
    add("hostaddr", exchange.address);
    add("port", port);
    add("user", exchange.url.user);
    add("password", exchange.password);
    add("dbname", exchange.url.path);
    for (size_t i = 0; i < exchange.url.option_count; i++) {
        add(exchange.url.options[i].key, exchange.url.options[i].value);
    }
    const HiddenVariables hidden(exchange.url);
    connection = PQconnectStartParams(keywords, values, 0);
}

// Waits for the next result, which is null once the command is over.
bool next_result(Exchange& exchange, PGresult*& next) {
    while (PQisBusy(connection) != 0) {
        if (!exchange.await(PQsocket(connection), Ready::to_read)) return false;
        if (PQconsumeInput(connection) == 0) return connection_failed(exchange);
    }
    next = PQgetResult(connection);
    return true;
}

// Leaves the result in `rows`. Rows arrive before the commit, so it reads on to the end.
bool query(Exchange& exchange, const char* text, int count, const char* const* parameters) {
    PQclear(rows);
    rows = nullptr;
    if (PQsendQueryParams(connection, text, count, nullptr, parameters, nullptr, nullptr, 0) == 0) {
        return connection_failed(exchange);
    }
    for (int unsent = PQflush(connection); unsent != 0; unsent = PQflush(connection)) {
        if (unsent < 0) return connection_failed(exchange);
        if (!exchange.await(PQsocket(connection), Ready::to_write)) return false;
    }
    while (exchange.may_wait()) {
        PGresult* next = nullptr;
        if (!next_result(exchange, next)) return false;
        if (next == nullptr) return rows != nullptr || connection_failed(exchange);
        PQclear(rows);
        rows = next;
        if (PQresultStatus(rows) != PGRES_TUPLES_OK) {
            const char* message = PQresultErrorField(rows, PG_DIAG_MESSAGE_PRIMARY);
            return message != nullptr ? exchange.fail("%s", message) : connection_failed(exchange);
        }
    }
    return false;
}

bool find_registry(Exchange& exchange) {
    if (!query(exchange,
               "SELECT pg_catalog.quote_ident(n.nspname)"
               " FROM pg_catalog.pg_extension e, pg_catalog.pg_namespace n"
               " WHERE n.oid OPERATOR(pg_catalog.=) e.extnamespace"
               " AND e.extname OPERATOR(pg_catalog.=) 'snowflake'",
               0, nullptr)) {
        return false;
    }
    if (PQntuples(rows) != 1) {
        return exchange.fail("database \"%s\" needs CREATE EXTENSION snowflake", PQdb(connection));
    }
    std::snprintf(
        exchange_query, sizeof exchange_query,
        "SELECT key, value, pg_catalog.pg_wal_lsn_diff(pg_catalog.pg_current_wal_lsn(), '0/0')"
        " FROM %s._snowflake_lease_exchange($1::pg_catalog.text, "
        "$2::pg_catalog.text, $3::pg_catalog.text, $4::pg_catalog.text)",
        PQgetvalue(rows, 0, 0));
    return true;
}

bool connect(Exchange& exchange) {
    if (!check_host_is_meant(exchange)) return false;
    start_connecting(exchange);
    if (connection == nullptr) return exchange.fail("out of memory");
    if (PQstatus(connection) == CONNECTION_BAD) return connection_failed(exchange);
    PQsetNoticeProcessor(
        connection, [](void*, const char*) {}, nullptr);
    for (auto state = PGRES_POLLING_WRITING; state != PGRES_POLLING_OK;
         state = PQconnectPoll(connection)) {
        if (state == PGRES_POLLING_FAILED) return connection_failed(exchange);
        const Ready ready = state == PGRES_POLLING_READING ? Ready::to_read : Ready::to_write;
        if (!exchange.await(PQsocket(connection), ready)) return false;
    }
    if (PQsetnonblocking(connection, 1) != 0) return connection_failed(exchange);
    return find_registry(exchange);
}

bool run(Exchange& exchange) {
    if (connection == nullptr && !connect(exchange)) return false;
    const char* parameters[] = {exchange.url.lease_namespace, exchange.key, exchange.expected,
                                exchange.desired};
    if (!query(exchange, exchange_query, 4, parameters)) return false;
    if (PQnfields(rows) != 3) return exchange.fail("its reply is not a registry's");
    for (int row = 0; row < PQntuples(rows); row++) {
        const char* value = PQgetvalue(rows, row, 1);
        if (PQgetisnull(rows, row, 0) != 0) {
            exchange.found_incarnation(value);
            exchange.found_revision(
                parse_decimal(PQgetvalue(rows, row, 2), UINT64_MAX).value_or(0));
        } else if (!exchange.found_record(PQgetvalue(rows, row, 0), value)) {
            return false;
        }
    }
    return true;
}

void disconnect() {
    PQclear(rows);
    rows = nullptr;
    PQfinish(connection);
    connection = nullptr;
}

}  // namespace

const StoreDriver kPostgresDriver{0, run, disconnect, nullptr, false, "libpq"};

}  // namespace snowflake
