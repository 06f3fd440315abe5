#include "pg/planner/bounds.h"

#include "pg/base/catalog.h"
#include "pg/planner/filter_bounds.h"
#include "pg/planner/points.h"

namespace snowflake {
namespace {

enum Side : uint8_t { kLower, kUpper };

Expr* id_constant(int64_t id) {
    return as_expr(makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(id), false,
                             FLOAT8PASSBYVAL));
}

// Both sides are inclusive. Pruning does not know that no bigint lies between n - 1 and n, so
// "id > n - 1" would keep the partition that ends at n.
Expr* compare_id(Expr* id, Side side, Expr* bound) {
    if (bound == nullptr || (IsA(bound, Const) && castNode(Const, bound)->constisnull))
        return as_expr(makeBoolConst(false, false));
    const Oid comparison = get_opfamily_member(
        INTEGER_BTREE_FAM_OID, INT8OID, INT8OID,
        side == kLower ? BTGreaterEqualStrategyNumber : BTLessEqualStrategyNumber);
    Expr* clause = make_opclause(comparison, BOOLOID, false, as_expr(copyObjectImpl(id)), bound,
                                 InvalidOid, InvalidOid);
    castNode(OpExpr, clause)->opfuncid = side == kLower ? F_INT8GE : F_INT8LE;
    return clause;
}

Expr* call_of(Oid function, Oid type, List* arguments) {
    return as_expr(makeFuncExpr(function, type, static_cast<List*>(copyObjectImpl(arguments)),
                                InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
}

// A call of _snowflake.first_id, last_id or is_exact, or its value.
Expr* range_call(const Filter& filter, Oid function, Oid type) {
    Const* comparison =
        makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
                  CStringGetTextDatum(kComparisonNames[filter.strategy]), false, false);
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
        bounds.conjuncts =
            lappend(bounds.conjuncts, compare_id(filter.id, side, bound_of(filter, side)));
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
            filter.time.falls ? above : below};
}

Expr* guard_clause(const Ends& ends) {
    if (!ends.lower) return compare_id(ends.id, kLower, id_constant(0));
    if (ends.upper) return nullptr;
    if (const Const* layout = known_value(ends.layout)) {
        const int64_t last = datum_layout(layout->constvalue).last_id();
        return last != INT64_MAX ? compare_id(ends.id, kUpper, id_constant(last)) : nullptr;
    }
    Const* infinity = makeConst(TIMESTAMPTZOID, -1, InvalidOid, sizeof(TimestampTz),
                                TimestampTzGetDatum(DT_NOEND), false, FLOAT8PASSBYVAL);
    List* arguments = list_make3(infinity, makeBoolConst(true, false), ends.layout);
    return compare_id(ends.id, kUpper, call_of(catalog().upper_bound[0], INT8OID, arguments));
}

}  // namespace snowflake
