// The SQL functions that the planner puts into a query on a column with old keys.
#include "pg/planner/old_keys/functions.h"

#include "pg/planner/expressions.h"
#include "pg/planner/old_keys/given_bounds.h"
#include "pg/types/layout_type.h"

extern "C" Datum snowflake_json(FunctionCallInfo fcinfo);

namespace snowflake {

SNOWFLAKE_FUNCTION(snowflake_key_time) {
    if (PG_GETARG_INT64(0) < PG_GETARG_INT64(2)) PG_RETURN_NULL();
    const Layout& layout = layout_arg(fcinfo, 1);
    const int64_t id = PG_GETARG_INT64(0) < 0 ? 0 : id_arg(fcinfo, layout);
    PG_RETURN_TIMESTAMPTZ(to_timestamp(layout.time_ms(id)));
}

SNOWFLAKE_FUNCTION(snowflake_key_json) {
    const int64_t id = PG_GETARG_INT64(0);
    if (id >= PG_GETARG_INT64(2)) return snowflake_json(fcinfo);
    StringInfoData json;
    initStringInfo(&json);
    appendStringInfo(&json, "{\"id\": \"%lld\", \"ts\": null", static_cast<long long>(id));
    for (const Field field : {kDatacenter, kWorker, kProcess, kSequence}) {
        appendStringInfo(&json, ", \"%s\": null", kFieldNames[field]);
    }
    appendStringInfoChar(&json, '}');
    return DirectFunctionCall1(jsonb_in, CStringGetDatum(json.data));
}

SNOWFLAKE_FUNCTION(snowflake_key_or_null) {
    if (PG_GETARG_INT64(0) < PG_GETARG_INT64(1)) PG_RETURN_NULL();
    PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

SNOWFLAKE_FUNCTION(snowflake_either) {
    const int chosen = !PG_ARGISNULL(0) && PG_GETARG_BOOL(0) ? 1 : 2;
    fcinfo->isnull = PG_ARGISNULL(chosen);
    return PG_GETARG_DATUM(chosen);
}

SNOWFLAKE_FUNCTION(snowflake_key_bound) {
    PG_RETURN_INT64(PG_GETARG_INT64(0) == 0 ? kNoFloor : PG_GETARG_INT64(0));
}

SNOWFLAKE_FUNCTION(snowflake_bound_time) {
    PG_RETURN_TIMESTAMPTZ(time_of_recent_bound(PG_GETARG_INT64(0)).value_or(DT_NOEND));
}

SNOWFLAKE_FUNCTION(snowflake_is_settled) {
    PG_RETURN_BOOL(is_settled(PG_GETARG_TIMESTAMPTZ(0), PG_GETARG_TIMESTAMPTZ(1)));
}

}  // namespace snowflake
