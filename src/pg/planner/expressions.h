// Makes the small expressions that the planner is given.
#pragma once

#include <optional>

#include "pg/base/compat.h"

namespace snowflake {

enum Side : uint8_t { kLower, kUpper };

// The lower bound that every key passes.
inline constexpr int64_t kNoFloor = INT64_MIN;

Expr* id_constant(int64_t id);
Expr* time_constant(TimestampTz time);
Expr* text_constant(const char* text);

// The value of a bigint constant; none for NULL, or any other expression.
std::optional<int64_t> constant_id(void* expression);

// The elements of an array that is not NULL, as constants.
List* elements_of(const Const* array);

// A call with copies of the arguments.
Expr* call_of(Oid function, Oid type, List* arguments);

// "CASE WHEN test THEN value ELSE otherwise END". Null for `otherwise` stands for NULL.
Expr* either(Expr* test, Expr* value, Expr* otherwise);

// "id >= bound" or "id <= bound"; false if the bound is null or NULL.
Expr* compare_id(Expr* id, Side side, Expr* bound);

// The layout that a decoder or a bound is called with.
Expr* layout_of_call(const FuncExpr* call);

// value IS NULL, with a copy of the value.
Expr* null_test(void* value);

}  // namespace snowflake
