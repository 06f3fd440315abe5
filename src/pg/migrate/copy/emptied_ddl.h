#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Runs a change of type, or CREATE INDEX, on tables that a swap has emptied, and writes no file for
// it. Returns false, with nothing done, if the statement must run in the ordinary way.
bool define_on_emptied(const char* statement);

// Runs a parsed statement, which the caller may have adjusted, as the server would have.
void run_utility(const RawStmt* parsed, const char* statement);

}  // namespace snowflake
