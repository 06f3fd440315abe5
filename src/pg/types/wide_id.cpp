// UUIDv7, ULID and KSUID. Making one writes nothing durable and needs no worker number, so it works
// on a standby. The only shared state is the last position of each kind, which needs no lock.
#include "core/text/wide_id.h"

#include "pg/base/clock.h"
#include "pg/base/shared_state.h"
#include "pg/base/strong_random.h"
#include "pg/base/text_io.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

template <typename Value>
Value made_in_range(const std::optional<Value>& value, const char* kind, const char* years) {
    if (likely(value.has_value())) return *value;
    ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
            errmsg("the current time is outside the range of a %s", kind),
            errdetail("The clock reads %s, and a %s holds times from %s.",
                      timestamptz_to_str(GetCurrentTimestamp()), kind, years),
            errhint("Correct the server's clock."));
}

uint64_t next_position(std::atomic<uint64_t>& last, const char* kind) {
    return made_in_range(take_position(last, unix_now_us()), kind, "1970 to 10889");
}

Uuid uuid_arg(FunctionCallInfo fcinfo) {
    return std::to_array(PG_GETARG_UUID_P(0)->data);
}

Datum uuid_datum(const Uuid& value) {
    auto* uuid = static_cast<pg_uuid_t*>(palloc(sizeof(pg_uuid_t)));
    memcpy(uuid->data, value.data(), value.size());
    return UUIDPGetDatum(uuid);
}

template <typename Codec>
typename Codec::Value parsed_arg(FunctionCallInfo fcinfo, const char* kind) {
    const std::string_view input = text_arg(fcinfo, 0);
    typename Codec::Value value;
    if (const TextError error = Codec::decode(input, value)) {
        value.fill(0xFF);
        const auto largest = Codec::encode(value);
        report_bad_text(error, input, kind, Codec::kAlphabet, {largest.data(), largest.size()});
    }
    return value;
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_uuidv7) {
    const uint64_t position = next_position(shared_state().uuid_position, "UUIDv7");
    return uuid_datum(make_uuidv7(position, strong_random_word()));
}

SNOWFLAKE_FUNCTION(snowflake_uuid_timestamp) {
    const std::optional<int64_t> unix_ms = uuidv7_unix_ms(uuid_arg(fcinfo));
    if (!unix_ms) PG_RETURN_NULL();
    PG_RETURN_TIMESTAMPTZ(to_timestamp(*unix_ms));
}

SNOWFLAKE_FUNCTION(snowflake_ulid) {
    const uint64_t position = next_position(shared_state().ulid_position, "ULID");
    return text_datum(UlidText::encode(make_ulid(position, strong_random_word())));
}

SNOWFLAKE_FUNCTION(snowflake_ulid_timestamp) {
    PG_RETURN_TIMESTAMPTZ(to_timestamp(ulid_unix_ms(parsed_arg<UlidText>(fcinfo, "ULID"))));
}

SNOWFLAKE_FUNCTION(snowflake_ulid_to_uuid) {
    return uuid_datum(parsed_arg<UlidText>(fcinfo, "ULID"));
}

SNOWFLAKE_FUNCTION(snowflake_uuid_to_ulid) {
    return text_datum(UlidText::encode(uuid_arg(fcinfo)));
}

SNOWFLAKE_FUNCTION(snowflake_ksuid) {
    const auto ksuid = make_ksuid(unix_now_us(), strong_random_word(), strong_random_word());
    return text_datum(KsuidText::encode(made_in_range(ksuid, "KSUID", "May 2014 to June 2150")));
}

SNOWFLAKE_FUNCTION(snowflake_ksuid_timestamp) {
    PG_RETURN_TIMESTAMPTZ(to_timestamp(ksuid_unix_ms(parsed_arg<KsuidText>(fcinfo, "KSUID"))));
}

SNOWFLAKE_FUNCTION(snowflake_text_time) {
    const std::optional<int64_t> unix_ms = text_key_unix_ms(text_arg(fcinfo, 0));
    if (!unix_ms) PG_RETURN_NULL();
    PG_RETURN_TIMESTAMPTZ(to_timestamp(*unix_ms));
}

}  // namespace snowflake
