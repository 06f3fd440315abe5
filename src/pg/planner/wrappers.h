// Wrappers: the server's functions that keep times in order, or reverse it, apart from the hour
// around a clock change and the ends of months. A comparison of a wrapper's result therefore holds
// for a range of times, which inverse.h finds.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

enum class Effect : uint8_t {
    kNone,
    kToLocal,    // in the zone that the other argument names, else in the session's
    kToInstant,  // likewise
    kToDate,
    kTruncate,
    kAdd,
    kSubtract,
    kSince,  // the time minus another
    kUntil,  // another minus the time, which reverses the order
    kExtract,
    kRound,
    kToFloat,
};

struct Wrapper {
    const char* name;  // in a plan
    Oid function;
    int position;  // of the argument that is wrapped
    Effect effect;
};

inline constexpr int kMostWrappers = 6;

// Null if there is none of that name.
const Wrapper* wrapper_named(const char* name);

// snowflake_timestamp(column), inside any number of wrappers.
struct WrappedTime {
    const FuncExpr* call;  // null if the time is no call of a decoder
    // For each wrapper, innermost first: its name as a constant, then its other arguments.
    List* wrappers;
    bool falls;         // as the time rises
    bool always_exact;  // whatever values those arguments take
    Expr* time;         // what the wrappers are around
};

// The expression as a wrapped time of one of `rel`'s columns, or null.
WrappedTime* as_wrapped_time(void* expression, const RelOptInfo* rel);

// The expression as wrappers around any time for which `is_wanted` holds, or null.
WrappedTime* as_wrapped(void* expression, bool (*is_wanted)(Expr*));

// The node as a call of snowflake_timestamp, or of _snowflake.key_time in its place; or null.
FuncExpr* as_time_call(void* node);

// Whether such a call gives NULL for old keys: see old_keys/README.md.
bool may_hide_time(const FuncExpr* call);

// Whether a value cannot be infinite, because only wrappers make it of the present time and of
// finite constants, as in "now() - interval '1 day'".
bool is_surely_finite(void* value);

// Whether an expression, or a list of them, calls snowflake_timestamp.
bool mentions_time_call(void* node);

// The server's DTK_ code for the unit of date_trunc or extract, or -1.
int unit_code(Datum name);

}  // namespace snowflake
