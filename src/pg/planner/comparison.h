// Reads a clause as a comparison of two values.
#pragma once

#include <optional>

#include "pg/base/compat.h"

namespace snowflake {

struct Comparison {
    ListCell* left;  // in the clause, so that a side can be replaced
    ListCell* right;
    Oid operation;
    bool first_of_row = false;
    bool any = false;  // the right side is an array, as it is with `all`
    bool all = false;

    Expr* side(bool is_left) const { return as_expr(lfirst(is_left ? left : right)); }
    void set_side(bool is_left, void* value) const { lfirst(is_left ? left : right) = value; }
};

std::optional<Comparison> as_comparison(void* clause);

// The comparison's strategy for values of a type, as if the time were on its left. That is one of
// points.h, or InvalidStrategy.
int strategy_of(const Comparison& comparison, Oid type, bool time_is_left);

}  // namespace snowflake
