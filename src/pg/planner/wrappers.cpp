#include "pg/planner/inverse.h"

#include "pg/base/catalog.h"
#include "pg/planner/expressions.h"
#include "pg/planner/points.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

constexpr Wrapper kWrappers[] = {
    {"timestamptz::date", F_DATE_TIMESTAMPTZ, 0, Effect::kToDate},
    {"timestamp::date", F_DATE_TIMESTAMP, 0, Effect::kToDate},
    {"date::timestamp", F_TIMESTAMP_DATE, 0, Effect::kNone},
    {"timestamptz::timestamp", F_TIMESTAMP_TIMESTAMPTZ, 0, Effect::kToLocal},
    {"timestamptz at zone", F_TIMEZONE_TEXT_TIMESTAMPTZ, 1, Effect::kToLocal},
    {"timestamptz at offset", F_TIMEZONE_INTERVAL_TIMESTAMPTZ, 1, Effect::kToLocal},
    {"timestamp::timestamptz", F_TIMESTAMPTZ_TIMESTAMP, 0, Effect::kToInstant},
    {"date::timestamptz", F_TIMESTAMPTZ_DATE, 0, Effect::kToInstant},
    {"timestamp at zone", F_TIMEZONE_TEXT_TIMESTAMP, 1, Effect::kToInstant},
    {"timestamp at offset", F_TIMEZONE_INTERVAL_TIMESTAMP, 1, Effect::kToInstant},
    {"truncate timestamptz", F_DATE_TRUNC_TEXT_TIMESTAMPTZ, 1, Effect::kTruncate},
    {"truncate in zone", F_DATE_TRUNC_TEXT_TIMESTAMPTZ_TEXT, 1, Effect::kTruncate},
    {"truncate timestamp", F_DATE_TRUNC_TEXT_TIMESTAMP, 1, Effect::kTruncate},
    {"timestamptz +", F_TIMESTAMPTZ_PL_INTERVAL, 0, Effect::kAdd},
    {"timestamp +", F_TIMESTAMP_PL_INTERVAL, 0, Effect::kAdd},
    {"date +", F_DATE_PL_INTERVAL, 0, Effect::kAdd},
    {"date + days", F_DATE_PLI, 0, Effect::kAdd},
    {"timestamptz -", F_TIMESTAMPTZ_MI_INTERVAL, 0, Effect::kSubtract},
    {"timestamp -", F_TIMESTAMP_MI_INTERVAL, 0, Effect::kSubtract},
    {"date -", F_DATE_MI_INTERVAL, 0, Effect::kSubtract},
    {"date - days", F_DATE_MII, 0, Effect::kSubtract},
    {"timestamptz since", F_TIMESTAMPTZ_MI, 0, Effect::kSince},
    {"timestamp since", F_TIMESTAMP_MI, 0, Effect::kSince},
    {"date since", F_DATE_MI, 0, Effect::kSince},
    {"timestamptz until", F_TIMESTAMPTZ_MI, 1, Effect::kUntil},
    {"timestamp until", F_TIMESTAMP_MI, 1, Effect::kUntil},
    {"date until", F_DATE_MI, 1, Effect::kUntil},
    {"extract from timestamptz", F_EXTRACT_TEXT_TIMESTAMPTZ, 1, Effect::kExtract},
    {"extract from timestamp", F_EXTRACT_TEXT_TIMESTAMP, 1, Effect::kExtract},
    {"extract from date", F_EXTRACT_TEXT_DATE, 1, Effect::kExtract},
    {"extract from interval", F_EXTRACT_TEXT_INTERVAL, 1, Effect::kExtract},
    {"part of timestamptz", F_DATE_PART_TEXT_TIMESTAMPTZ, 1, Effect::kExtract},
    {"part of timestamp", F_DATE_PART_TEXT_TIMESTAMP, 1, Effect::kExtract},
    {"part of interval", F_DATE_PART_TEXT_INTERVAL, 1, Effect::kExtract},
    {"numeric::integer", F_INT4_NUMERIC, 0, Effect::kRound},
    {"numeric::bigint", F_INT8_NUMERIC, 0, Effect::kRound},
    {"float::integer", F_INT4_FLOAT8, 0, Effect::kRound},
    {"float::bigint", F_INT8_FLOAT8, 0, Effect::kRound},
    {"numeric::float", F_FLOAT8_NUMERIC, 0, Effect::kToFloat},
};

int extracted_unit(List* arguments) {
    const Const* unit = known_value(linitial(arguments));
    return unit != nullptr ? unit_code(unit->constvalue) : -1;
}

// Other fields, such as the hour, start again and again.
bool keeps_order(const Wrapper& wrapper, List* arguments) {
    if (wrapper.effect != Effect::kExtract) return true;
    const int unit = extracted_unit(arguments);
    return unit == DTK_EPOCH ||
           (unit == DTK_YEAR && exprType(as_node(lsecond(arguments))) != INTERVALOID);
}

bool is_present_time(Node* node) {
    const auto* call = NODE_AS(FuncExpr, node);
    return IsA(node, SQLValueFunction) || (call != nullptr && call->funcid == F_NOW);
}

// Whether the inverse is mere arithmetic, on values that cannot be too large for it.
bool is_always_exact(const Wrapper& wrapper, List* arguments) {
    switch (wrapper.effect) {
        case Effect::kAdd:
        case Effect::kSubtract: {
            const Const* shift = known_value(lsecond(arguments));
            if (shift == nullptr || shift->consttype != INTERVALOID) return false;
            const Interval& span = *DatumGetIntervalP(shift->constvalue);
            return span.month == 0 && span.day == 0 && is_modest(span);
        }
        case Effect::kSince:
        case Effect::kUntil:
            return is_present_time(as_node(list_nth(arguments, 1 - wrapper.position)));
        case Effect::kExtract:
            return extracted_unit(arguments) == DTK_EPOCH &&
                   wrapper.function != F_DATE_PART_TEXT_INTERVAL;
        default:
            return false;
    }
}

bool decodes_column_of(const FuncExpr* call, const RelOptInfo* rel) {
    if (call == nullptr) return false;
    const auto* var = NODE_AS(Var, without_relabeling(linitial(call->args)));
    return var != nullptr && var->varlevelsup == 0 && static_cast<Index>(var->varno) == rel->relid;
}

void wrap(WrappedTime& time, const Wrapper& wrapper, List* arguments) {
    time.wrappers = list_concat(lappend(time.wrappers, text_constant(wrapper.name)),
                                list_delete_nth_cell(list_copy(arguments), wrapper.position));
    time.falls = time.falls != (wrapper.effect == Effect::kUntil);
    time.always_exact = time.always_exact && is_always_exact(wrapper, arguments);
}

struct Call {
    Oid function;  // InvalidOid if the expression is neither a call nor an operator
    List* arguments;
};

Call call_in(void* expression) {
    if (const auto* call = NODE_AS(FuncExpr, expression)) return {call->funcid, call->args};
    const auto* operation = NODE_AS(OpExpr, expression);
    return operation != nullptr ? Call{operation->opfuncid, operation->args} : Call{};
}

template <typename IsWanted>
WrappedTime* unwrap(void* expression, IsWanted is_wanted, int depth_left) {
    if (is_wanted(as_expr(expression))) {
        const WrappedTime bare{as_time_call(expression), NIL, false, true, as_expr(expression)};
        return shallow_copy(&bare);
    }
    const auto [function, arguments] = call_in(expression);
    if (!OidIsValid(function) || depth_left == 0) return nullptr;
    for (const Wrapper& wrapper : kWrappers) {
        if (wrapper.function != function || !keeps_order(wrapper, arguments)) continue;
        WrappedTime* time =
            unwrap(list_nth(arguments, wrapper.position), is_wanted, depth_left - 1);
        if (time == nullptr || !may_execute(function)) continue;
        wrap(*time, wrapper, arguments);
        return time;
    }
    return nullptr;
}

bool find_time_call(Node* node, void*) {
    return node != nullptr && (as_time_call(node) != nullptr ||
                               expression_tree_walker(node, as_walker(find_time_call), nullptr));
}

}  // namespace

const Wrapper* wrapper_named(const char* name) {
    for (const Wrapper& wrapper : kWrappers) {
        if (strcmp(wrapper.name, name) == 0) return &wrapper;
    }
    return nullptr;
}

WrappedTime* as_wrapped_time(void* expression, const RelOptInfo* rel) {
    const auto is_own = [&](Expr* time) { return decodes_column_of(as_time_call(time), rel); };
    return unwrap(expression, is_own, kMostWrappers);
}

WrappedTime* as_wrapped(void* expression, bool (*is_wanted)(Expr*)) {
    return unwrap(expression, is_wanted, kMostWrappers);
}

FuncExpr* as_time_call(void* node) {
    auto* call = NODE_AS(FuncExpr, node);
    return call != nullptr &&
                   (call->funcid == catalog().timestamp[0] ||
                    call->funcid == catalog().timestamp[1] || call->funcid == catalog().key_time)
               ? call
               : nullptr;
}

bool may_hide_time(const FuncExpr* call) {
    return call->funcid == catalog().key_time && constant_id(lthird(call->args)) != kNoFloor;
}

bool is_surely_finite(void* value) {
    check_stack_depth();
    if (const Const* constant = known_value(value)) {
        const Oid type = constant->consttype;
        if (type == TEXTOID) return true;  // a unit or a zone
        if (!can_compare(type, BTEqualStrategyNumber, type) || scalar_type(type) != type)
            return false;
        const Span point = passing_points(type, BTEqualStrategyNumber, constant->constvalue, type);
        return std::abs(point.from) < kFar / 2;
    }
    if (is_present_time(as_node(value))) return true;
    const auto [function, arguments] = call_in(value);
    const auto is_it = [function = function](const Wrapper& wrapper) {
        return wrapper.function == function;
    };
    if (std::none_of(kWrappers, kWrappers + lengthof(kWrappers), is_it)) return false;
    for (Node* argument : Each<Node>{arguments}) {
        if (!is_surely_finite(argument)) return false;
    }
    return true;
}

bool mentions_time_call(void* node) {
    return find_time_call(as_node(node), nullptr);
}

int unit_code(Datum name) {
    const char* written = TextDatumGetCString(name);
    char* lower = downcase_truncate_identifier(written, static_cast<int>(strlen(written)), false);
    int code = 0;
    if (DecodeUnits(0, lower, &code) == UNITS) return code;
    return DecodeSpecial(0, lower, &code) == RESERV && code == DTK_EPOCH ? code : -1;
}

}  // namespace snowflake
