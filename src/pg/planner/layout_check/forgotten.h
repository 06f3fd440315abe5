// Finds a bare call that might mean another layout. README.md gives the rule.
#pragma once

#include "pg/columns/layouts.h"
#include "pg/columns/trace.h"

namespace snowflake {

// What a quick look at a query finds. Most queries have none of these, and pay for nothing more.
struct CallsMade {
    bool any;  // of a function that is not built in
    bool bare;
    bool hidden;   // of a function whose body or default arguments the planner may put in its place
    bool spelled;  // with a layout as an optional argument
};
CallsMade calls_made(Node* tree);
bool reads_tables(const Query* query);

struct Mistake {
    Oid function;
    Oid table;  // of the column that the call meets; InvalidOid if none was traced
    AttrNumber column;
    const HeldLayout* held;  // that column's layout, or else some other column's
};

// What has been found in one statement, which may be read several times as it is folded.
struct Findings {
    bool is_folded = false;
    bool guess = false;       // see is_bare()
    uint64 first_result = 0;  // the result_count at which folding began
    const Mistake* wrong = nullptr;
    Oid untraced = InvalidOid;  // the function of a call that has met a value of unknown layout
    List* made = NIL;           // the calls that give an ID, and the untraced decoders
    List* settled = NIL;        // those of them that have met a column which suits them
    bool rests_on_other_tables = false;

    // `updated_columns` is as in WrittenRow.
    void read(const Level& level, List* updated_columns = NIL);
    void read_decoder(const Level* level, const FuncExpr* call);  // read() skips these once folded

    // The first mistake, once all has been read; or null.
    const Mistake* verdict(const Query* query);
};

// The mistake, if any, of a bare call of `function` that meets no column. It may be InvalidOid.
const Mistake* untraced_mistake(Oid function);

// The first mistake in an expression, or a stored query, that the planner will not see; or null.
// Its columns are those of `table`. With `column`, its value is written to that one. What is stored
// is folded as the table's owner.
const Mistake* find_mistake(Oid table, AttrNumber column, Node* expression, bool is_stored = false);

// Whether definitions are being made from a dump, or again by a migration or an update.
inline bool is_restoring() {
    return !check_function_bodies || IsBinaryUpgrade;
}

// Raises 22023, as an ERROR or a WARNING, unless `mistake` is null.
void report_mistake(int level, const Mistake* mistake);

}  // namespace snowflake
