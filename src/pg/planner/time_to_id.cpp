// The immutable functions from a time to an ID. They are here, and not with the decoders in types/,
// because the layout check must see their results: see noted_result().
#include "core/text/iso_time.h"

#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/old_keys/given_bounds.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// A field's value, moved to its place in an ID.
int64_t placed(const Layout& layout, Field field, int32_t value) {
    if (value >= 0 && value < layout.capacity(field)) return int64_t{value} << layout.shift[field];
    ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
            errmsg("%s %d is out of range", kFieldNames[field], value),
            errdetail("Layout \"%s\" has %d %s bits.", layout_name(layout), layout.bits[field],
                      kFieldNames[field]),
            errhint("Pass a number from 0 to %d.", static_cast<int>(layout.capacity(field) - 1)));
}

Datum bound(FunctionCallInfo fcinfo, int64_t id) {
    note_bound(fcinfo, id);
    return noted_result(fcinfo, id);
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_compose) {
    const TimestampTz time = PG_GETARG_TIMESTAMPTZ(0);
    const Layout& layout = layout_arg(fcinfo, 3);
    const int64_t tick = layout.tick_at(floor_unix_ms(time));
    if (TIMESTAMP_NOT_FINITE(time) || tick < 0 || tick > layout.last_tick()) {
        ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
                errmsg("time %s is outside the layout", timestamptz_to_str(time)),
                errdetail("Layout \"%s\" runs from %s to %s.", layout_name(layout),
                          format_iso_time(layout.epoch_ms).text,
                          format_iso_time(layout.time_ms(layout.last_id())).text),
                errhint("Pass a time in that range. For the bounds of a query, use "
                        "snowflake_min_id and snowflake_max_id."));
    }
    const int64_t id = layout.first_id_of(tick) | placed(layout, kWorker, PG_GETARG_INT32(1)) |
                       placed(layout, kSequence, PG_GETARG_INT32(2)) |
                       placed(layout, kDatacenter, PG_NARGS() > 4 ? PG_GETARG_INT32(4) : 0);
    return noted_result(fcinfo, id);
}

SNOWFLAKE_FUNCTION(snowflake_min_id) {
    return bound(fcinfo, layout_arg(fcinfo, 1).min_id(ceil_unix_ms(PG_GETARG_TIMESTAMPTZ(0))));
}

SNOWFLAKE_FUNCTION(snowflake_max_id) {
    return bound(fcinfo, layout_arg(fcinfo, 1).max_id(floor_unix_ms(PG_GETARG_TIMESTAMPTZ(0))));
}

}  // namespace snowflake
