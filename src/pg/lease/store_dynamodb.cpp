// DynamoDB as the store: an item (namespace, key, value) for each record, in the user's table.
//
// A swap is a conditional write, then consistent reads of the key and the guard, then the table's
// description. They are separate requests, and in that order a loss between any two of them shows
// as a changed guard or incarnation.
#include "pg/lease/driver.h"

#ifndef SNOWFLAKE_WITHOUT_CURL
#include <curl/curl.h>
#endif

#if !defined(SNOWFLAKE_WITHOUT_CURL) && LIBCURL_VERSION_NUM >= 0x074b00

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/lease/json.h"
#include "pg/base/clock.h"
#include "pg/lease/aws_signing.h"

namespace snowflake {
namespace {

constinit Http http;
constinit Buffer& request = http.request;
constinit Buffer page_start;

// As of the table's last description.
constinit NodeName incarnation;
constinit RecordText described_guard;

RecordText copy_of(std::string_view text) {
    RecordText copy;
    copy.size = json_unescape(text, {copy.bytes, sizeof copy.bytes - 1}).size();
    return copy;
}

// Such as "ThrottlingException"; empty after a success.
std::string_view error_type() {
    if (http.succeeded()) return {};
    std::string_view type = json_string(http.reply(), "__type");
    type.remove_prefix(type.rfind('#') + 1);
    return type;
}

bool fail_with_table_command(Exchange& exchange, const char* trouble) {
    char endpoint[320] = "";
    if (!exchange.url.tls) {
        std::snprintf(endpoint, sizeof endpoint, " --endpoint-url http://%s:%d", exchange.host,
                      exchange.port);
    }
    return exchange.fail(
        "%s; this makes the table: \"aws dynamodb create-table --region %s --table-name %s "
        "--billing-mode PAY_PER_REQUEST --attribute-definitions "
        "AttributeName=namespace,AttributeType=S AttributeName=key,AttributeType=S --key-schema "
        "AttributeName=namespace,KeyType=HASH AttributeName=key,KeyType=RANGE%s\"",
        trouble, exchange.url.option("region"), exchange.url.path, endpoint);
}

// Throttling is a refusal too, so that the next try comes only after the protocol's back-off.
bool fail_with_error(Exchange& exchange) {
    const std::string_view type = error_type();
    if (type.empty()) return http.fail_with_reply(exchange);
    exchange.refused = http.status() < 500;
    if (type == "ResourceNotFoundException")
        return fail_with_table_command(exchange, "the table does not exist, or is not yet active");

    char text[160] = "";
    if (const long ahead_s = clock_ahead_of_aws_s(http)) {
        std::snprintf(text, sizeof text,
                      "this server's clock is %ld s %s DynamoDB's, and must be corrected; ",
                      labs(ahead_s), ahead_s > 0 ? "ahead of" : "behind");
    }
    const std::string_view message = http.message();
    exchange.fail("%s%.*s: %.*s", text, static_cast<int>(type.size()), type.data(),
                  static_cast<int>(message.size()), message.data());
    if (type == "ValidationException")
        fail_with_table_command(exchange, R"(its keys must be the strings "namespace" and "key")");
    return false;
}

bool post_once(Exchange& exchange, const char* operation) {
    char target[48];
    std::snprintf(target, sizeof target, "DynamoDB_20120810.%s", operation);
    http.add_header("Content-Type", "application/x-amz-json-1.0");
    http.add_header("X-Amz-Target", target);
    sign_for_aws(exchange, http);
    return http.post(exchange, "/");
}

// True if any reply came.
bool post(Exchange& exchange, const char* operation) {
    if (!post_once(exchange, operation)) return false;
    return http.succeeded() || !adopt_aws_clock(http) || post_once(exchange, operation);
}

bool call(Exchange& exchange, const char* operation) {
    return post(exchange, operation) && (http.succeeded() || fail_with_error(exchange));
}

Buffer& begin_request(const Exchange& exchange) {
    return request.clear().add(R"({"TableName":)").add_string(exchange.url.path);
}

Buffer& add_key(const Exchange& exchange, const char* key) {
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
bool take_item(Exchange& exchange, std::string_view item, RecordText& value) {
    // The first kind of global table marks its items, and not always its description.
    if (!json_member(item, "aws:rep:updateregion").empty()) return refuse_global_table(exchange);
    value = copy_of(json_string(json_member(item, "value"), "S"));
    return exchange.found_record(json_string(json_member(item, "key"), "S"), value.view());
}

bool read_item(Exchange& exchange, const char* key, RecordText& value) {
    begin_request(exchange).add(R"(,"ConsistentRead":true,"Key":{)");
    add_key(exchange, key).add("}}");
    if (!call(exchange, "GetItem")) return false;
    const std::string_view item = json_member(http.reply(), "Item");
    return item.empty() || take_item(exchange, item, value);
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

// Every restore makes a new table, with a new ID. Some emulators give only the time.
bool describe_table(Exchange& exchange, const RecordText& guard) {
    begin_request(exchange).add("}");
    if (!call(exchange, "DescribeTable")) return false;
    const std::string_view table = json_member(http.reply(), "Table");
    std::string_view replicas = json_member(table, "Replicas");
    std::string_view name = json_string(table, "TableId");
    if (name.empty()) name = json_member(table, "CreationDateTime");
    if (json_string(table, "MultiRegionConsistency") == "STRONG") {
        // Its regions must agree on the name. Only an empty table can be given this mode, so it is
        // never a restored copy.
        name = "multi-region";
    } else if (!json_take_element(replicas).empty()) {
        return refuse_global_table(exchange);
    }
    incarnation = NodeName::of(name);
    described_guard = guard;
    exchange.found_incarnation(name);
    return true;
}

// The pages are not one snapshot. They need not be: a claim's condition checks its record again.
bool scan(Exchange& exchange) {
    page_start.clear();
    do {  // the exchange's deadline bounds this
        begin_request(exchange).add(R"(,"ConsistentRead":true,"KeyConditionExpression":"#n = :n")");
        request.add(R"(,"ExpressionAttributeNames":{"#n":"namespace"})");
        request.add(R"(,"ExpressionAttributeValues":{":n":{"S":)");
        request.add_string(exchange.url.lease_namespace).add("}}");
        if (!page_start.view().empty())
            request.add(R"(,"ExclusiveStartKey":)").add(page_start.view());
        request.add("}");
        if (!call(exchange, "Query")) return false;
        std::string_view items = json_member(http.reply(), "Items");
        if (items.empty()) return exchange.fail("its reply is not a query's");
        for (auto item = json_take_element(items); !item.empty(); item = json_take_element(items)) {
            if (RecordText value; !take_item(exchange, item, value)) return false;
        }
        if (page_start.clear().add(json_member(http.reply(), "LastEvaluatedKey")).broken())
            return exchange.fail("out of memory");
    } while (page_start.view().starts_with('{'));
    return describe_table(exchange, {});
}

// Such a record cannot have had a successor, whatever else the table may have lost.
bool replaces_own_running_lease(const Exchange& exchange) {
    const LeaseRecord old = parse_record(0, exchange.expected);
    return old.state == RecordState::held && old.token == parse_record(0, exchange.desired).token &&
           old.until_ms > unix_now_us() / 1000;
}

bool swap(Exchange& exchange) {
    bool stored = false;
    if (!write_item(exchange, stored)) return false;
    RecordText value;
    if (strcmp(exchange.key, kGuardKeyText) != 0 &&
        !(stored ? exchange.found_record(exchange.key, exchange.desired)
                 : read_item(exchange, exchange.key, value))) {
        return false;
    }
    RecordText guard;
    if (!read_item(exchange, kGuardKeyText, guard)) return false;
    // AWS asks that tables are not described all the time, and a timely renewal can do without.
    const bool same_guard = guard.size > 0 && guard.view() == described_guard.view();
    if (!stored || !same_guard || !replaces_own_running_lease(exchange))
        return describe_table(exchange, guard);
    exchange.found_incarnation(incarnation.view());
    return true;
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

const StoreDriver kDynamoDriver{0, run, disconnect, forget, true, "libcurl"};

}  // namespace snowflake

#else

const snowflake::StoreDriver snowflake::kDynamoDriver{.library = "libcurl 7.75"};

#endif
