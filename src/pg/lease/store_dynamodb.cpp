// DynamoDB as the store: an item (namespace, key, value) for each record, in the user's table.
//
// A swap is a conditional write, then consistent reads of the key and the guard, then the table's
// description. They are separate requests, and in that order a loss between any two of them shows
// as a changed guard or incarnation.
#include "pg/lease/driver.h"

#ifndef SNOWFLAKE_WITHOUT_HTTP

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "pg/base/clock.h"
#include "pg/lease/aws_signing.h"

namespace snowflake {
namespace {

constexpr int kMostTries = 6;
constexpr int64_t kFirstBackOffMs = 25;  // doubles, so that all pauses take 775 ms at most

// Those that AWS's own clients try again.
constexpr long kPassingStatuses[] = {429, 500, 502, 503, 504};
constexpr std::string_view kPassingErrors[] = {"LimitExceededException",
                                               "ProvisionedThroughputExceededException",
                                               "ReplicatedWriteConflictException",
                                               "RequestLimitExceeded",
                                               "RequestTimeout",
                                               "RequestTimeoutException",
                                               "Throttling",
                                               "ThrottlingException",
                                               "TransactionInProgressException"};

constinit Http http;
constinit Buffer& request = http.request;

// As of the table's last description.
constinit NodeName incarnation;
constinit RecordText described_guard;

RecordText copy_of(std::string_view text) {
    RecordText copy;
    copy.size = text.copy(copy.bytes, sizeof copy.bytes - 1);
    return copy;
}

// Such as "ThrottlingException"; empty after a success.
std::string_view error_type() {
    if (http.succeeded()) return {};
    std::string_view type = http.reply()["__type"].text();
    type.remove_prefix(type.rfind('#') + 1);
    return type;
}

bool error_may_pass() {
    return http.connection_broke() || std::ranges::count(kPassingStatuses, http.status()) > 0 ||
           std::ranges::count(kPassingErrors, error_type()) > 0;
}

bool fail_with_table_command(Exchange& exchange, const char* trouble) {
    char endpoint[320] = "";
    if (!exchange.url.tls || exchange.port != 443) {
        std::snprintf(endpoint, sizeof endpoint, " --endpoint-url %s://%.280s",
                      exchange.url.tls ? "https" : "http", http_host(exchange).text);
    }
    return exchange.fail(
        "%s; this makes the table: \"aws dynamodb create-table --region %s --table-name %s "
        "--billing-mode PAY_PER_REQUEST --attribute-definitions "
        "AttributeName=namespace,AttributeType=S AttributeName=key,AttributeType=S --key-schema "
        "AttributeName=namespace,KeyType=HASH AttributeName=key,KeyType=RANGE%s\"",
        trouble, exchange.url.option("region"), exchange.url.path, endpoint);
}

// Throttling that outlasts a request's tries is a refusal too: another address would not help.
bool fail_with_error(Exchange& exchange) {
    const std::string_view type = error_type();
    if (type.empty()) return http.fail_with_reply(exchange);
    exchange.refused = http.status() < 500;
    if (type == "ResourceNotFoundException")
        return fail_with_table_command(exchange, "the table does not exist, or is not yet active");
    const std::string_view message = http.message();
    exchange.fail("%.*s: %.*s", static_cast<int>(type.size()), type.data(),
                  static_cast<int>(message.size()), message.data());
    if (type == "ValidationException")
        fail_with_table_command(exchange, R"(its keys must be the strings "namespace" and "key")");
    return false;
}

bool post_once(Exchange& exchange, const char* operation) {
    sign_for_aws(exchange, http, operation);
    return http.post(exchange, "/");
}

// Leaves the last reply in `http`, whether or not it succeeded.
bool post(Exchange& exchange, const char* operation, int most_tries = kMostTries) {
    for (int tries = 1;; tries++) {
        if (!post_once(exchange, operation)) return false;
        if (!http.succeeded() && adopt_aws_clock(http) && !post_once(exchange, operation))
            return false;
        if (!error_may_pass() || tries == most_tries ||
            !exchange.back_off(kFirstBackOffMs << (tries - 1))) {
            return true;
        }
    }
}

bool call(Exchange& exchange, const char* operation, int most_tries = kMostTries) {
    if (!post(exchange, operation, most_tries)) return false;
    if (!http.succeeded()) return fail_with_error(exchange);
    return http.reply() || exchange.fail("its reply cannot be read as JSON");
}

Buffer& begin_request(const Exchange& exchange) {
    return request.clear().add(R"({"TableName":)").add_string(exchange.url.path);
}

Buffer& add_key(const Exchange& exchange, std::string_view key) {
    request.add(R"("namespace":{"S":)").add_string(exchange.url.lease_namespace);
    return request.add(R"(},"key":{"S":)").add_string(key).add("}");
}

bool refuse_global_table(Exchange& exchange) {
    exchange.refused = true;
    return exchange.fail(
        "the table is a global table whose regions can each accept a claim to the same number; "
        "use a table in one region, or one with multi-Region strong consistency");
}

// Leaves the record's text in `value`.
bool take_item(Exchange& exchange, Json item, RecordText& value) {
    // The first kind of global table marks its items, and not always its description.
    if (item["aws:rep:updateregion"]) return refuse_global_table(exchange);
    value = copy_of(item["value"]["S"].text());
    return exchange.found_record(item["key"]["S"].text(), value.view());
}

bool read_item(Exchange& exchange, const char* key, RecordText& value,
               int most_tries = kMostTries) {
    begin_request(exchange).add(R"(,"ConsistentRead":true,"Key":{)");
    add_key(exchange, key).add("}}");
    if (!call(exchange, "GetItem", most_tries)) return false;
    const Json item = http.reply()["Item"];
    return !item || take_item(exchange, item, value);
}

bool write_item(Exchange& exchange, bool& stored) {
    begin_request(exchange).add(R"(,"Item":{)");
    add_key(exchange, exchange.key).add(R"(,"value":{"S":)").add_string(exchange.desired).add("}}");
    if (exchange.expected[0] == '\0') {
        request.add(R"j(,"ConditionExpression":"attribute_not_exists(#k)")j");
        request.add(R"(,"ExpressionAttributeNames":{"#k":"key"}})");
    } else {
        request.add(
            R"(,"ConditionExpression":"#v = :v","ExpressionAttributeNames":{"#v":"value"})");
        request.add(R"(,"ExpressionAttributeValues":{":v":{"S":)").add_string(exchange.expected);
        request.add("}}}");
    }
    if (!post(exchange, "PutItem")) return false;
    stored = http.succeeded();
    return stored || error_type() == "ConditionalCheckFailedException" || fail_with_error(exchange);
}

// Servers of every version must spell an incarnation alike, and cJSON keeps no number's spelling.
std::string_view creation_time_as_written() {
    constexpr std::string_view kName = R"("CreationDateTime")";
    std::string_view text = http.reply_text();
    const size_t at = text.find(kName);
    if (at == text.npos) return {};
    text.remove_prefix(
        std::min(text.find_first_not_of(": \t\r\n", at + kName.size()), text.size()));
    return {text.data(), std::min(text.find_first_of(",} \t\r\n"), text.size())};
}

// Every restore makes a new table, with a new ID. Some emulators give only the time.
bool describe_table(Exchange& exchange, const RecordText& guard) {
    begin_request(exchange).add("}");
    if (!call(exchange, "DescribeTable")) return false;
    const Json table = http.reply()["Table"];
    std::string_view name = table["TableId"].text();
    if (name.empty()) name = creation_time_as_written();
    if (table["MultiRegionConsistency"].text() == "STRONG") {
        // Its regions must agree on the name. Only an empty table can be given this mode, so it is
        // never a restored copy.
        name = "multi-region";
    } else if (table["Replicas"].first()) {
        return refuse_global_table(exchange);
    }
    incarnation = NodeName::of(name);
    described_guard = guard;
    exchange.found_incarnation(name);
    return true;
}

// The pages are not one snapshot. They need not be: a claim's condition checks its record again.
bool scan(Exchange& exchange) {
    Json last_key;  // of the previous page
    do {            // the exchange's deadline bounds this
        begin_request(exchange).add(R"(,"ConsistentRead":true,"KeyConditionExpression":"#n = :n")");
        request.add(R"(,"ExpressionAttributeNames":{"#n":"namespace"})");
        request.add(R"(,"ExpressionAttributeValues":{":n":{"S":)");
        request.add_string(exchange.url.lease_namespace).add("}}");
        if (last_key) {
            request.add(R"(,"ExclusiveStartKey":{)");
            add_key(exchange, last_key.text()).add("}");
        }
        request.add("}");
        if (!call(exchange, "Query")) return false;
        const Json items = http.reply()["Items"];
        if (!items.is_array()) return exchange.fail("its reply is not a query's");
        for (Json item = items.first(); item; item = item.next()) {
            if (RecordText value; !take_item(exchange, item, value)) return false;
        }
        last_key = http.reply()["LastEvaluatedKey"]["key"]["S"];
    } while (last_key);
    return describe_table(exchange, {});
}

// Such a record cannot have had a successor, whatever else the table may have lost.
bool replaces_own_running_lease(const Exchange& exchange) {
    const LeaseRecord old = parse_record(0, exchange.expected);
    return old.state == RecordState::held && old.token == parse_record(0, exchange.desired).token &&
           old.until_ms > unix_now_us() / 1000;
}

// A failed condition may be the work of an earlier try whose reply was lost. The key's text tells.
bool swap_record(Exchange& exchange, bool& stored) {
    if (!write_item(exchange, stored)) return false;
    if (strcmp(exchange.key, kGuardKeyText) == 0) return true;  // which is read next
    if (stored) return exchange.found_record(exchange.key, exchange.desired);
    RecordText value;
    if (!read_item(exchange, exchange.key, value)) return false;
    stored = value.view() == exchange.desired;
    return true;
}

// A timely renewal counts without the guard, so it is not held up by further tries. Nor does it
// need a description, and AWS asks that tables are not described all the time.
bool read_guard_and_incarnation(Exchange& exchange, bool renewed) {
    RecordText guard;
    if (!read_item(exchange, kGuardKeyText, guard, renewed ? 1 : kMostTries)) return false;
    const bool same_guard = guard.size > 0 && guard.view() == described_guard.view();
    if (!renewed || !same_guard) return describe_table(exchange, guard);
    exchange.found_incarnation(incarnation.view());
    return true;
}

bool swap(Exchange& exchange) {
    bool stored = false;
    if (!swap_record(exchange, stored)) return false;
    const bool renewed = stored && replaces_own_running_lease(exchange);
    if (read_guard_and_incarnation(exchange, renewed)) return true;
    // A lasting refusal, as of a global table, must end the lease and be shown.
    if (renewed && (http.status() == 0 || error_may_pass())) {
        exchange.found_swap_stored();
        exchange.refused = true;  // nothing is left for another address to do
    }
    return false;
}

bool run(Exchange& exchange) {
    if (exchange.port == 0) exchange.port = exchange.url.tls ? 443 : 80;
    if (!load_aws_credentials(exchange)) {
        exchange.refused = true;
        return false;
    }
    if (!http.connect(exchange)) return false;
    return exchange.key != nullptr ? swap(exchange) : scan(exchange);
}

void disconnect() {
    http.close();
}

void forget() {
    described_guard = {};
    forget_aws_clock();
}

}  // namespace

const StoreDriver kDynamoDriver{0, run, disconnect, forget, true, "libcurl and cJSON"};

}  // namespace snowflake

#else

const snowflake::StoreDriver snowflake::kDynamoDriver{.library = "libcurl and cJSON"};

#endif
