// The bounds that snowflake_min_id and snowflake_max_id have given to this connection.
//
// A bound is a plain bigint. Once the planner has folded its call, or it has been through a
// variable, only these notes tell "id < bound" from a comparison with a key.
#pragma once

#include <optional>

#include "pg/base/compat.h"

namespace snowflake {

// Notes the result of a call, whose first argument is the time.
void note_bound(FunctionCallInfo fcinfo, int64_t id);

bool has_given_bounds();

// Called when the planning of a statement starts.
void forget_folded_bounds();

// The time of a bound that was folded in this statement, and is `id` or near it.
std::optional<TimestampTz> time_of_folded_bound(int64_t id);

// The time of one of the connection's latest bounds, which is `id` or next to it.
std::optional<TimestampTz> time_of_recent_bound(int64_t id);

}  // namespace snowflake
