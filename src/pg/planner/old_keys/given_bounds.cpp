#include "pg/planner/old_keys/given_bounds.h"

#include "pg/base/catalog.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

struct Bound {
    int64_t id;
    TimestampTz time;
    int64_t leeway;  // "snowflake_min_id(t) - 1" is a bound too
};

Bound recent[256];  // a ring
size_t recent_count = 0;
List* folded = NIL;  // in TopMemoryContext

void remember(Bound bound) {
    recent[recent_count++ % lengthof(recent)] = bound;
}

bool is_near(const Bound& bound, int64_t id) {
    return id == bound.id || (id >= 0 && bound.id >= 0 && std::abs(id - bound.id) <= bound.leeway);
}

// The extension's own routines use an alias, and mean their bounds as numbers.
bool is_users_call(FunctionCallInfo fcinfo) {
    load_catalog();
    return fcinfo->flinfo != nullptr && is_bound_function(fcinfo->flinfo->fn_oid);
}

bool is_being_folded(FunctionCallInfo fcinfo) {
    const auto* call = NODE_AS(FuncExpr, fcinfo->flinfo->fn_expr);
    return call != nullptr && IsA(linitial(call->args), Const) && IsA(llast(call->args), Const);
}

}  // namespace

// Times outside the layout give -1, 0 and the largest bigint, which queries also use as numbers. So
// those count only where they were folded, and with no leeway.
void note_bound(FunctionCallInfo fcinfo, int64_t id) {
    if (!is_users_call(fcinfo)) return;
    const bool is_inside = id > 0 && id < INT64_MAX;
    if (is_being_folded(fcinfo)) {
        const int64_t tick = layout_arg(fcinfo, 1).first_id_of(1);
        const Bound bound{id, PG_GETARG_TIMESTAMPTZ(0), is_inside && id > tick ? tick : 0};
        MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
        folded = lappend(folded, shallow_copy(&bound));
        MemoryContextSwitchTo(caller);
    }
    if (!is_inside) return;
    if (recent_count == 0) ResetPlanCache();  // plans from before do not look for bounds
    if (recent_count > 0 && recent[(recent_count - 1) % lengthof(recent)].id == id) return;
    remember({id, PG_GETARG_TIMESTAMPTZ(0), 1});
}

bool has_given_bounds() {
    return recent_count > 0 || folded != NIL;
}

void forget_folded_bounds() {
    list_free_deep(folded);
    folded = NIL;
}

std::optional<TimestampTz> time_of_folded_bound(int64_t id) {
    const Bound* near = nullptr;
    for (const auto* bound : Each<Bound>{folded}) {
        if (bound->id == id) return bound->time;
        if (is_near(*bound, id)) near = bound;
    }
    return near != nullptr ? std::optional(near->time) : std::nullopt;
}

std::optional<TimestampTz> time_of_recent_bound(int64_t id) {
    for (size_t age = 1; age <= std::min(recent_count, lengthof(recent)); ++age) {
        const Bound bound = recent[(recent_count - age) % lengthof(recent)];
        if (!is_near(bound, id)) continue;
        if (age > lengthof(recent) / 2) remember(bound);  // a long job's cutoff must outlast it
        return bound.time;
    }
    return std::nullopt;
}

}  // namespace snowflake
