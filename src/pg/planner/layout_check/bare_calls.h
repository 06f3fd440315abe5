// A bare call is one that leaves its layout argument out, and so assumes the default layout.
#pragma once

#include "core/layout/layout.h"
#include "pg/base/compat.h"

namespace snowflake {

// Whether a function is one that a call can leave the layout out of.
bool may_be_bare(Oid function);

// Whether such a function is given an ID, rather than gives one.
bool is_decoder(Oid function);

// Whether a call is bare. The planner fills in optional arguments as it folds a query, and from
// then on only a guess can tell them from a layout that a view spelled out.
bool is_bare(const FuncExpr* call, bool guess);

// Whether a bare call of `function` is wrong for IDs of this layout.
bool is_wrong_for(Oid function, const Layout& layout);

// The planner runs a call whose arguments are constants, and calls no support function first. If
// that is what loads the library, only the result is left for the check to find. So the bounds and
// snowflake_compose return through this function, which notes the first few results of a process.
Datum noted_result(FunctionCallInfo fcinfo, int64_t id);

bool has_noted_results();

// The function of the noted bare call that gave a constant, or an element of it; else InvalidOid.
Oid noted_source(const Const* constant);

}  // namespace snowflake
