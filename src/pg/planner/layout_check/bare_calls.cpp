#include "pg/planner/layout_check/bare_calls.h"

#include "pg/base/catalog.h"
#include "pg/columns/layouts.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

Result recent[256];

bool same_field(const Layout& a, const Layout& b, Field field) {
    return a.bits[field] == b.bits[field] && a.shift[field] == b.shift[field];
}

// "snowflake_min_id(t) - 1" is folded too. A small number may be near a result by chance.
bool is_made_from(int64_t value, int64_t result) {
    constexpr int64_t kTick = kDefaultLayout.first_id_of(1);
    return value == result ||
           (value > kTick && result > kTick && std::abs(value - result) <= kTick);
}

bool can_hold_ids(Oid type) {
    const Oid element = get_base_element_type(type);
    const Oid base = getBaseType(OidIsValid(element) ? element : type);
    return base == INT8OID || base == NUMERICOID || base == TEXTOID || base == VARCHAROID ||
           base == INT8RANGEOID;
}

}  // namespace

bool is_decoder(Oid function) {
    const Catalog& known = catalog();
    return function == known.timestamp[0] || function == known.worker ||
           function == known.sequence || function == known.parts || function == known.json;
}

bool is_generator(Oid function) {
    return function == catalog().nextval[0] || function == catalog().nextvals;
}

bool may_be_bare(Oid function) {
    const Catalog& known = catalog();
    return is_decoder(function) || function == known.min_id[0] || function == known.max_id[0] ||
           function == known.compose || is_generator(function);
}

bool is_bare(const FuncExpr* call, bool guess) {
    if (!may_be_bare(call->funcid)) return false;
    for (Node* argument : Each<Node>{call->args}) {
        if (exprType(argument) != catalog().layout_type) continue;
        const Const* layout = known_value(argument);
        return guess && layout != nullptr && layout->location < 0 &&
               datum_layout(layout->constvalue) == kDefaultLayout;
    }
    return true;
}

// A layout that keeps the default's times, as twitter does, is misread only in the fields that
// differ. But each layout has a counter of its own, so no other can take the default's new IDs.
bool is_wrong_for(Oid function, const Layout& layout) {
    const Layout& assumed = kDefaultLayout;
    const Catalog& known = catalog();
    if (is_generator(function)) return layout != assumed;
    if (has_other_times(layout)) return true;
    if (function == known.timestamp[0] || function == known.min_id[0] ||
        function == known.max_id[0]) {
        return false;
    }
    return (function != known.sequence && !same_field(layout, assumed, kWorker)) ||
           (function != known.worker && !same_field(layout, assumed, kSequence));
}

void note_result(const FuncExpr* call, int64_t id) {
    load_catalog();
    if (!is_bare(call, true)) return;
    recent[result_count++ % lengthof(recent)] = {call->funcid, id, !is_bare(call, false),
                                                 is_written(call)};
}

List* results_since(uint64 count) {
    List* results = NIL;
    for (uint64 i = result_count; i > count && result_count - i < lengthof(recent); --i)
        results = lappend(results, shallow_copy(&recent[(i - 1) % lengthof(recent)]));
    return results;
}

// Looks at each number in the constant's text, so that casts, arrays and ranges are all alike.
List* results_in(const Const* constant, List* results) {
    const bool is_literal = constant->location >= 0;
    if (results == NIL || constant->constisnull || is_literal || !can_hold_ids(constant->consttype))
        return NIL;
    Oid output = InvalidOid;
    bool is_varlena = false;
    getTypeOutputInfo(constant->consttype, &output, &is_varlena);
    const char* text = OidOutputFunctionCall(output, constant->constvalue);
    List* found = NIL;
    while (*(text += strcspn(text, "-0123456789")) != '\0') {
        char* end = nullptr;
        const int64_t value = strtoll(text, &end, 10);
        for (auto* result : Each<Result>{end != text ? results : NIL}) {
            if (!is_decoder(result->function) && is_made_from(value, result->id))
                found = lappend(found, result);
        }
        text = end != text ? end : text + 1;
    }
    return found;
}

Datum noted_result(FunctionCallInfo fcinfo, int64_t id) {
    report_if_constant(fcinfo, id);
    PG_RETURN_INT64(id);
}

}  // namespace snowflake
