// Gives a key that is written during an online renumbering an ID for its row's time. That is an
// import into the map's column of new IDs.
//
// Rows do not arrive in the order of their times, and an ID is never changed. So a row starts to
// search at a slot that rises with its time within the tick, which leaves room for earlier rows.
#include "pg/import/transaction.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

ImportTarget find_map(const Arguments& map) {
    const AttrNumber column = get_attnum(map.table, map.key);
    if (column == InvalidAttrNumber || get_atttype(map.table, column) != INT8OID ||
        !owns_relation(map.table)) {
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("relation %u is not the map of one of your migrations", map.table),
                errhint("Use snowflake_nextval_at() to give a row an ID for a past time."));
    }
    ImportTarget target{map.table, column, slots_for(*map.layout, map.worker)};
    // The copy method indexes the column before it has an ID from elsewhere: see its fill_map.sql.
    Relation table = table_open(map.table, AccessShareLock);
    target.is_recorded =
        table->rd_rel->relkind == RELKIND_MATVIEW && index_on(table, column) == InvalidOid;
    table_close(table, NoLock);
    return target;
}

// Times are spread over the lower half of what is free in their tick, or less if `crowd` rows must
// fit above them.
int64_t preferred_slot(const Slots& slots, TimestampTz time, int64_t crowd) {
    const Layout& layout = slots.layout;
    const int64_t tick = layout.tick_at(floor_unix_ms(std::min(time, GetCurrentTimestamp())));
    if (tick < 0) return slots.first_for_keys();
    const int64_t tick_us = int64_t{1000} * layout.tick_ms;
    const int64_t into_us = std::min(time - to_timestamp(layout.tick_start_ms(tick)), tick_us);
    const int64_t first = slots.first_of(tick) + ReservedSlots::of(slots).first_sequence(tick);
    const int64_t room = slots.first_of(tick + 1) - first;
    const int64_t latest = std::max<int64_t>(room - std::max<int64_t>(crowd, 1), 0);
    return std::max(first + std::min(into_us * room / (2 * tick_us), latest),
                    slots.first_for_keys());
}

}  // namespace

// See sql/migrate/steps/late_keys.sql for the arguments.
SNOWFLAKE_FUNCTION(snowflake_dated_id) {
    if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(3) || PG_ARGISNULL(4)) PG_RETURN_NULL();
    PreventCommandIfReadOnly("giving a key its ID");
    const Layout& layout = layout_arg(fcinfo, 1);
    const Caller& caller = caller_for(
        {PG_GETARG_OID(0), "new_id", PG_ARGISNULL(2) ? kUnset : PG_GETARG_INT32(2), &layout},
        find_map);
    const int64_t slot =
        preferred_slot(caller.target.slots, PG_GETARG_TIMESTAMPTZ(3), PG_GETARG_INT64(4));
    // In the present it gets the ID that any new row would, below the generator's later ones.
    PG_RETURN_INT64(caller.import->next(slot, *caller.rows, slots_for(layout, kUnset)));
}

}  // namespace snowflake
