// The SQL functions that work out the bounds of a filter on a wrapped time, when the plan runs.
// Their arguments are the layout, the comparison, the value, and then WrappedTime::wrappers.
#include "pg/planner/bounds.h"

#include "pg/planner/points.h"

namespace snowflake {
namespace {

constexpr int kFirstWrapper = 3;
constexpr int kMostArguments = kFirstWrapper + 3 * kMostWrappers;

struct Comparison {
    int strategy;
    Oid value_type;
    Oid result_type = TIMESTAMPTZOID;
    bool falls = false;
    int step_count = 0;
    Step steps[kMostWrappers + 1];  // innermost first
};

[[noreturn]] void report_bad_call() {
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
            errmsg("arguments do not describe a time filter"),
            errhint("This function is for the planner. Use snowflake_min_id or snowflake_max_id."));
}

Datum typed_argument(FunctionCallInfo fcinfo, int n, Oid type) {
    if (n >= PG_NARGS() || get_fn_expr_argtype(fcinfo->flinfo, n) != type) report_bad_call();
    return PG_GETARG_DATUM(n);
}

// Reads one wrapper from the arguments, starting at `n`. Returns where the next one starts.
int read_step(FunctionCallInfo fcinfo, int n, Comparison& comparison) {
    const Wrapper* wrapper =
        wrapper_named(TextDatumGetCString(typed_argument(fcinfo, n++, TEXTOID)));
    if (wrapper == nullptr || comparison.step_count == kMostWrappers) report_bad_call();
    Oid* types = nullptr;
    int count = 0;
    Step step{wrapper->effect, comparison.result_type,
              get_func_signature(wrapper->function, &types, &count)};
    if (types[wrapper->position] != step.input_type) report_bad_call();
    for (int i = 0, other = 0; i < count; ++i) {
        if (i == wrapper->position) continue;
        step.other_types[other] = types[i];
        step.others[other++] = typed_argument(fcinfo, n++, types[i]);
    }
    comparison.steps[comparison.step_count++] = step;
    comparison.result_type = step.result_type;
    comparison.falls = comparison.falls != (step.effect == Effect::kUntil);
    return n;
}

Comparison read_comparison(FunctionCallInfo fcinfo) {
    Comparison comparison{InvalidStrategy, get_fn_expr_argtype(fcinfo->flinfo, 2)};
    const char* name = text_to_cstring(PG_GETARG_TEXT_PP(1));
    for (int strategy = 1; strategy <= kWithinStrategy; ++strategy) {
        if (strcmp(name, kComparisonNames[strategy]) == 0) comparison.strategy = strategy;
    }
    for (int n = kFirstWrapper; n < PG_NARGS();) n = read_step(fcinfo, n, comparison);
    if (comparison.strategy == InvalidStrategy ||
        !can_compare(comparison.result_type, comparison.strategy, comparison.value_type)) {
        report_bad_call();
    }
    // A local time that is compared with an instant is read in the session's zone.
    if (comparison.result_type != TIMESTAMPTZOID &&
        scalar_type(comparison.value_type) == TIMESTAMPTZOID) {
        comparison.steps[comparison.step_count++] = {Effect::kToInstant, TIMESTAMPOID};
    }
    return comparison;
}

enum Question : uint8_t { kFirstId, kLastId, kIsExact, kIsSettled };

// The cut in time at which the filter starts to hold, or stops.
Cut time_cut(const Comparison& comparison, Span span, bool start) {
    const int64_t point = clamped(start != comparison.falls ? span.from : span.until);
    Cut cut{point, point};
    for (int i = comparison.step_count - 1; i >= 0; --i) cut = input_cut(comparison.steps[i], cut);
    return cut;
}

// Whether the filter has one outcome for all times before `time`.
bool is_settled(const Comparison& comparison, Span span, TimestampTz time) {
    if (span.from >= span.until) return true;
    const auto is_after = [&](bool start) { return time_cut(comparison, span, start).low >= time; };
    const auto is_before_all = [&](bool start) {
        const int64_t point = start != comparison.falls ? span.from : span.until;
        return comparison.falls ? point > kFar / 2 : point < -kFar / 2;
    };
    if (is_after(true) || is_before_all(false)) return true;
    // The span of a list or a multirange has gaps.
    return is_before_all(true) && is_after(false) && comparison.strategy != BTEqualStrategyNumber &&
           !type_is_multirange(comparison.value_type);
}

NullableDatum work_out(FunctionCallInfo fcinfo, Question question) {
    const Comparison comparison = read_comparison(fcinfo);
    const Span span = passing_points(comparison.result_type, comparison.strategy,
                                     PG_GETARG_DATUM(2), comparison.value_type);
    if (question == kIsSettled)
        return {BoolGetDatum(is_settled(comparison, span, PG_GETARG_TIMESTAMPTZ(0)))};
    const Layout& layout = layout_arg(fcinfo, 0);
    const auto cut = [&](bool start) {
        return ends_in_time(layout) ? time_cut(comparison, span, start) : Cut{DT_NOBEGIN, DT_NOEND};
    };
    if (question == kFirstId) {
        const std::optional<int64_t> id = lowest_id(layout, cut(true).low, true);
        return {Int64GetDatum(id.value_or(0)), !id};
    }
    if (question == kLastId) return {Int64GetDatum(highest_id(layout, cut(false).high, false))};
    const auto is_exact = [&](Cut at) {
        return highest_id(layout, at.low, false) == highest_id(layout, at.high, false);
    };
    return {BoolGetDatum(is_exact(cut(true)) && is_exact(cut(false)))};
}

// The last call. A bound that no index uses is asked for again with each row.
struct Memo {
    MemoryContext copies;
    const pg_tz* zone;  // null if there is no answer
    NullableDatum answer;
    Datum values[kMostArguments];
    int16 lengths[kMostArguments];
    bool by_value[kMostArguments];
};

Memo& memo_of(FunctionCallInfo fcinfo) {
    FmgrInfo* function = fcinfo->flinfo;
    if (function->fn_extra != nullptr) return *static_cast<Memo*>(function->fn_extra);
    if (PG_NARGS() > kMostArguments || function->fn_expr == nullptr) report_bad_call();
    auto* memo = static_cast<Memo*>(MemoryContextAllocZero(function->fn_mcxt, sizeof(Memo)));
    for (int i = 0; i < PG_NARGS(); ++i) {
        get_typlenbyval(get_fn_expr_argtype(function, i), &memo->lengths[i], &memo->by_value[i]);
    }
    memo->copies = AllocSetContextCreate(function->fn_mcxt, "time filter", ALLOCSET_SMALL_SIZES);
    function->fn_extra = memo;
    return *memo;
}

Datum answer(FunctionCallInfo fcinfo, Question question) {
    Memo& memo = memo_of(fcinfo);
    bool is_same = memo.zone == session_timezone;
    for (int i = 0; is_same && i < PG_NARGS(); ++i) {
        is_same =
            datumIsEqual(memo.values[i], PG_GETARG_DATUM(i), memo.by_value[i], memo.lengths[i]);
    }
    if (!is_same) {
        memo.zone = nullptr;
        memo.answer = work_out(fcinfo, question);
        MemoryContextReset(memo.copies);
        MemoryContext caller = MemoryContextSwitchTo(memo.copies);
        for (int i = 0; i < PG_NARGS(); ++i) {
            memo.values[i] = datumCopy(PG_GETARG_DATUM(i), memo.by_value[i], memo.lengths[i]);
        }
        MemoryContextSwitchTo(caller);
        memo.zone = session_timezone;
    }
    fcinfo->isnull = memo.answer.isnull;
    return memo.answer.value;
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_first_id) {
    return answer(fcinfo, kFirstId);
}

SNOWFLAKE_FUNCTION(snowflake_last_id) {
    return answer(fcinfo, kLastId);
}

SNOWFLAKE_FUNCTION(snowflake_is_exact) {
    return answer(fcinfo, kIsExact);
}

// Its first argument is a time, in place of the layout.
SNOWFLAKE_FUNCTION(snowflake_is_filter_settled) {
    return answer(fcinfo, kIsSettled);
}

SNOWFLAKE_FUNCTION(snowflake_recheck) {
    PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

// The bounds beside it have been counted, and leave next to nothing for it to reject.
SNOWFLAKE_FUNCTION(snowflake_recheck_support) {
    auto* request = NODE_AS(SupportRequestSelectivity, PG_GETARG_POINTER(0));
    if (request != nullptr) request->selectivity = 1;
    PG_RETURN_POINTER(request);
}

}  // namespace snowflake
