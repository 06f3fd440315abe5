// Checks the expressions that a statement evaluates with no plan: a partition's bounds, USING in
// ALTER TABLE, WHERE in COPY, and the arguments of CALL and EXECUTE. No dump has a call there.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Before it runs.
void check_statement(Node* statement);

// The statement that loads the library has passed our hook by.
struct Loading {
    bool is_unchecked;    // the client's statement, which is checked at its first call
    bool is_in_function;  // a function is running it, so that only its calls can be seen
    Oid unseen_call;      // the function of a bare one, unless a query or a definition has it
};
inline Loading loading;

// For each call that is folded with no query.
void check_loading_statement(const FuncExpr* call);

}  // namespace snowflake
