// Checks the expressions that a statement evaluates with no plan: a partition's bounds, USING in
// ALTER TABLE, WHERE in COPY, and the arguments of CALL and EXECUTE. No dump has a call there.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Before it runs.
void check_statement(Node* statement);

// The statement that loads the library has passed our hook by, and is checked at its first call.
inline bool missed_statement = false;
void check_loading_statement();

}  // namespace snowflake
