// The immutable functions that take an ID or a layout apart.
#include "pg/base/row.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

Datum field_of_id(FunctionCallInfo fcinfo, Field field) {
    const Layout& layout = layout_arg(fcinfo, 1);
    const int64_t id = id_arg(fcinfo, layout);
    if (!layout.has(field)) PG_RETURN_NULL();
    PG_RETURN_INT32(layout.field(id, field));
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_timestamp) {
    const Layout& layout = layout_arg(fcinfo, 1);
    PG_RETURN_TIMESTAMPTZ(to_timestamp(layout.time_ms(id_arg(fcinfo, layout))));
}

SNOWFLAKE_FUNCTION(snowflake_datacenter) {
    return field_of_id(fcinfo, kDatacenter);
}

SNOWFLAKE_FUNCTION(snowflake_worker) {
    return field_of_id(fcinfo, kWorker);
}

SNOWFLAKE_FUNCTION(snowflake_sequence) {
    return field_of_id(fcinfo, kSequence);
}

SNOWFLAKE_FUNCTION(snowflake_parts) {
    const Layout& layout = layout_arg(fcinfo, 1);
    const int64_t id = id_arg(fcinfo, layout);
    Row row;
    row.add_bigint(to_timestamp(layout.time_ms(id)));
    for (const Field field : {kDatacenter, kWorker, kProcess, kSequence}) {
        row.add_int(layout.field(id, field), layout.has(field));
    }
    return row.finish(fcinfo);
}

SNOWFLAKE_FUNCTION(snowflake_layout_info) {
    const Layout& layout = layout_arg(fcinfo, 0);
    Row row;
    row.add_bigint(to_timestamp(layout.epoch_ms)).add_interval_ms(layout.tick_ms);
    for (const uint8_t bits : layout.bits) row.add_int(bits);
    row.add_bigint(layout.capacity(kSequence) * 1000 / layout.tick_ms);
    row.add_bigint(to_timestamp(layout.time_ms(layout.last_id())));
    return row.finish(fcinfo);
}

}  // namespace snowflake
