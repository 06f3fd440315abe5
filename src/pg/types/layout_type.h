// Layouts, IDs and times as they cross between SQL and the core.
#pragma once

#include "core/layout/layout.h"
#include "pg/base/nodes.h"

namespace snowflake {

inline const Layout& datum_layout(Datum value) {
    return *reinterpret_cast<const Layout*>(DatumGetPointer(value));
}

// Argument `n`, or the default layout when the call has no such argument.
inline const Layout& layout_arg(FunctionCallInfo fcinfo, int n) {
    return PG_NARGS() > n ? datum_layout(PG_GETARG_DATUM(n)) : kDefaultLayout;
}

// A palloc'd copy.
Datum layout_datum(const Layout& layout);

// The text form, palloc'd.
char* layout_name(const Layout& layout);

[[noreturn]] void report_bad_id(int64_t id, const Layout& layout);

// The planner runs a call whose arguments are constants, and calls no support function first. The
// layout check hears of it through this, with the ID that the call was given or gave.
inline void (*constant_call_hook)(const FuncExpr* call, int64_t id) = nullptr;

inline void report_if_constant(FunctionCallInfo fcinfo, int64_t id) {
    const auto* call =
        NODE_AS(FuncExpr, fcinfo->flinfo != nullptr ? fcinfo->flinfo->fn_expr : nullptr);
    if (call == nullptr) return;
    for (const Node* argument : Each<Node>{call->args}) {
        if (!IsA(argument, Const)) return;
    }
    constant_call_hook(call, id);
}

// Argument 0, which must be an ID that the layout holds.
inline int64_t id_arg(FunctionCallInfo fcinfo, const Layout& layout) {
    const int64_t id = PG_GETARG_INT64(0);
    if (PG_NARGS() == 1) report_if_constant(fcinfo, id);
    if (unlikely(!layout.holds(id))) report_bad_id(id, layout);
    return id;
}

inline constexpr int64_t kPostgresEpochMs = 946684800000;

inline TimestampTz to_timestamp(int64_t unix_ms) {
    return (unix_ms - kPostgresEpochMs) * 1000;
}

// A time in Unix milliseconds, rounded down or up. The infinities land beyond every layout.
inline int64_t floor_unix_ms(TimestampTz time) {
    return floor_div(time, 1000) + kPostgresEpochMs;
}
inline int64_t ceil_unix_ms(TimestampTz time) {
    return ceil_div(time, 1000) + kPostgresEpochMs;
}

}  // namespace snowflake
