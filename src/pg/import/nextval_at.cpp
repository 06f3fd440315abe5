// snowflake_nextval_at(): its arguments, and how far it lets an ID's time move.
#include "core/text/iso_time.h"

#include "pg/base/clock.h"
#include "pg/base/problem.h"
#include "pg/generator/lastval.h"
#include "pg/import/transaction.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// How far old keys may push an import from its time.
constexpr int64_t kLongestSkipMs = 60'000;

const char* time_text(const Layout& layout, int64_t tick) {
    return pstrdup(format_iso_time(layout.tick_start_ms(std::min(tick, layout.last_tick()))).text);
}

int64_t skip_old_keys(const ImportTarget& target, int64_t tick) {
    const Layout& layout = target.slots.layout;
    if (target.first_tick - tick <= kLongestSkipMs / layout.tick_ms)
        return std::max(tick, target.first_tick);
    report({ERRCODE_DATETIME_VALUE_OUT_OF_RANGE,
            psprintf(R"(an ID for %s would be among the old keys of "%s")", time_text(layout, tick),
                     get_rel_name(target.table)),
            psprintf("Those have no time. IDs are above them from %s on.",
                     time_text(layout, target.first_tick)),
            "Raise that row's time with greatest(), or undo the migration and renumber the key."});
}

ImportTarget find_target(const Arguments& arguments) {
    return find_import_target(arguments.table, arguments.key, arguments.worker);
}

int64_t tick_of(TimestampTz time, const Layout& layout) {
    const int64_t time_ms = floor_unix_ms(time);
    const int64_t tick = layout.tick_at(time_ms);
    const bool future = time > GetCurrentTimestamp();
    if (!future && tick >= 0 && tick <= layout.last_tick()) return tick;
    report({ERRCODE_DATETIME_VALUE_OUT_OF_RANGE,
            psprintf("time %s is %s", timestamptz_to_str(time),
                     future     ? "in the future"
                     : tick < 0 ? "before the layout's epoch"
                                : "past the layout's end"),
            psprintf(R"(Layout "%s" starts at %s, and the clock reads %s.)", layout_name(layout),
                     format_iso_time(layout.epoch_ms).text,
                     format_iso_time(unix_now_us() / 1000).text),
            "Correct that row's time, or limit it with greatest() and least()."});
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_nextval_at) {
    if (PG_ARGISNULL(0)) PG_RETURN_NULL();
    if (PG_ARGISNULL(1)) {
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("tbl must not be NULL"),
                errhint("Pass the table that will hold the rows."));
    }
    if (!PG_ARGISNULL(3) && PG_GETARG_INT32(3) < 0) {
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("worker number %d is negative", PG_GETARG_INT32(3)),
                errhint("Pass 0 or more."));
    }
    PreventCommandIfReadOnly("snowflake_nextval_at()");
    PreventCommandIfParallelMode("snowflake_nextval_at()");
    const Caller& caller =
        caller_for({PG_GETARG_OID(1), PG_ARGISNULL(2) ? nullptr : NameStr(*PG_GETARG_NAME(2)),
                    PG_ARGISNULL(3) ? kUnset : PG_GETARG_INT32(3)},
                   find_target);
    const Slots& slots = caller.target.slots;
    const int64_t tick =
        skip_old_keys(caller.target, tick_of(PG_GETARG_TIMESTAMPTZ(0), slots.layout));
    const int64_t id = caller.next(slots.first_of(tick));
    note_id(fcinfo, id);
    PG_RETURN_INT64(id);
}

}  // namespace snowflake
