// A bare call is one that leaves its layout argument out, and so assumes the default layout.
#pragma once

#include "core/layout/layout.h"
#include "pg/base/compat.h"

namespace snowflake {

// Whether a function is one that a call can leave the layout out of.
bool may_be_bare(Oid function);

// Whether such a function is given an ID, rather than gives one.
bool is_decoder(Oid function);

// Whether it draws new IDs.
bool is_generator(Oid function);

// Whether a call is bare. The planner fills in optional arguments as it folds a query, and from
// then on only a guess can tell them from a layout that a view spelled out.
bool is_bare(const FuncExpr* call, bool guess);

// Whether its first argument is in the statement's text, and not in a stored definition.
inline bool is_written(const FuncExpr* call) {
    return call->args != NIL && exprLocation(as_node(linitial(call->args))) >= 0;
}

// Whether a bare call of `function` is wrong for IDs of this layout.
bool is_wrong_for(Oid function, const Layout& layout);

// A bare call with constant arguments, which the planner has run, leaving only its result.
struct Result {
    Oid function;
    int64_t id;
    bool is_guessed;  // as for is_bare()
    bool is_written;  // as for is_written()
};

// Results are numbered as they come, and the last few hundred are kept.
inline uint64 result_count = 0;
void note_result(const FuncExpr* call, int64_t id);
List* results_since(uint64 count);

// Those of `results` that a constant holds.
List* results_in(const Const* constant, List* results);

// The bounds and snowflake_compose return through this.
Datum noted_result(FunctionCallInfo fcinfo, int64_t id);

}  // namespace snowflake
