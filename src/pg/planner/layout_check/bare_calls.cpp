#include "pg/planner/layout_check/bare_calls.h"

#include "pg/base/catalog.h"
#include "pg/planner/layout_check/partition_bounds.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

struct Result {
    Oid function;
    int64_t id;
};

Result results[256];
size_t result_count = 0;
size_t calls_seen = 0;

bool same_field(const Layout& a, const Layout& b, Field field) {
    return a.bits[field] == b.bits[field] && a.shift[field] == b.shift[field];
}

// The layout argument of a call, by name or position; null if there is none.
Node* layout_argument(const FuncExpr* call) {
    for (Node* argument : Each<Node>{call->args}) {
        if (exprType(argument) == catalog().layout_type) return argument;
    }
    return nullptr;
}

// "snowflake_min_id(t) - 1" is folded too. A small number may be near a result by chance.
bool is_made_from(int64_t value, int64_t result) {
    constexpr int64_t kTick = kDefaultLayout.first_id_of(1);
    return value == result ||
           (value > kTick && result > kTick && std::abs(value - result) <= kTick);
}

// Looks at each number in the text, so that casts, arrays and ranges are all alike.
Oid source_of_text(const char* text) {
    while (*(text += strcspn(text, "-0123456789")) != '\0') {
        char* end = nullptr;
        const int64_t value = strtoll(text, &end, 10);
        for (size_t i = 0; end != text && i < result_count; ++i) {
            if (is_made_from(value, results[i].id)) return results[i].function;
        }
        text = end != text ? end : text + 1;
    }
    return InvalidOid;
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

bool may_be_bare(Oid function) {
    const Catalog& known = catalog();
    return is_decoder(function) || function == known.min_id[0] || function == known.max_id[0] ||
           function == known.compose || function == known.nextval[0] || function == known.nextvals;
}

bool is_bare(const FuncExpr* call, bool guess) {
    if (!may_be_bare(call->funcid)) return false;
    Node* argument = layout_argument(call);
    if (argument == nullptr) return true;
    const auto* layout = NODE_AS(Const, argument);
    return guess && layout != nullptr && layout->location < 0 && !layout->constisnull &&
           datum_layout(layout->constvalue) == kDefaultLayout;
}

// A layout that keeps the default's times, as twitter does, is misread only in the fields that
// differ. But each layout has a counter of its own, so no other can take the default's new IDs.
bool is_wrong_for(Oid function, const Layout& layout) {
    const Layout& assumed = kDefaultLayout;
    const Catalog& known = catalog();
    if (function == known.nextval[0] || function == known.nextvals) return layout != assumed;
    if (layout.epoch_ms != assumed.epoch_ms || layout.tick_ms != assumed.tick_ms ||
        layout.shift[kTime] != assumed.shift[kTime]) {
        return true;
    }
    if (function == known.timestamp[0] || function == known.min_id[0] ||
        function == known.max_id[0]) {
        return false;
    }
    return (function != known.sequence && !same_field(layout, assumed, kWorker)) ||
           (function != known.worker && !same_field(layout, assumed, kSequence));
}

Datum noted_result(FunctionCallInfo fcinfo, int64_t id) {
    if (unlikely(calls_seen < lengthof(results))) {
        ++calls_seen;
        const auto* call =
            NODE_AS(FuncExpr, fcinfo->flinfo != nullptr ? fcinfo->flinfo->fn_expr : nullptr);
        load_catalog();
        if (call != nullptr && is_bare(call, true)) {
            results[result_count++] = {call->funcid, id};
            if (result_count == 1) check_running_statement();
        }
    }
    PG_RETURN_INT64(id);
}

bool has_noted_results() {
    return result_count > 0;
}

Oid noted_source(const Const* constant) {
    const bool is_written = constant->location >= 0;
    if (result_count == 0 || constant->constisnull || is_written ||
        !can_hold_ids(constant->consttype)) {
        return InvalidOid;
    }
    Oid output = InvalidOid;
    bool is_varlena = false;
    getTypeOutputInfo(constant->consttype, &output, &is_varlena);
    return source_of_text(OidOutputFunctionCall(output, constant->constvalue));
}

}  // namespace snowflake
