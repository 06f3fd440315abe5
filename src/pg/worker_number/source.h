// Where this server's worker number comes from.
#pragma once

#include "core/generator/generator.h"
#include "pg/base/problem.h"

namespace snowflake {

const char* worker_source_name();

// Sets request.node, or request.leased. `worker_argument` is the caller's own number, or kUnset.
Problem resolve_node(Request& request, int32_t worker_argument);

// Why a leased request was refused, with Outcome::kNoLease or Outcome::kNoRoomForNode.
Problem lease_problem(const Request& request, const Step& step);

}  // namespace snowflake
