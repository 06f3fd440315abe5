#include "pg/planner/bounds.h"

#include "pg/base/catalog.h"
#include "pg/planner/expressions.h"
#include "pg/planner/filter_bounds.h"
#include "pg/planner/points.h"

namespace snowflake {
namespace {

// A call of _snowflake.first_id, last_id or is_exact, or its value.
Expr* range_call(const Filter& filter, Oid function, Oid type) {
    Expr* comparison = text_constant(kComparisonNames[filter.strategy]);
    List* arguments = list_make3(filter.layout, comparison, filter.value);
    Expr* call = call_of(function, type, list_concat(arguments, filter.time.wrappers));
    return filter.constant ? evaluate_expr(call, type, -1, InvalidOid) : call;
}

// Of the bare time against a timestamptz. None if no ID is high enough.
std::optional<int64_t> constant_bound(const Filter& filter, Side side, bool inclusive) {
    const Layout& layout = datum_layout(castNode(Const, filter.layout)->constvalue);
    const TimestampTz time = DatumGetTimestampTz(castNode(Const, filter.value)->constvalue);
    if (side == kUpper) {
        const int64_t last = highest_id(layout, time, inclusive);
        return filter.tie ? std::clamp(*filter.tie, highest_id(layout, time, false), last) : last;
    }
    const std::optional<int64_t> first = lowest_id(layout, time, inclusive);
    if (!first || !filter.tie) return first;
    return std::clamp(*filter.tie, *first, lowest_id(layout, time, false).value_or(INT64_MAX));
}

// Null if no ID is high enough.
Expr* bound_of(const Filter& filter, Side side) {
    const Catalog& known = catalog();
    if (!filter.is_plain())
        return range_call(filter, side == kLower ? known.first_id : known.last_id, INT8OID);
    const bool inclusive =
        filter.strategy != BTLessStrategyNumber && filter.strategy != BTGreaterStrategyNumber;
    if (!filter.constant) {
        return call_of((side == kLower ? known.lower_bound : known.upper_bound)[filter.time_type],
                       INT8OID,
                       list_make3(filter.value, makeBoolConst(inclusive, false), filter.layout));
    }
    const std::optional<int64_t> id = constant_bound(filter, side, inclusive);
    return id ? id_constant(*id) : nullptr;
}

// Negative old keys have the epoch's time, so a bound at the epoch must let them through.
Expr* for_old_keys(Expr* lower) {
    if (lower == nullptr || IsA(lower, Const))
        return constant_id(lower) == 0 ? id_constant(kNoFloor) : lower;
    return call_of(catalog().key_bound, INT8OID, list_make1(lower));
}

bool is_always_exact(const Filter& filter) {
    const Const* layout = known_value(filter.layout);
    return filter.is_plain() || (filter.time.always_exact && layout != nullptr &&
                                 ends_in_time(datum_layout(layout->constvalue)));
}

}  // namespace

Bounds bounds_of(const Filter& filter) {
    const Ends ends = ends_of(filter);
    Bounds bounds{NIL, NIL, filter.loose};
    for (const Side side : {kLower, kUpper}) {
        if (!(side == kLower ? ends.lower : ends.upper)) continue;
        Expr* bound = bound_of(filter, side);
        if (side == kLower && ends.has_old_keys) bound = for_old_keys(bound);
        bounds.conjuncts = lappend(bounds.conjuncts, compare_id(filter.id, side, bound));
    }
    if (filter.loose || is_always_exact(filter)) return bounds;
    Expr* check = range_call(filter, catalog().is_exact, BOOLOID);
    if (const Const* known = known_value(check)) {
        bounds.loose = !DatumGetBool(known->constvalue);
    } else {
        bounds.checks = list_make1(check);
    }
    return bounds;
}

Ends ends_of(const Filter& filter) {
    const bool above = filter.strategy >= BTEqualStrategyNumber;
    const bool below =
        filter.strategy <= BTEqualStrategyNumber || filter.strategy == kWithinStrategy;
    return {filter.id, filter.layout, filter.time.falls ? below : above,
            filter.time.falls ? above : below, filter.time.call->funcid == catalog().key_time};
}

Expr* guard_clause(const Ends& ends) {
    if (!ends.lower)
        return ends.has_old_keys ? nullptr : compare_id(ends.id, kLower, id_constant(0));
    if (ends.upper) return nullptr;
    if (const Const* layout = known_value(ends.layout)) {
        const int64_t last = datum_layout(layout->constvalue).last_id();
        return last != INT64_MAX ? compare_id(ends.id, kUpper, id_constant(last)) : nullptr;
    }
    List* arguments = list_make3(time_constant(DT_NOEND), makeBoolConst(true, false), ends.layout);
    return compare_id(ends.id, kUpper, call_of(catalog().upper_bound[0], INT8OID, arguments));
}

}  // namespace snowflake
