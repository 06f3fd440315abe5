#include "pg/planner/layout_check/sources.h"

#include "pg/planner/layout_check/bare_calls.h"

namespace snowflake {

// A bound plus one is still a bound. A column plus something may be a move between epochs.
Sources sources_of(const Level* level, void* value, bool guess) {
    Sources found;
    for (const auto* source : Each<Source>{sources_of(level, value)}) {
        const auto* call = NODE_AS(FuncExpr, source->value);
        const auto* constant = NODE_AS(Const, source->value);
        Oid function = InvalidOid;
        if (OidIsValid(source->table) && !source->is_shifted) {
            const IdColumn column{source->table, source->column,
                                  held_layout(source->table, source->column)};
            if (column.held != nullptr)
                found.columns = lappend(found.columns, shallow_copy(&column));
        } else if (call != nullptr && is_bare(call, guess) && !is_decoder(call->funcid)) {
            function = call->funcid;
        } else if (constant != nullptr && guess) {
            function = noted_source(constant);
        }
        if (OidIsValid(function))
            found.functions = list_append_unique_oid(found.functions, function);
    }
    return found;
}

}  // namespace snowflake
